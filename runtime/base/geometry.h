// The shape rules that the IR's type inference and the runtime's planner share. Every extent may
// be kDynamic, and an impossible combination is an Error.
#pragma once

#include <array>

#include "runtime/base/tensor.h"

namespace qatc {

using Ints = std::vector<int64_t>;
using Pair = std::array<int64_t, 2>;  ///< Vertical, then horizontal.

/// The sliding window of a convolution or a pooling.
struct Window {
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  bool ceil_mode = false;

  int64_t taps() const { return kernel[0] * kernel[1]; }
  int64_t reach(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  /// The shape that an NCHW `input` has once the window has slid over it.
  Shape slide(const Shape& input) const;
  /// The inverse, for a transposed convolution whose output has `extra` rows and columns.
  Shape spread(const Shape& input, Pair extra) const;
};

void require_image(const Shape& shape);

Shape linear_shape(const Shape& input, const Shape& weight);
Shape common_shape(const Shape& a, const Shape& b);

/// How many elements of `input` each one of `factors` multiplies: 1, or a whole plane.
int64_t scaled_run(const Shape& input, const Shape& factors);

Shape cat_shape(std::span<const Shape> parts, int64_t axis);

/// Each is as in Python. A comparison gives 0 or 1.
enum class SizeFunction : uint8_t {
  Add,
  Sub,
  Mul,
  FloorDiv,
  Mod,
  Max,
  Min,
  Eq,
  Ne,
  Lt,
  Le,
  Gt,
  Ge
};

constexpr std::array<std::string_view, 13> names_of(SizeFunction /*function*/) {
  return {"add", "sub", "mul", "floordiv", "mod", "max", "min", "eq", "ne", "lt", "le", "gt", "ge"};
}

int64_t size_arithmetic(SizeFunction function, int64_t a, int64_t b);

constexpr std::string_view kOtherSizeMessage =
    "the model takes another path at this input shape than at the one it was quantized with; "
    "quantize it with data of this shape";

inline void check_size(int64_t actual, int64_t expected) {
  if (actual != expected) fail("{}", kOtherSizeMessage);
}

}  // namespace qatc
