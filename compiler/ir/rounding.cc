#include "compiler/ir/rounding.h"

namespace qatc::ir {

float power_of_two_from(float scale) {
  int exponent = 0;
  return std::frexp(scale, &exponent) == 0.5F ? scale : std::ldexp(1.0F, exponent);
}

Rounding Rounding::of(const Node& marker) {
  return {marker.get(&attrs::Marker::bits), marker.get(&attrs::Marker::power_of_two),
          marker.get(&attrs::Symmetry::symmetric)};
}

Quantization Rounding::covering(Interval range) const {
  Quantization q =
      symmetric ? choose_symmetric_quantization(range, bits) : choose_quantization(range, bits);
  if (power_of_two) q.scales[0] = power_of_two_from(q.scales[0]);
  return q;
}

Interval Rounding::with_end(Interval range, float Interval::* end, float value) const {
  if (symmetric) return {-std::abs(value), std::abs(value)};
  range.*end = value;
  return range;
}

std::optional<Interval> range_of(const Node& marker) {
  const Tensor ends = marker.operand(1)->value().cast(DType::F32);
  if (ends.size() != 2) fail("its range is not two numbers");
  const Interval range{ends.values<float>()[0], ends.values<float>()[1]};
  return range.low > range.high ? std::nullopt : std::optional(range);
}

Quantization quantization_of(const Node& marker) {
  const std::optional<Interval> range = range_of(marker);
  if (!range) fail("it has no range yet");
  return Rounding::of(marker).covering(*range);
}

const Node* marker_of(const Node& value) {
  const Node* at = &value;
  while (at->def().rule == QuantRule::Inherited || observes_channels(*at)) at = &at->input();
  return at->is(Op::FakeQuant) ? at : nullptr;
}

std::vector<size_t> weights_of(const Node& layer) {
  std::vector<size_t> places;
  for (size_t i = 0; i < layer.operands().size(); ++i) {
    if (layer.operand(i) && layer.def().operand(i).role == Role::Weight) places.push_back(i);
  }
  return places;
}

bool observes_mean(const Node& node) {
  return node.is(Op::Observe) && node.get(&attrs::Marker::observer) == attrs::kMeanObserver;
}

bool observes_channels(const Node& node) {
  return node.is(Op::Observe) && node.get(&attrs::Marker::observer) == kChannelMeanObserver;
}

int64_t observed_axis(const Node& observer) {
  const auto convolves = [](const Node* user) {
    return user->is(Op::Conv2d) || user->is(Op::Conv2dBn);
  };
  return llvm::any_of(observer.users(), convolves) ? -3 : -1;
}

}  // namespace qatc::ir
