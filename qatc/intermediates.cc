#include "qatc/intermediates.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/backend/layer_names.h"
#include "compiler/backend/program.h"
#include "compiler/eval/evaluator.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/text.h"
#include "qatc/compile.h"

namespace qatc {
namespace {

using ir::Node;

std::vector<const Node*> integers_of(const ir::Graph& graph) {
  std::vector<const Node*> found;
  for (const Node& node : graph) {
    if (node.type().is_quantized_activation()) found.push_back(&node);
    // The runtime cannot output tokens, so `run` rounds their float input again, with the same
    // result.
    if (node.type().is_per_token()) found.push_back(&node.input());
  }
  return found;
}

runtime::Model with_outputs(const ir::Graph& graph, std::span<const Node* const> more,
                            const runtime::Options& options) {
  const auto numbers = ir::number_nodes(graph);
  runtime::Program program = backend::to_program(graph);
  for (const Node* node : more) program.back().operands.push_back(numbers.at(node));
  return instantiate(std::move(program), options);
}

}  // namespace

std::vector<std::pair<std::string, Tensor>> numbered_outputs(std::span<const Tensor> outputs) {
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (const std::string& name : runtime::output_names({}, outputs.size()))
    arrays.emplace_back(name, outputs[arrays.size()]);
  return arrays;
}

Intermediates::Intermediates(ir::Graph int8, const runtime::Options& options)
    : graph_(std::move(int8)),
      integers_(integers_of(graph_)),
      model_(with_outputs(graph_, integers_, options)) {}

std::vector<std::pair<std::string, Tensor>> Intermediates::run(
    std::span<const Tensor> inputs) const {
  const std::vector<Tensor> results = model_.run(inputs);
  const size_t outputs = graph_.output().operands().size();
  std::vector<std::pair<std::string, Tensor>> arrays =
      numbered_outputs(std::span(results).first(outputs));

  llvm::DenseMap<const Node*, Tensor> values;
  for (const auto [index, node] : llvm::enumerate(integers_))
    values[node] = results[outputs + index];
  const auto tokens = [&](const Node& quantize) {
    std::vector operands = {values.at(&quantize.input())};
    if (quantize.operand(1)) operands.push_back(quantize.operand(1)->value());
    return eval::Tokens::of(eval::evaluate(quantize, operands),
                            quantize.type().quantization.value().bits);
  };
  for (const auto& [node, name] : backend::name_layers(graph_)) {
    if (node->type().is_per_token()) {
      const eval::Tokens found = tokens(*node);
      arrays.emplace_back(name + "/output", found.integers);
      arrays.emplace_back(name + "/scale", found.scales);
      arrays.emplace_back(name + "/zero_point", found.zero_points);
    } else if (node->is(ir::Op::Linear) && node->input().type().is_per_token()) {
      arrays.emplace_back(name + "/accumulator",
                          eval::token_sums(tokens(node->input()), node->operand(1)->value()));
    } else if (node->type().is_quantized_activation()) {
      arrays.emplace_back(name + "/output", values.at(node));
    } else if (node->is_quantized() && node->def().accumulates()) {
      std::vector<Tensor> operands;
      for (const Node* operand : node->operands())
        operands.push_back(operand->is(ir::Op::Constant) ? operand->value() : values.at(operand));
      arrays.emplace_back(name + "/accumulator", eval::accumulators(*node, operands));
    }
  }
  return arrays;
}

}  // namespace qatc
