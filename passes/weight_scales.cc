// The prepared module's `_weight_scale` is this in TorchScript, and gives the same bits.
#include "passes/weight_scales.h"

#include "runtime/base/arithmetic.h"

namespace qatc::passes {
namespace {

/// The largest |w0 + w1| over the pairs that dot-product instructions form in one output's weights.
float largest_pair(std::span<const float> weights, int64_t inputs) {
  const int64_t taps = std::ssize(weights) / inputs;
  float largest = 0;
  for (int64_t input = 0; input + 1 < inputs; input += 2) {
    for (int64_t i = input * taps; i < (input + 1) * taps; ++i) {
      largest = std::max(largest, std::abs(weights[i] + weights[i + taps]));
    }
  }
  // With an odd count some kernels pair within a tap, as above, and others run on into the next.
  const auto channels_last = [&](int64_t i) { return weights[i % inputs * taps + i / inputs]; };
  for (int64_t i = 0; inputs % 2 == 1 && i + 1 < std::ssize(weights); i += 2) {
    largest = std::max(largest, std::abs(channels_last(i) + channels_last(i + 1)));
  }
  return largest;
}

}  // namespace

WeightScheme WeightScheme::of(const ir::Node& layer) {
  const Attributes& attributes = layer.attributes();
  return {static_cast<int32_t>(layer.get<int64_t>("weight_bits")),
          attributes.get_or<int64_t>("per_channel", 1) != 0,
          attributes.get_or<int64_t>("pair_safe", 1) != 0};
}

std::vector<float> weight_scales(const Tensor& weight, const Tensor& bias, float input_scale,
                                 const WeightScheme& scheme) {
  const int64_t outputs = weight.shape()[0];
  const int64_t depth = weight.size() / outputs;
  if (depth > (1 << 22))
    fail("it sums more than 4 million products, too many for int32; keep it in float");
  // What is left of int32 once every weight is rounded away from 0, and the scale is rounded too.
  const double room = 0x1p31 - 0x1p16 - 128.0 * static_cast<double>(depth);
  const int top = (1 << (scheme.bits - 1)) - 1;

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
    double scale = double{largest} / top;
    if (scheme.pair_safe && 2 * top > kMaxPairSum) {
      scale = std::max(scale, double{largest_pair(row, weight.shape()[1])} / (kMaxPairSum - 1));
    }
    const double worst_sum = offset / input_scale + 255.0 * static_cast<double>(depth) * largest;
    scales.push_back(static_cast<float>(std::max({scale, worst_sum / room, double{kMinScale}})));
  }
  return scheme.per_channel ? scales : std::vector{std::ranges::max(scales)};
}

}  // namespace qatc::passes
