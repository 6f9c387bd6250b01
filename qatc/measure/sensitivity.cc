#include "qatc/measure/sensitivity.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/math.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/weight_scales.h"
#include "qatc/progress.h"

namespace qatc::measure {
namespace {

using namespace math;
using ir::Node;

/// (g . e)^2. Errors in different channels are independent, so their products with each other are
/// left out: those are 0 on average, and would only make the estimate noisy.
double squared_effect(const Tensor& error, const Tensor& gradient) {
  const Shape& shape = error.shape();
  const Shape by_channel = shape.size() == 4   ? Shape{shape[0] * shape[1], shape[2] * shape[3], 1}
                           : shape.size() == 3 ? shape
                                               : Shape{error.size(), 1, 1};
  const Array effects = error.reshaped(by_channel) * gradient.reshaped(by_channel);
  return sum(square(sum(effects, 1, DType::F64))).number();
}

int64_t work_of(const Node& layer, const eval::Derivatives& found) {
  const Tensor& input = found.operands[0];
  if (layer.is(ir::Op::MatMul)) return found.by_result.size() * input.shape().back();
  if (layer.is(ir::Op::Attention))
    return (input.size() + found.by_result.size()) * *(found.operands[1].shape().end() - 2);
  if (!layer.def().has_weights()) return input.size();
  if (layer.is(ir::Op::Recurrent)) {
    int64_t weights = 0;
    for (const size_t index : ir::weights_of(layer)) weights += found.operands[index].size();
    return weights * (input.size() / input.shape().back());
  }
  const Tensor& weight = found.operands[1];
  if (!layer.def().accumulates()) return weight.size();  // A table in float costs room, not time.
  const bool transposed = layer.get(&attrs::Conv::transposed);
  return weight.size() * (transposed ? input.size() / input.shape()[1]
                                     : found.by_result.size() / weight.shape()[0]);
}

/// Nothing, if the layer takes that operand as it is.
std::optional<Tensor> as_rounded(const Node& layer, size_t index, const Tensor& value) {
  if (ir::rounds_tokens(layer)) return eval::round_operand(layer, index, value);
  const Node* marker = ir::marker_of(*layer.operand(index));
  return marker ? std::optional(eval::round_to(value, ir::quantization_of(*marker))) : std::nullopt;
}

Distribution empty_distribution(const Node& marker) {
  const Quantization q = ir::quantization_of(marker);
  return {&marker,
          {centred(0, q.zero_point) * q.scale(),
           centred(output_stage(q).high, q.zero_point) * q.scale()}};
}

void count(Distribution& distribution, const Tensor& values) {
  const auto [low, high] = distribution.window();
  const float bins_per_unit = Distribution::kBins / (high - low);
  Interval seen = distribution.seen;
  const Interval range = distribution.range;
  const float half_step = ir::quantization_of(*distribution.marker).scale() / 2;
  for (const float value : values.values<float>()) {
    const float place = (value - low) * bins_per_unit;
    ++distribution
          .counts[place > 0 ? static_cast<size_t>(std::min<float>(place, Distribution::kBins - 1))
                            : 0];
    distribution.clipped += value < range.low - half_step || value > range.high + half_step ? 1 : 0;
    seen = {std::min(seen.low, value), std::max(seen.high, value)};
  }
  distribution.seen = seen;
}

class Study {
 public:
  Study(const ir::Graph& exact, const ir::Graph& fitted) {
    const auto layers = [](const ir::Graph& graph) {
      return llvm::make_filter_range(
          graph, [](const Node& node) { return node.has(&attrs::WeightScheme::bits); });
    };
    for (const auto& [layer, twin] : llvm::zip_equal(layers(exact), layers(fitted)))
      fitted_[&layer] = &twin;
  }

