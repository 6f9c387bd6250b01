// The half of the TorchScript importer that deals in ops; torchscript.cc deals in control flow.
#pragma once

#include "compiler/frontend/recording.h"
#include "compiler/frontend/symbol.h"

namespace qatc::frontend {

/// Ends an import at once: there is no point in listing every layer.
struct AlreadyQuantized : Error {
  using Error::Error;
};

class Recorder {
 public:
  Builder& builder() { return builder_; }

  c10::IValue input(const std::string& name, const Tensor& example);

  /// Gives a parameter or buffer its name in the graph.
  void declare(const at::Tensor& tensor, const std::string& name);

  /// Turns the tensors in a constant or an attribute into symbols.
  c10::IValue lift(const c10::IValue& value);

  /// Runs an op on the examples, and records it.
  std::vector<c10::IValue> call(const torch::jit::Node& node, std::vector<c10::IValue> arguments);

  /// The example of a value that holds no tensor, with checks that its sizes stay what they are.
  c10::IValue specialize(const c10::IValue& value);

  /// Notes something that cannot be imported, at the builder's source, and lets the import go on.
  void refuse(std::string_view op, std::string_view reason);

  Recording finish(const c10::IValue& result) &&;
  bool has_refused() const { return !refusals_.empty(); }
  void throw_if_refused() const;

  /// The tensors in a value, as they are now.
  std::vector<ir::Node*> snapshot(const c10::IValue& value);
  /// A graph that gives tensors from snapshots. What happened after the last one is forgotten.
  Recording finish_at_snapshot(std::span<ir::Node* const> tensors) &&;

 private:
  // Arithmetic on sizes, in recorder_sizes.cc. Each gives nothing for any other op.
  std::optional<c10::IValue> size_op(const torch::jit::Node& node,
                                     const std::vector<c10::IValue>& arguments);
  std::optional<c10::IValue> fraction_op(const torch::jit::Node& node,
                                         const std::vector<c10::IValue>& arguments);
  ir::Node* size_node(const c10::IValue& value);

  std::vector<c10::IValue> tensor_op(const torch::jit::Node& node,
                                     std::vector<c10::IValue> arguments);
  ir::Expr express(const c10::IValue& value, AtenCall& call);
  ir::Expr structure(const c10::IValue& value, ir::NodeSpec& output);
  bool depends_on_data(const c10::IValue& value);

  Builder builder_;
  std::unordered_map<const void*, std::string> names_;
  std::unordered_map<const void*, std::pair<c10::IValue, c10::IValue>> lifted_;
  std::vector<Recording::Call> calls_;
  std::vector<std::string> refusals_;
  ir::Node* snapshot_end_ = nullptr;
  size_t snapshot_refusals_ = 0;
};

}  // namespace qatc::frontend
