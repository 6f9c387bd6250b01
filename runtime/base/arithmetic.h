// The one copy of the int8 arithmetic. The numbers in brackets are the equations of
// docs/arithmetic.md. Every float operation here rounds on its own: nothing is contracted.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "runtime/base/type.h"

namespace qatc {

/// The smallest scale. The product of two stays a normal float.
constexpr float kMinScale = 0x1p-40F;

/// The largest |w0 + w1| for which u0*w0 + u1*w1 fits int16 for all uint8 u0 and u1.
constexpr int kMaxPairSum = 128;

/// A sum of more products of two activations than this could leave int32.
constexpr int64_t kMaxMatMulDepth = INT32_MAX / (255 * 255);

struct Interval {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  float clamp(float x) const { return x < low ? low : (x > high ? high : x); }
};

inline Interval interval_of(Activation activation) {
  if (activation == Activation::None) return {};
  return activation == Activation::Relu ? Interval{.low = 0} : Interval{.low = 0, .high = 6};
}

/// (2) The activation quantization that covers `range` and holds 0 exactly.
inline Quantization choose_quantization(Interval range, int32_t bits) {
  const auto top = static_cast<float>((1 << bits) - 1);
  const float low = std::min(range.low, 0.0F);
  const float scale = std::max((std::max(range.high, 0.0F) - low) / top, kMinScale);
  return {{scale}, static_cast<int32_t>(std::nearbyint(-low / scale)), bits};
}

/// The same with the zero point in the middle, so that the integers less that are signed.
inline Quantization choose_symmetric_quantization(Interval range, int32_t bits) {
  const int32_t middle = 1 << (bits - 1);
  const auto below = static_cast<float>(middle);
  return {{std::max({-range.low / below, range.high / (below - 1), kMinScale})}, middle, bits};
}

/// The last step of every op with a uint8 result. `low` and `high` hold its activation.
struct OutputStage {
  int32_t zero_point = 0;
  int32_t low = 0;
  int32_t high = 255;

  /// (3) Rounds `x`, given in steps of the output scale, half to even. NaN becomes `low`.
  uint8_t narrow(float x) const {
    const auto floor = static_cast<float>(low - zero_point);
    const auto ceiling = static_cast<float>(high - zero_point);
    const float clamped = x > floor ? std::min(x, ceiling) : floor;
    return static_cast<uint8_t>(static_cast<int32_t>(std::nearbyint(clamped)) + zero_point);
  }
};

inline float inverse_scale(const Quantization& q) { return 1.0F / q.scale(); }

inline OutputStage output_stage(const Quantization& q, Activation activation = Activation::None) {
  const OutputStage full{q.zero_point, 0, (1 << q.bits) - 1};
  const auto [low, high] = interval_of(activation);
  return {q.zero_point, full.narrow(low * inverse_scale(q)), full.narrow(high * inverse_scale(q))};
}

inline float centred(uint8_t q, int32_t zero_point) { return static_cast<float>(q - zero_point); }

/// What turns steps of `from` into steps of `to`. It is capped, so that no product of it with an
/// int32 is infinite; every nonzero product that the cap changes is clamped anyway.
inline float multiplier(double from, double to) {
  return static_cast<float>(std::clamp(from / to, -0x1p80, 0x1p80));
}

/// (5) The scale of a bias and of an accumulator.
inline float accumulator_scale(float input_scale, float weight_scale) {
  return input_scale * weight_scale;
}

/// (7) One uint8 value on another scale: the formula of cat, and of a lone ReLU.
struct Rescale {
  int32_t zero_point = 0;
  float multiplier = 1;
  OutputStage stage;

  uint8_t operator()(uint8_t q) const { return stage.narrow(centred(q, zero_point) * multiplier); }
};

inline Rescale rescale(const Quantization& from, const Quantization& to, Activation activation) {
  return {from.zero_point, multiplier(from.scale(), to.scale()), output_stage(to, activation)};
}

/// (8) a + alpha * b.
struct Addition {
  int32_t zero_point_a = 0;
  int32_t zero_point_b = 0;
  float multiplier_a = 1;
  float multiplier_b = 1;
  OutputStage stage;

  uint8_t operator()(uint8_t a, uint8_t b) const {
    return stage.narrow(centred(a, zero_point_a) * multiplier_a +
                        centred(b, zero_point_b) * multiplier_b);
  }

  Addition swapped() const {
    return {zero_point_b, zero_point_a, multiplier_b, multiplier_a, stage};
  }
};

inline Addition addition(const Quantization& a, const Quantization& b, double alpha,
                         const Quantization& sum, Activation activation) {
  return {a.zero_point, b.zero_point, multiplier(a.scale(), sum.scale()),
          multiplier(alpha * b.scale(), sum.scale()), output_stage(sum, activation)};
}

/// (13) a * b.
struct Multiplication {
  int32_t zero_point_a = 0;
  int32_t zero_point_b = 0;
  float multiplier = 1;
  OutputStage stage;

  uint8_t operator()(uint8_t a, uint8_t b) const {
    return stage.narrow(centred(a, zero_point_a) * (centred(b, zero_point_b) * multiplier));
  }
};

inline Multiplication multiplication(const Quantization& a, const Quantization& b,
                                     const Quantization& product, Activation activation) {
  return {a.zero_point, b.zero_point, multiplier(double{a.scale()} * b.scale(), product.scale()),
          output_stage(product, activation)};
}

/// (10) The two neighbours that a bilinear sample lies between, along one axis.
struct Blend {
  int64_t first = 0;
  int64_t second = 0;
  float weight = 0;  ///< Of the second.

  float operator()(float a, float b) const { return a * (1.0F - weight) + b * weight; }
};

/// Maps the positions of a resized axis to those of its source, as PyTorch does.
struct Resampling {
  int64_t from = 1;
  int64_t to = 1;
  double scale = 0;  ///< The factor that the model asked for, or 0 if it asked for a size.
  bool align_corners = false;
  bool by_factor = false;  ///< As in attrs::Resize.

  float step() const {
    if (align_corners)
      return to > 1 ? static_cast<float>(from - 1) / static_cast<float>(to - 1) : 0;
    return scale > 0 ? static_cast<float>(1 / scale)
                     : static_cast<float>(from) / static_cast<float>(to);
  }

  int64_t nearest(int64_t index) const {
    if (!by_factor && (to == from || to == 2 * from)) return index * from / to;
    return std::min(static_cast<int64_t>(static_cast<float>(index) * step()), from - 1);
  }

  /// The pixel that holds the centre of the result's.
  int64_t nearest_exact(int64_t index) const {
    return std::min(static_cast<int64_t>((static_cast<float>(index) + 0.5F) * step()), from - 1);
  }

  Blend linear(int64_t index) const {
    if (to == from) return {index, index, 0};
    const auto at = static_cast<float>(index);
    const float place = align_corners ? at * step() : std::max((at + 0.5F) * step() - 0.5F, 0.0F);
    const int64_t first = std::min(static_cast<int64_t>(place), from - 1);
    return {first, std::min(first + 1, from - 1),
            std::min(place - static_cast<float>(first), 1.0F)};
  }
};

}  // namespace qatc
