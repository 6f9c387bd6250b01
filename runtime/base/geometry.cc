#include "runtime/base/geometry.h"

#include <cmath>

namespace qatc {
namespace {

bool may_equal(int64_t a, int64_t b) { return a == b || a == kDynamic || b == kDynamic; }

}  // namespace

Shape Window::slide(const Shape& input) const {
  require_image(input);
  Shape output = input;
  for (const int axis : {0, 1}) {
    const int64_t extent = input[2 + axis];
    if (extent == kDynamic) continue;
    const int64_t travel =
        extent + 2 * padding[axis] - reach(axis) + (ceil_mode ? stride[axis] - 1 : 0);
    if (travel < 0) {
      fail("its input {} is smaller than its {}x{} window; use larger images", to_string(input),
           reach(0), reach(1));
    }
    int64_t steps = travel / stride[axis];
    if (ceil_mode && steps * stride[axis] >= extent + padding[axis]) --steps;
    output[2 + axis] = steps + 1;
  }
  return output;
}

Shape Window::spread(const Shape& input, Pair extra) const {
  require_image(input);
  Shape output = input;
  for (const int axis : {0, 1}) {
    int64_t& extent = output[2 + axis];
    if (extent == kDynamic) continue;
    extent = (extent - 1) * stride[axis] - 2 * padding[axis] + reach(axis) + extra[axis];
    if (extent < 1) fail("its padding leaves nothing of {}; use larger images", to_string(input));
  }
  return output;
}

void require_image(const Shape& shape) {
  if (shape.size() != 4) fail("expected [batch,channels,height,width], not {}", to_string(shape));
}

Shape linear_shape(const Shape& input, const Shape& weight) {
  if (weight.size() != 2 || std::ranges::min(weight) < 1) {
    fail("the weight {} is not [out,in]", to_string(weight));
  }
  if (input.empty() || !may_equal(input.back(), weight[1])) {
    fail("expected {} features, but its input is {}", weight[1], to_string(input));
  }
  Shape output = input;
  output.back() = weight[0];
  return output;
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (!std::ranges::equal(a, b, may_equal)) {
    fail("the shapes {} and {} differ", to_string(a), to_string(b));
  }
  Shape common(a.size());
  std::ranges::transform(a, b, common.begin(), [](int64_t x, int64_t y) { return std::max(x, y); });
  return common;
}

int64_t scaled_run(const Shape& input, const Shape& factors) {
  if (input == factors) return 1;
  if (input.size() != 4 || factors != Shape{input[0], input[1], 1, 1}) {
    fail("cannot multiply {} by {}; quantize the model with data of this shape", to_string(input),
         to_string(factors));
  }
  return input[2] * input[3];
}

Shape cat_shape(std::span<const Shape> parts, int64_t axis) {
  QATC_ASSERT(!parts.empty());
  Shape output = parts[0];
  if (axis < 0 || axis >= std::ssize(output)) fail("{} has no axis {}", to_string(output), axis);
  int64_t total = 0;
  for (const Shape& part : parts) {
    output[axis] = kDynamic;
    if (!std::ranges::equal(output, part, may_equal)) {
      fail("cannot join {} and {} along axis {}", to_string(parts[0]), to_string(part), axis);
    }
    output = common_shape(output, part);
    total = total == kDynamic || part[axis] == kDynamic ? kDynamic : total + part[axis];
  }
  output[axis] = total;
  return output;
}

int64_t size_arithmetic(SizeFunction function, int64_t a, int64_t b) {
  using enum SizeFunction;
  if (function == Eq || function == Ne) return (a == b) == (function == Eq) ? 1 : 0;
  if (function == Lt || function == Ge) return (a < b) == (function == Lt) ? 1 : 0;
  if (function == Gt || function == Le) return (a > b) == (function == Gt) ? 1 : 0;
  if (function == Max || function == Min) return function == Max ? std::max(a, b) : std::min(a, b);
  int64_t result = 0;
  bool undefined = false;
  if (function == Add) {
    undefined = __builtin_add_overflow(a, b, &result);
  } else if (function == Sub) {
    undefined = __builtin_sub_overflow(a, b, &result);
  } else if (function == Mul) {
    undefined = __builtin_mul_overflow(a, b, &result);
  } else {
    undefined = b == 0 || (a == INT64_MIN && b == -1);
    if (!undefined) {
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      result = function == Mod ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
    }
  }
  if (undefined) {
    fail("the size {}({}, {}) is undefined", names_of(function)[static_cast<size_t>(function)], a,
         b);
  }
  return result;
}

}  // namespace qatc
