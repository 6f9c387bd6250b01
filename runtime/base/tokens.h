// The arithmetic of values that have a scale for each token, and of attention. The numbers in
// brackets are the equations of docs/arithmetic.md.
#pragma once

#include <array>
#include <cstring>
#include <numbers>

#include "runtime/base/arithmetic.h"

namespace qatc {

/// What is stored behind the bytes of a token.
struct TokenScale {
  float scale;
  int32_t zero_point;

  /// (2) for a token's own range, which holds 0. Unless that is finite the scale is NaN, and so is
  /// all that the token goes into.
  static TokenScale covering(Interval range, int32_t top) {
    const float scale = (range.high - range.low) / static_cast<float>(top);
    if (!std::isfinite(scale)) return {std::numeric_limits<float>::quiet_NaN(), 0};
    const float step = std::max(scale, kMinScale);
    return {step, static_cast<int32_t>(std::nearbyint(-range.low / step))};
  }

  static TokenScale at(const std::byte* place) {
    TokenScale found{};
    std::memcpy(&found, place, sizeof found);
    return found;
  }

  uint8_t narrow(float x, int32_t top) const {
    return OutputStage{zero_point, 0, top}.narrow(x * (1 / scale));
  }

  /// (16) `sum` is that of the products of the token's bytes with one channel's weights.
  float result(uint32_t sum, int32_t weight_sum, float weight_scale, float bias) const {
    const auto centred_sum =
        static_cast<int32_t>(sum - static_cast<uint32_t>(zero_point) * weight_sum);
    return static_cast<float>(centred_sum) * weight_scale * scale + bias;
  }
};

/// The scale of `width` values, less `centre`, which may be null.
inline TokenScale token_scale_of(const float* in, const float* centre, int64_t width, int32_t top) {
  Interval range{0, 0};
  for (int64_t i = 0; i < width; ++i) {
    const float x = centre ? in[i] - centre[i] : in[i];
    range = {std::isnan(x) ? x : std::min(range.low, x), std::max(range.high, x)};
  }
  return TokenScale::covering(range, top);
}

/// Where the scale of a token of `width` values is: its bytes are padded with zeros to whole words.
constexpr int64_t token_scale_offset(int64_t width) { return round_up(width, 4); }
constexpr int64_t token_bytes(int64_t width) {
  return token_scale_offset(width) + int64_t{sizeof(TokenScale)};
}

/// (18) The scale of a key, or of a channel of the values. `largest` is NaN if any of them is.
inline float symmetric_scale(float largest) {
  const float scale = largest / 127;
  return (scale < kMinScale ? kMinScale : scale) + largest * 0;
}

/// (19) An attention weight, exp(score - most), as an integer. It is made of the steps that vectors
/// of 16 bits have, which take half the time of those on floats.
struct AttentionWeight {
  /// The exponent of 2 has this many bits of fraction.
  static constexpr int kFractionBits = 11;
  static constexpr float kStepsPerUnit = std::numbers::log2e_v<float> * (1 << kFractionBits);
  /// c0 - f (c1 - f (c2 - f c3)) is 65000 * 2^-f on [0, 1], to a relative 1e-4. That is a little
  /// under 2^16, so that the largest exponent gives a weight of 0.
  static constexpr std::array<uint16_t, 4> kPolynomial = {64995, 44916, 14955, 2536};
  static constexpr int32_t kLargest = (kPolynomial[0] + 1) / 2;
  /// A sum of this many products of a weight and a value fits int32.
  static constexpr int64_t kKeysInSum = 512;
  static_assert(kKeysInSum * kLargest * 127 <= INT32_MAX);

  /// `most` is finite, and `score` is no larger.
  static int16_t of(float score, float most) {
    const auto steps = static_cast<uint32_t>(
        std::min(std::nearbyint((most - score) * kStepsPerUnit), float{INT16_MAX}));
    const uint32_t fraction = steps << (16 - kFractionBits) & UINT16_MAX;
    uint32_t power = kPolynomial[3];
    for (int i = 2; i >= 0; --i) power = kPolynomial[i] - (power * fraction >> 16);
    return static_cast<int16_t>(((power >> (steps >> kFractionBits)) + 1) / 2);
  }

  /// (20) What a query's mix is multiplied by. It is 0 if the query sees no key, and NaN if its
  /// softmax is.
  static float inverse_of(float total, float most) {
    if (std::isfinite(most)) return 1 / total;
    return most < 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
};

}  // namespace qatc
