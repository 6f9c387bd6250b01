// `weight_scale` in compiler/backend/fake_quant.py is the same for training, and gives the same
// bits.
#include "passes/weight_scales.h"

#include "compiler/ir/rounding.h"

namespace qatc::passes {

std::vector<std::pair<int64_t, int64_t>> weight_pairs(const Shape& weight) {
  const int64_t inputs = weight[1];
  const int64_t taps = element_count(std::span(weight).subspan(2));
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t input = 0; input + 1 < inputs; input += 2) {
    for (int64_t i = input * taps; i < (input + 1) * taps; ++i) pairs.emplace_back(i, i + taps);
  }
  // With an odd count some kernels pair within a tap, as above, and others run on into the next.
  const auto channels_last = [&](int64_t i) { return i % inputs * taps + i / inputs; };
  for (int64_t i = 0; inputs % 2 == 1 && i + 1 < inputs * taps; i += 2)
    pairs.emplace_back(channels_last(i), channels_last(i + 1));
  return pairs;
}

std::vector<float> weight_scales(const Tensor& weight, const Tensor& bias, float input_scale,
                                 const WeightScheme& scheme) {
  const int64_t outputs = weight.shape()[0];
  const int64_t depth = weight.size() / outputs;
  if (depth > (1 << 22))
    fail("it sums more than 4 million products, too many for int32; keep it in float");
  // What is left of int32 once every weight is rounded away from 0, and the scale is rounded too.
  const double room = 0x1p31 - 0x1p16 - 128.0 * static_cast<double>(depth);
  std::vector<std::pair<int64_t, int64_t>> pairs;
  if (scheme.limits_pairs()) pairs = weight_pairs(weight.shape());

  std::vector<float> scales;
  for (int64_t c = 0; c < outputs; ++c) {
    const auto row = weight.values<float>().subspan(c * depth, depth);
    const double offset = std::abs(bias.values<float>()[c]);
    float largest = 0;
    bool finite = std::isfinite(offset);
    for (const float value : row) {
      largest = std::max(largest, std::abs(value));
      finite &= std::isfinite(value);
    }
    if (!finite) fail("the weights of its channel {} hold NaN or infinity", c);
    float largest_pair = 0;
    for (const auto& [a, b] : pairs)
      largest_pair = std::max(largest_pair, std::abs(row[a] + row[b]));
    const double worst_sum = offset / input_scale + 255.0 * static_cast<double>(depth) * largest;
    const auto scale = static_cast<float>(
        std::max({double{largest} / scheme.top(), double{largest_pair} / (kMaxPairSum - 1),
                  worst_sum / room, double{kMinScale}}));
    scales.push_back(scheme.power_of_two ? ir::power_of_two_from(scale) : scale);
  }
  return scheme.per_channel ? scales : std::vector{std::ranges::max(scales)};
}

bool has_integer_bias(const ir::Node& layer) {
  const ir::Node& input = layer.input();
  return layer.def().accumulates() && !ir::rounds_tokens(layer) &&
         !(input.is(ir::Op::Dequantize) && input.input().type().is_per_token());
}

float input_scale(const ir::Node& layer) {
  if (!has_integer_bias(layer)) return 1;
  const ir::Node* marker = ir::marker_of(layer.input());
  return marker ? ir::quantization_of(*marker).scale()
                : layer.input().input().type().quant().scale();
}

Quantization weight_quantization(const ir::Node& layer, size_t operand) {
  const WeightScheme scheme = layer.as<attrs::WeightScheme>();
  std::vector<float> scales = at_place(layer.describe(), [&] {
    const Tensor& weight = layer.operand(operand)->value();
    const Tensor bias =
        has_integer_bias(layer) ? bias_of(layer) : Tensor(DType::F32, {weight.shape()[0]});
    return weight_scales(weight, bias, input_scale(layer), scheme);
  });
  if (operand == 1 && layer.has(&attrs::FittedScales::scales)) {
    const Tensor fitted = layer.get(&attrs::FittedScales::scales).cast(DType::F32);
    if (fitted.size() != std::ssize(scales))
      fail("{}: its scales do not fit its weights", layer.describe());
    constexpr float kFloatRounding = 1 + 0x1p-20F;
    for (size_t c = 0; const float scale : fitted.values<float>()) {
      if (scale * kFloatRounding >= scales[c]) scales[c] = scale;
      ++c;
    }
  }
  return {scales, 0, scheme.bits};
}

Tensor round_weights(const Tensor& weight, const Quantization& q) {
  Tensor integers(DType::I8, weight.shape());
  for (int64_t c = 0; c < weight.shape()[0]; ++c) {
    const float inverse = 1.0F / q.scale(c);
    std::ranges::transform(
        weight.rows(c, c + 1).values<float>(), integers.rows(c, c + 1).values<int8_t>().begin(),
        [=](float value) { return static_cast<int8_t>(std::lrint(value * inverse)); });
  }
  return integers;
}

RoundedWeights nearest_weights(const ir::Node& layer, size_t operand) {
  const Quantization q = weight_quantization(layer, operand);
  const Tensor values = round_weights(layer.operand(operand)->value(), q).cast(DType::F32);
  for (int64_t c = 0; c < values.shape()[0]; ++c) {
    const Tensor row = values.rows(c, c + 1);
    for (const float scale = q.scale(c); float& value : row.values<float>()) value *= scale;
  }
  return {values, q.scales};
}

ir::NodeSpec without_weight_scheme(const ir::Node& layer) {
  ir::NodeSpec spec = layer.spec();
  spec.attributes.erase<WeightScheme>();
  spec.attributes.erase<attrs::FittedScales>();
  return spec;
}

Tensor bias_of(const ir::Node& layer) {
  if (layer.operand(2)) return layer.operand(2)->value();
  return {DType::F32, {layer.operand(1)->type().shape[0]}};
}

/// In double, so that it does not depend on the CPU that converts.
Tensor result_at_centre(const ir::Node& layer) {
  const Tensor& centre = layer.get(&attrs::TokenScheme::centre);
  const Tensor& weight = layer.operand(1)->value();
  if (centre.dtype() != DType::F32 || centre.shape() != Shape{weight.shape()[1]})
    fail("{}: its centre does not fit its weights", layer.describe());
  const Tensor result = bias_of(layer).clone();
  for (const float* w = weight.values<float>().data(); float& term : result.values<float>()) {
    double sum = term;
    for (const double mean : centre.values<float>()) sum += mean * *w++;
    term = static_cast<float>(sum);
  }
  return result;
}

}  // namespace qatc::passes
