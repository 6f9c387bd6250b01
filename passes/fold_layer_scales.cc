#include "passes/fold_layer_scales.h"

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/token_layer.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

bool can_take_gains(const Node& node) {
  return is_token_layer(node) && node.users().size() == 1 && node.activation() == Activation::None;
}

/// A scale is positive and has a least value. What it cannot take of a gain goes into the integers.
NodeSpec times_gains(const Node& weight, std::span<const float> gains) {
  Quantization q = weight.type().quant();
  Tensor product(DType::I8, weight.type().shape);
  const int64_t inputs = product.shape()[1];
  for (int64_t c = 0; c < std::ssize(gains); ++c) {
    const float wanted = q.scales[c] * gains[c];
    q.scales[c] = std::max(std::abs(wanted), kMinScale);
    std::ranges::transform(
        weight.value().values<int8_t>().subspan(c * inputs, inputs),
        &product.values<int8_t>()[c * inputs], [rest = wanted / q.scales[c]](int8_t integer) {
          return static_cast<int8_t>(std::lround(rest * static_cast<float>(integer)));
        });
  }
  return NodeSpec::constant(std::move(product), std::move(q));
}

/// A new layer that gives `layer * gains + shifts`, or null. `shifts` may be empty.
Node* scaled_layer(const Node& layer, std::span<const float> gains, std::span<const float> shifts,
                   rewrite::Rewriter& rewriter) {
  const Node& weight = *layer.operand(1);
  if (weight.type().quant().scales.size() != gains.size() || !weight.has_one_reader()) {
    rewriter.refuse("its layer's weights are shared, or have one scale for all channels");
    return nullptr;
  }
  if (!llvm::all_of(gains, [](float gain) { return std::isfinite(gain); })) return nullptr;

  const Tensor own_bias = bias_of(layer);
  Tensor bias(DType::F32, own_bias.shape());
  for (size_t c = 0; c < gains.size(); ++c)
    bias.values<float>()[c] =
        own_bias.values<float>()[c] * gains[c] + (shifts.empty() ? 0 : shifts[c]);
  NodeSpec folded = layer.spec();
  folded.operands = {&layer.input(), rewriter.create(times_gains(weight, gains)),
                     rewriter.create(NodeSpec::constant(std::move(bias)))};
  return rewriter.create(std::move(folded));
}

void fold_behind_permute(Node& affine, rewrite::Rewriter& rewriter) {
  if (!rewrite::op(Op::Affine).matches(affine) || affine.activation() != Activation::None) return;
  const Node& permute = affine.input();
  if (!permute.is(Op::Permute) || permute.users().size() > 1 || !can_take_gains(permute.input()) ||
      permute.get(&attrs::Permute::order)[1] != permute.type().rank() - 1)
    return;
  if (Node* layer = scaled_layer(permute.input(), affine.operand(1)->value().values<float>(),
                                 affine.operand(2)->value().values<float>(), rewriter)) {
    NodeSpec permuted = permute.spec();
    permuted.operands = {layer};
    rewriter.replace(std::move(permuted));
  }
}

void fold_product(Node& product, rewrite::Rewriter& rewriter) {
  if (!product.is(Op::Binary) || product.get(&attrs::Binary::function) != ops::Binary::Mul) return;
  const bool is_gain_first = product.input().is(Op::Constant);
  const Node& layer = *product.operand(is_gain_first ? 1 : 0);
  const Node& gain = *product.operand(is_gain_first ? 0 : 1);
  if (!can_take_gains(layer) || !gain.is(Op::Constant) || product.type() != layer.type()) return;
  const Shape& shape = gain.type().shape;
  if (element_count(shape) == 1 || element_count(shape) != shape.back()) return;
  if (Node* scaled = scaled_layer(layer, gain.value().values<float>(), {}, rewriter))
    rewriter.replace(*scaled);
}

}  // namespace

void fold_layer_scales(ir::Graph& graph) {
  rewrite::apply_once(graph, {fold_behind_permute, fold_product});
}

}  // namespace qatc::passes
