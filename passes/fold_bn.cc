#include "passes/fold_bn.h"

#include <cmath>

#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

struct Folded {
  Tensor gain, shift;
};

/// `statistics` is gamma, beta, mean and variance. The prepared module does the same, step by step.
Folded fold_statistics(const Node* bias, llvm::ArrayRef<Node*> statistics, double eps) {
  const Shape channels = statistics[2]->value().shape();
  const auto column = [&](const Node* operand, double absent) {
    std::vector<double> values(channels[0], absent);
    if (operand)
      std::ranges::copy(operand->value().cast(DType::F64).values<double>(), values.begin());
    return values;
  };
  const auto biases = column(bias, 0);
  const auto gamma = column(statistics[0], 1);
  const auto beta = column(statistics[1], 0);
  const auto mean = column(statistics[2], 0);
  const auto variance = column(statistics[3], 1);
  Folded folded{{DType::F32, channels}, {DType::F32, channels}};
  for (int64_t c = 0; c < channels[0]; ++c) {
    const double gain = gamma[c] / std::sqrt(variance[c] + eps);
    const double shift = (biases[c] - mean[c]) * gain + beta[c];
    if (!std::isfinite(gain + shift))
      fail("the batch norm of its channel {} gives NaN or infinity", c);
    folded.gain.values<float>()[c] = static_cast<float>(gain);
    folded.shift.values<float>()[c] = static_cast<float>(shift);
  }
  return folded;
}

Tensor scale_rows(const Tensor& weight, const Tensor& gain) {
  Tensor scaled = weight.clone();
  const int64_t depth = weight.size() / gain.size();
  for (int64_t row = 0; const float factor : gain.values<float>()) {
    for (float& value : scaled.values<float>().subspan(row++ * depth, depth)) value *= factor;
  }
  return scaled;
}

void fold(Node& node, rewrite::Rewriter& rewriter) {
  const std::optional<Op> layer = node.def().without_batch_norm();
  if (!layer && !node.is(Op::BatchNorm)) return;
  if (node.has(&attrs::BatchNorm::momentum))
    return rewriter.refuse("its statistics are not frozen");
  const auto [gain, shift] = at_place(node.describe(), [&] {
    return fold_statistics(layer ? node.operand(2) : nullptr, node.operands().take_back(4),
                           node.get(&attrs::BatchNorm::eps));
  });
  const Tensor factor = layer ? scale_rows(node.operand(1)->value(), gain) : gain;

  NodeSpec spec = node.spec();
  spec.op = layer.value_or(Op::Affine);
  spec.attributes.erase(&attrs::BatchNorm::eps);
  spec.operands = {&node.input(), rewriter.create(NodeSpec::constant(factor)),
                   rewriter.create(NodeSpec::constant(shift))};
  rewriter.replace(std::move(spec));
}

}  // namespace

void fold_bn(ir::Graph& graph) { rewrite::apply_once(graph, {fold}); }

}  // namespace qatc::passes
