// The half of the TorchScript importer that deals in ops; torchscript.cc deals in control flow.
#pragma once

#include "compiler/frontend/recording.h"
#include "compiler/frontend/symbol.h"

namespace qatc::frontend {

/// The way out for a model that keeps state.
constexpr std::string_view kNoState =
    "an int8 model keeps no state; pass the state in and return it";

/// Ends an import at once, since all later faults would follow from this one.
struct NotImportable : Error {
  using Error::Error;
};

class Recorder {
 public:
  Builder& builder() { return builder_; }

  c10::IValue input(const std::string& name, const Tensor& example, int64_t sample_axis);

  /// Gives a parameter or buffer its name in the graph.
  void declare(const at::Tensor& tensor, const std::string& name, bool is_parameter);

  /// Turns the tensors in a constant, or in the attribute at `path`, into symbols.
  c10::IValue lift(const c10::IValue& value, const std::string& path = {});

  /// Whether the ops ask for what a model does in training, as those of a trace made then do.
  /// Otherwise, what they ask for is what the model does in eval mode.
  bool has_training_ops = false;

  /// Runs an op on the examples, and records it.
  std::vector<c10::IValue> call(const torch::jit::Node& node, std::vector<c10::IValue> arguments);

  /// The example of a value that holds no tensor, with checks that its sizes stay what they are.
  c10::IValue specialize(const c10::IValue& value);

  /// Notes something that cannot be imported, at the builder's source, and lets the import go on.
  void refuse(std::string_view op, std::string_view reason);

  /// Notes what the graph does differently from the model, at the builder's source.
  void warn(std::string_view op, std::string_view what);

  Recording finish(const c10::IValue& result) &&;
  bool has_refused() const;
  void throw_if_refused() const;

  /// The tensors in a value, as they are now.
  std::vector<ir::Node*> snapshot(const c10::IValue& value);
  /// Forgets the refusals and the checks that came after the last snapshot.
  void return_to_snapshot();
  /// A graph that gives tensors from snapshots.
  Recording finish_with(std::span<ir::Node* const> tensors) &&;

  bool depends_on_elements(const c10::IValue& value);

 private:
  struct Refusal {
    std::string line;
    std::vector<const ir::Node*> unless_unused;  ///< If there are any.
  };
  struct Declared {
    std::string name;
    bool is_parameter;
  };

  // Arithmetic on sizes, in recorder_sizes.cc. Each gives nothing for any other op.
  std::optional<c10::IValue> size_op(const torch::jit::Node& node,
                                     const std::vector<c10::IValue>& arguments);
  std::optional<c10::IValue> size_list_op(const torch::jit::Node& node,
                                          const std::vector<c10::IValue>& arguments);
  std::optional<c10::IValue> fraction_op(const torch::jit::Node& node,
                                         const std::vector<c10::IValue>& arguments);
  ir::Node* size_node(const c10::IValue& value);

  // What a fixed graph cannot do, or does otherwise, in recorder_limits.cc.
  bool refuse_write_to_state(const c10::FunctionSchema& schema, Variable& target);
  bool refuse_other_writes(const torch::jit::Node& node, const std::vector<c10::IValue>& arguments);
  void refuse_steering(const torch::jit::Node& node);
  void refuse_random(const torch::jit::Node& node);
  /// Whether the op has an argument that makes it random or stateful, which is then switched off.
  bool switch_to_eval_mode(const c10::FunctionSchema& schema, std::vector<c10::IValue>& arguments);
  bool is_shaped_by_values(const torch::jit::Node& node, const std::vector<c10::IValue>& arguments);

  std::vector<c10::IValue> tensor_op(const torch::jit::Node& node,
                                     std::vector<c10::IValue> arguments);
  void restore_python_numbers(std::vector<c10::IValue>& arguments);
  AtenCall describe_call(const c10::FunctionSchema& schema, bool in_place,
                         std::vector<c10::IValue>& arguments);
  ir::Expr express(const c10::IValue& value, AtenCall& call);
  ir::Expr structure(const c10::IValue& value, ir::NodeSpec& output);
  bool depends_on_data(const c10::IValue& value);

  Builder builder_;
  std::unordered_map<const void*, Declared> declared_;
  std::unordered_map<const void*, std::pair<c10::IValue, c10::IValue>> lifted_;
  std::vector<Recording::Call> calls_;
  std::vector<Refusal> refusals_;
  std::vector<std::string> warnings_;
  ir::Node* snapshot_end_ = nullptr;
  size_t snapshot_refusals_ = 0;
};

}  // namespace qatc::frontend
