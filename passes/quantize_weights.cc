#include "passes/quantize_weights.h"

#include "compiler/ir/rounding.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"
#include "runtime/base/arithmetic.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

Tensor round_bias(const Tensor& bias, const Quantization& q) {
  Tensor integers(DType::I32, bias.shape());
  for (int64_t c = 0; const double value : bias.values<float>()) {
    integers.values<int32_t>()[c] = static_cast<int32_t>(std::lrint(value / q.scale(c)));
    ++c;
  }
  return integers;
}

class WeightQuantizer {
 public:
  void operator()(Node& layer, rewrite::Rewriter& rewriter) {
    if (!layer.has(&attrs::WeightScheme::bits)) return;
    if (layer.def().without_batch_norm()) return rewriter.refuse("its batch norm is not folded");
    const bool sums = layer.def().accumulates();
    if (sums && !layer.input().is(Op::Dequantize))
      return rewriter.refuse("its input has no scale yet");

    NodeSpec spec = without_weight_scheme(layer);
    for (const size_t index : ir::weights_of(layer)) {
      spec.operands[index] =
          rounded(layer.operand(index)->value(), weight_quantization(layer, index), rewriter);
    }
    if (has_integer_bias(layer)) {
      Quantization q{spec.operands[1]->input().type().quant().scales, 0, 32};
      for (float& scale : q.scales) scale = accumulator_scale(input_scale(layer), scale);
      spec.operands.resize(3);
      spec.operands[2] = dequantized(round_bias(bias_of(layer), q), q, rewriter);
    }
    rewriter.replace(std::move(spec));
  }

 private:
  static Node* dequantized(const Tensor& integers, const Quantization& q,
                           rewrite::Rewriter& rewriter) {
    return rewriter.create({Op::Dequantize, {rewriter.create(NodeSpec::constant(integers, q))}});
  }

  Node* rounded(const Tensor& weight, const Quantization& q, rewrite::Rewriter& rewriter) {
    for (const auto& [known, node] : done_) {
      if (node->input().type().quant() == q && known == weight) return node;
    }
    return done_.emplace_back(weight, dequantized(round_weights(weight, q), q, rewriter)).second;
  }

  // A weight that several layers share is stored once, if they agree on its scales.
  std::vector<std::pair<Tensor, Node*>> done_;
};

}  // namespace

void quantize_weights(ir::Graph& graph) { rewrite::apply_once(graph, {WeightQuantizer()}); }

}  // namespace qatc::passes
