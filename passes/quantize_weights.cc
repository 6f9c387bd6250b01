#include "passes/quantize_weights.h"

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

    const Tensor& weight = layer.operand(1)->value();
    const Quantization weight_q = weight_quantization(layer);
    Quantization bias_q{weight_q.scales, 0, 32};
    for (float& scale : bias_q.scales) scale = accumulator_scale(input_scale(layer), scale);

    const auto dequantized = [&](const Tensor& integers, const Quantization& q) {
      return rewriter.create({Op::Dequantize, {rewriter.create(NodeSpec::constant(integers, q))}});
    };
    auto found = llvm::find_if(done_, [&](const auto& entry) {
      return entry.second->input().type().quant() == weight_q && entry.first == weight;
    });
    if (found == done_.end())
      found = done_.emplace(found, weight, dequantized(round_weights(weight, weight_q), weight_q));
    NodeSpec spec = without_weight_scheme(layer);
    spec.operands = {&layer.input(), found->second,
                     has_integer_bias(layer)
                         ? dequantized(round_bias(bias_of(layer), bias_q), bias_q)
                         : layer.operand(2)};
    rewriter.replace(std::move(spec));
  }

 private:
  // A weight that several layers share is stored once, if they agree on its scales.
  std::vector<std::pair<Tensor, Node*>> done_;
};

}  // namespace

void quantize_weights(ir::Graph& graph) { rewrite::apply_once(graph, {WeightQuantizer()}); }

}  // namespace qatc::passes
