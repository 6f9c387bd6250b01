#include "runtime/kernels/fixed_point.h"

namespace qatc::runtime {
namespace {

constexpr int64_t kOne = 1 << 16;
constexpr float kLargestMultiplier = 64;  // So that no term leaves int16.

/// The results are floor((q * slope + intercept) / 2^16), so each input bounds the intercept: from
/// both sides, or from one where the result is clamped.
std::optional<FixedPointRescale> with_slope(const Rescale& formula, int64_t slope) {
  int64_t least = -INT16_MAX * kOne;
  int64_t most = UINT8_MAX * kOne + kOne - 1;
  for (int64_t q = 0; q <= UINT8_MAX; ++q) {
    const uint8_t result = formula(static_cast<uint8_t>(q));
    const int64_t intercept = result * kOne - q * slope;
    if (result > 0) least = std::max(least, intercept);
    if (result < UINT8_MAX) most = std::min(most, intercept + kOne - 1);
  }
  for (int64_t fraction = 0; least <= most && fraction <= UINT8_MAX; ++fraction) {
    const int64_t refinement = fraction * (slope % kOne) >> 8;
    const int64_t offset = (most - refinement) >> 8;
    if (offset * 256 + refinement < least) continue;
    return FixedPointRescale{.multiplier = static_cast<int16_t>(slope / kOne),
                             .offset = static_cast<int16_t>(offset >> 8),
                             .multiplier_fraction = static_cast<uint16_t>(slope % kOne),
                             .offset_fraction = static_cast<uint8_t>(offset & 255),
                             .input_fraction = static_cast<uint8_t>(fraction)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<FixedPointRescale> FixedPointRescale::of(const Rescale& formula) {
  if (!(formula.multiplier > 0 && formula.multiplier < kLargestMultiplier)) return std::nullopt;
  const auto below = static_cast<int64_t>(formula.multiplier * kOne);
  const auto first = with_slope(formula, below);
  return first ? first : with_slope(formula, below + 1);
}

}  // namespace qatc::runtime
