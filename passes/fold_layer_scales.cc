#include "passes/fold_layer_scales.h"

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

/// The layer on tokens whose channels `value` has along axis 1, if nothing else reads them.
Node* layer_behind(const Node& value) {
  if (!value.is(Op::Permute) || value.users().size() > 1) return nullptr;
  Node& layer = value.input();
  const bool fits = layer.is(Op::Linear) && layer.input().type().is_per_token() &&
                    layer.users().size() == 1 && layer.activation() == Activation::None &&
                    value.get(&attrs::Permute::order)[1] == layer.type().rank() - 1;
  return fits ? &layer : nullptr;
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

void fold(Node& affine, rewrite::Rewriter& rewriter) {
  if (!rewrite::op(Op::Affine).matches(affine) || affine.activation() != Activation::None) return;
  Node* layer = layer_behind(affine.input());
  if (!layer) return;
  const Node& weight = *layer->operand(1);
  const auto gains = affine.operand(1)->value().values<float>();
  const auto shifts = affine.operand(2)->value().values<float>();
  if (weight.type().quant().scales.size() != gains.size() || !weight.has_one_reader())
    return rewriter.refuse("its layer's weights are shared, or have one scale for all channels");
  if (!llvm::all_of(gains, [](float gain) { return std::isfinite(gain); })) return;

  const Tensor own_bias = bias_of(*layer);
  Tensor bias(DType::F32, own_bias.shape());
  for (size_t c = 0; c < gains.size(); ++c)
    bias.values<float>()[c] = own_bias.values<float>()[c] * gains[c] + shifts[c];
  NodeSpec folded = layer->spec();
  folded.operands = {&layer->input(), rewriter.create(times_gains(weight, gains)),
                     rewriter.create(NodeSpec::constant(std::move(bias)))};
  NodeSpec permuted = affine.input().spec();
  permuted.operands = {rewriter.create(std::move(folded))};
  rewriter.replace(std::move(permuted));
}

}  // namespace

void fold_layer_scales(ir::Graph& graph) { rewrite::apply_once(graph, {fold}); }

}  // namespace qatc::passes
