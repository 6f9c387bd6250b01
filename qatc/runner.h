#pragma once

#include <variant>

#include "compiler/frontend/model_file.h"
#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"
#include "runtime/model.h"

namespace qatc {

/// What a .pt file says of its inputs.
std::vector<data::InputSpec> input_specs(const frontend::ModelFile& file);
std::vector<data::InputSpec> input_specs(const ir::Graph& graph);

/// Zeros of these shapes, or of the shapes that the specs know if none are given.
std::vector<Tensor> blank_inputs(const std::vector<data::InputSpec>& specs,
                                 std::span<const Shape> shapes);

/// A .pt file as its data sees it.
data::Consumer consumer_of(const frontend::ModelFile& file, std::optional<int64_t> batch_size);

/// Any model in eval mode: a .qatc file on the runtime, or a .pt file on LibTorch.
class Runner {
 public:
  static Runner open(const Path& path, const runtime::Options& options);
  static Runner of(runtime::Program program, runtime::Options options);

  Runner(std::variant<runtime::Model, eval::ScriptModule> model,
         std::vector<data::InputSpec> inputs)
      : model_(std::move(model)), inputs_(std::move(inputs)) {}

  const std::vector<data::InputSpec>& inputs() const { return inputs_; }
  /// `names` tell which of a scripted model's optional inputs are among them.
  std::vector<Tensor> run(std::span<const Tensor> inputs,
                          std::span<const std::string> names = {}) const;
  data::Consumer as_consumer(std::optional<int64_t> batch_size) const;

  /// Null if LibTorch runs the model.
  const runtime::Model* int8() const { return std::get_if<runtime::Model>(&model_); }
  int threads() const;

 private:
  std::variant<runtime::Model, eval::ScriptModule> model_;
  std::vector<data::InputSpec> inputs_;
};

}  // namespace qatc