  void operator()(const Node& node, const eval::Derivatives& found) {
    if (node.is(ir::Op::FakeQuant)) {
      return count(activations_.try_emplace(&node, empty_distribution(node)).first->second,
                   found.operands[0]);
    }
    if (!node.def().has_quantized_form()) return;
    const auto noise = [&]() -> LayerNoise& {
      return layers_.try_emplace(&node, LayerNoise{.layer = &node, .work = work_of(node, found)})
          .first->second;
    };
    for (const auto& [index, value, gradient] : llvm::enumerate(found.operands, found.by_operand)) {
      if (gradient.size() == 0) continue;
      if (const std::optional<Tensor> rounded = as_rounded(node, index, value))
        noise().from_inputs += squared_effect(*rounded - value, gradient);
    }
    if (!node.has(&attrs::WeightScheme::bits)) return;
    noise().from_weights +=
        squared_effect(node.is(ir::Op::Recurrent) ? recurrent_error(node, found.operands)
                                                  : weights_error(node, found.operands[0]),
                       found.by_result);
  }

  Sensitivity finish(const Batches& batches) const {
    Sensitivity found{batches.samples()};
    for (LayerNoise noise : llvm::reverse(llvm::make_second_range(layers_))) {
      for (double* sum : {&noise.from_inputs, &noise.from_weights})
        *sum = std::isfinite(*sum) ? *sum / static_cast<double>(batches.count()) : 0;
      found.layers.push_back(noise);
    }
    std::ranges::stable_sort(found.layers, std::greater(), &LayerNoise::total);
    llvm::append_range(found.activations, llvm::reverse(llvm::make_second_range(activations_)));
    return found;
  }

 private:
  /// A recurrent layer is not linear in its weights, so it runs with and without their rounding.
  Tensor recurrent_error(const Node& layer, std::span<const Tensor> operands) const {
    std::vector<Tensor> rounded(operands.begin(), operands.end());
    for (const size_t index : ir::weights_of(layer))
      rounded[index] = passes::nearest_weights(*fitted_.at(&layer), index).values;
    const ir::Expr call = eval::aten_form(layer.spec());
    return eval::call_aten(call, rounded) - eval::call_aten(call, operands);
  }

  /// What rounding its weights adds to a layer's result.
  Tensor weights_error(const Node& layer, const Tensor& input) {
    const Node& twin = *fitted_.at(&layer);
    const auto [entry, is_new] = misses_.try_emplace(&layer);
    if (is_new) entry->second = passes::nearest_weights(twin).values - layer.operand(1)->value();
    ir::NodeSpec bare = layer.spec().without_activation();
    bare.operands = {&layer.input(), layer.operand(1)};
    std::vector operands = {input, entry->second};
    if (layer.def().accumulates()) {
      Tensor shift = passes::bias_of(twin) - passes::bias_of(layer);
      // Lowering puts the centre through the weights before it rounds them.
      if (const auto centre = layer.as<attrs::TokenScheme>().centre) {
        const Tensor left = passes::nearest_weights(twin).values - twin.operand(1)->value();
        shift = shift - matmul(left, *centre);
      }
      bare.operands.push_back(layer.operand(1));  // Any node says that there is a bias.
      operands.push_back(shift);
    }
    return eval::call_aten(eval::aten_form(bare), operands);
  }

  llvm::DenseMap<const Node*, const Node*> fitted_;
  llvm::MapVector<const Node*, LayerNoise> layers_;
  llvm::MapVector<const Node*, Distribution> activations_;
  llvm::DenseMap<const Node*, Tensor> misses_;
};

}  // namespace

Interval Distribution::window() const {
  const float margin = (range.high - range.low) / 4;
  return {range.low - (range.low < 0 ? margin : 0), range.high + margin};
}

Sensitivity Sensitivity::of(const ir::Graph& exact, const ir::Graph& fitted,
                            const Batches& batches) try {
  Study study(exact, fitted);
  Progress progress("ranking layers", static_cast<int64_t>(batches.count()));
  for (size_t i = 0; i < batches.count(); ++i) {
    probe(exact, batches[i], i, std::ref(study));
    progress.advance(1);
  }
  return study.finish(batches);
} catch (const Error& error) {
  log_warning(sformat("the layers cannot be ranked by their error: {}", error.what()));
  return {};
}

}  // namespace qatc::measure
