#include "tests/support/graphs.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/rounding.h"
#include "passes/pipelines.h"

namespace qatc::test {

using ir::Op;

ir::Graph graph_of(std::string_view text) {
  ir::Graph graph = ir::parse(text);
  Random random(1);
  for (ir::Node& node : graph) {
    if (!node.is(Op::Constant) || node.has(&attrs::Constant::value)) continue;
    const bool positive = node.as<attrs::Constant>().name == "variance";
    const Shape& shape = node.type().shape;
    graph.set_attribute(node, &attrs::Constant::value,
                        positive ? random.uniform(shape, 0.5, 1.5) : random.normal(shape, 0.5));
  }
  return graph;
}

ir::Graph after(const ir::Graph& graph, std::string_view passes, const QConfigMapping& config) {
  std::vector<std::string> names;
  for (const llvm::StringRef name : llvm::split(passes, ',')) names.push_back(name.str());
  ir::Graph copy = graph.clone();
  passes::named_pipeline(names, config).run(copy);
  return copy;
}

std::string ops_of(const ir::Graph& graph) {
  std::vector<std::string> names;
  for (const ir::Node& node : graph) {
    if (!node.is(Op::Input) && !node.is(Op::Constant) && !node.is(Op::Output))
      names.push_back(node.name());
  }
  return join(names, " ");
}

const ir::Node& find(const ir::Graph& graph, std::string_view op, int index) {
  for (const ir::Node& node : graph) {
    if (node.name() == op && index-- == 0) return node;
  }
  fail("no such {} in: {}", op, ops_of(graph));
}

std::vector<Tensor> inputs_for(const ir::Graph& graph) {
  Random random(2);
  std::vector<Tensor> inputs;
  for (const ir::Node* input : graph.inputs()) {
    Shape shape = input->type().shape;
    if (shape[0] == kDynamic) shape[0] = 3;
    std::ranges::replace(shape, kDynamic, 9);
    inputs.push_back(random.normal(shape));
  }
  return inputs;
}

double closeness(const ir::Graph& expected, const ir::Graph& actual) {
  const auto wanted = eval::evaluate(expected, inputs_for(expected));
  const auto got = eval::evaluate(actual, inputs_for(expected));
  QATC_ASSERT(wanted.size() == got.size());
  double worst = INFINITY;
  for (size_t i = 0; i < wanted.size(); ++i) worst = std::min(worst, sqnr(wanted[i], got[i]));
  return worst;
}

ir::Graph calibrated(const ir::Graph& graph, const QConfigMapping& config) {
  ir::Graph observed = after(graph, "simplify,fuse,fuse-attention,insert-observers", config);
  std::map<const ir::Node*, Tensor> ranges, totals;
  eval::evaluate(observed, inputs_for(observed), [&](const ir::Node& node, const Tensor& value) {
    if (!node.is(Op::Observe)) return;
    const auto [low, high] = std::ranges::minmax(value.values<float>());
    ranges[&node] = Tensor::of<float>({2}, {low, high});
    if (!ir::observes_mean(node)) return;
    const int64_t channels = value.shape().back();
    const auto sums = (totals[&node] = Tensor(DType::F32, {channels + 1})).values<float>();
    for (int64_t i = 0; const float x : value.values<float>()) sums[i++ % channels] += x;
    const int64_t tokens = value.size() / channels;
    sums.back() = static_cast<float>(tokens);
  });
  for (ir::Node& node : observed) {
    if (!node.is(Op::Observe)) continue;
    if (ir::observes_mean(node)) {
      observed.set_attribute(*node.operand(2), &attrs::Constant::value, totals[&node]);
    } else {
      observed.set_attribute(node, &attrs::Marker::observer, "min_max");
    }
    observed.set_attribute(*node.operand(1), &attrs::Constant::value, ranges[&node]);
  }
  return observed;
}

}  // namespace qatc::test
