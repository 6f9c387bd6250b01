#include "qatc/check_data.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "compiler/eval/evaluator.h"
#include "compiler/support/log.h"

namespace qatc {
namespace {

using ir::Node;
using ir::Op;

constexpr std::string_view kAdvice =
    "store images as uint8 and give --preprocess, or --mean and --std";

/// The part of `graph` up to `norm`, which gives that norm's result without gain, shift or clamp.
ir::Graph up_to_standardized(const ir::Graph& graph, const Node& norm) {
  ir::Graph part;
  llvm::DenseMap<const Node*, Node*> twins;
  for (const Node& node : llvm::make_range(graph.begin(), std::next(norm.getIterator()))) {
    ir::NodeSpec spec = node.spec();
    for (Node*& operand : spec.operands) operand = twins.lookup(operand);
    if (&node == &norm) {
      std::fill_n(spec.operands.end() - 4, 2, nullptr);
      spec.activation = Activation::None;
    }
    Node* twin = part.append(std::move(spec));
    twins[&node] = twin;
  }
  part.append({Op::Output, {twins[&norm]}});
  part.erase_dead_nodes();
  return part;
}

/// How far the norm's input is from its running mean, in running standard deviations: the median
/// over the channels. On the training data that is about 1.
double spread_at(const ir::Graph& graph, const Node& norm, std::span<const Tensor> inputs) {
  const Tensor values = eval::evaluate(up_to_standardized(graph, norm), inputs)[0];
  const int64_t run = element_count(std::span(values.shape()).subspan(2));
  std::vector<double> squares(values.shape()[1]);
  for (int64_t i = 0; const double value : values.values<float>())
    squares[i++ / run % std::ssize(squares)] += value * value;
  const auto middle = squares.begin() + std::ssize(squares) / 2;
  std::ranges::nth_element(squares, middle);
  return std::sqrt(*middle / static_cast<double>(values.shape()[0] * run));
}

}  // namespace

void warn_of_unlikely_data(const ir::Graph& prepared, const data::Dataset& data) {
  const std::vector<Tensor> inputs =
      data.subset(data.batch_size()).batch(0, data.batch_size()).inputs;
  if (inputs[0].dtype() != DType::F32 || inputs[0].size() == 0) return;
  const auto [low, high] = std::ranges::minmax(inputs[0].values<float>());
  const bool looks_raw = inputs[0].shape().size() == 4 && low >= 0 && high >= 32 && high <= 255;
  const std::string found = sformat("{} has values from {:g} to {:g}{}", data.name(), low, high,
                                    looks_raw ? ", like raw pixels" : "");

  const auto is_norm = [](const Node& node) {
    return node.is(Op::BatchNorm) || node.def().without_batch_norm();
  };
  const auto norm = llvm::find_if(prepared, is_norm);
  if (norm == prepared.end()) {
    if (looks_raw) log_warning(sformat("{}. Unless the model takes those, {}", found, kAdvice));
    return;
  }
  constexpr double kUnlikely = 10;
  const double spread = spread_at(prepared, *norm, inputs);
  if (!(spread >= kUnlikely || spread <= 1 / kUnlikely)) return;
  log_warning(
      sformat("{}. At {} that is {:.3g} times the spread that the model was trained with. Scale "
              "the data as in training: {}",
              found, norm->describe(), spread, kAdvice));
}

}  // namespace qatc
