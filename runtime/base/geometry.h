// The shape rules that the IR's type inference and the runtime's planner share. Every extent may
// be kDynamic, and an impossible combination is an Error.
#pragma once

#include <array>

#include "runtime/base/attributes.h"

namespace qatc {

using Pair = std::array<int64_t, 2>;  ///< Vertical, then horizontal.

/// The sliding window of a convolution or a pooling.
struct Window {
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  bool ceil_mode = false;

  /// Reads the attributes that are named like the members. A convolution's kernel is its weight's.
  static Window of_pool(const Attributes& attributes);
  static Window of_conv(const Attributes& attributes, const Shape& weight);

  int64_t taps() const { return kernel[0] * kernel[1]; }
  int64_t reach(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  /// The shape that an NCHW `input` has once the window has slid over it.
  Shape slide(const Shape& input) const;
  /// The inverse, for a transposed convolution whose output has `extra` rows and columns.
  Shape spread(const Shape& input, Pair extra) const;
};

/// The attribute `name`, which must be two integers from `least` to 2^20.
Pair pair_attribute(const Attributes& attributes, std::string_view name, int64_t least);

void require_image(const Shape& shape);

Shape conv_shape(const Shape& input, const Shape& weight, const Attributes& attributes);
Shape linear_shape(const Shape& input, const Shape& weight);
Shape common_shape(const Shape& a, const Shape& b);

/// How many elements of `input` each one of `factors` multiplies: 1, or a whole plane.
int64_t scaled_run(const Shape& input, const Shape& factors);

Shape cat_shape(std::span<const Shape> parts, int64_t axis);
Shape flatten_shape(const Shape& input, int64_t first, int64_t last);
/// A 0 in the attribute `size` keeps the input's extent.
Shape adaptive_pool_shape(const Shape& input, const Attributes& attributes);

/// The result of an upsampling by the attributes `scale_h` and `scale_w`.
Shape scaled_shape(const Shape& input, const Attributes& attributes);

/// `a` and `b` combined as Python does, by "add", "sub", "mul", "floordiv", "mod", "max" or "min",
/// or compared by "eq", "ne", "lt", "le", "gt" or "ge".
int64_t size_arithmetic(std::string_view function, int64_t a, int64_t b);

constexpr std::string_view kOtherSizeMessage =
    "the model takes another path at this input shape than at the one it was quantized with; "
    "quantize it with data of this shape";

inline void check_size(int64_t actual, int64_t expected) {
  if (actual != expected) fail("{}", kOtherSizeMessage);
}

}  // namespace qatc
