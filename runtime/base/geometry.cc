#include "runtime/base/geometry.h"

#include <cmath>

namespace qatc {
namespace {

constexpr int64_t kMaxWindow = 1 << 20;

Window read_window(const Attributes& attributes, Pair kernel) {
  Window window{.kernel = kernel, .ceil_mode = attributes.flag("ceil_mode")};
  if (attributes.has("stride")) window.stride = pair_attribute(attributes, "stride", 1);
  if (attributes.has("padding")) window.padding = pair_attribute(attributes, "padding", 0);
  if (attributes.has("dilation")) window.dilation = pair_attribute(attributes, "dilation", 1);
  return window;
}

bool may_equal(int64_t a, int64_t b) { return a == b || a == kDynamic || b == kDynamic; }

}  // namespace

Pair pair_attribute(const Attributes& attributes, std::string_view name, int64_t least) {
  const Ints& values = attributes.get<Ints>(name);
  if (values.size() != 2 || std::ranges::min(values) < least ||
      std::ranges::max(values) > kMaxWindow) {
    fail("{} is [{}], but must be two integers from {} to 2^20", name, join(values, ","), least);
  }
  return {values[0], values[1]};
}

Window Window::of_pool(const Attributes& attributes) {
  const Window window = read_window(attributes, pair_attribute(attributes, "kernel", 1));
  if (2 * window.padding[0] > window.kernel[0] || 2 * window.padding[1] > window.kernel[1]) {
    fail("the padding is more than half of the pooling window");
  }
  return window;
}

Window Window::of_conv(const Attributes& attributes, const Shape& weight) {
  if (weight.size() != 4 || std::ranges::min(weight) < 1) {
    fail("the weight {} is not [out,in,height,width]", to_string(weight));
  }
  Window window = read_window(attributes, {weight[2], weight[3]});
  window.ceil_mode = false;
  return window;
}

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

Shape conv_shape(const Shape& input, const Shape& weight, const Attributes& attributes) {
  const Window window = Window::of_conv(attributes, weight);
  Shape output = attributes.flag("transposed")
                     ? window.spread(input, pair_attribute(attributes, "output_padding", 0))
                     : window.slide(input);
  const auto groups = attributes.get_or<int64_t>("groups", 1);
  if (groups < 1 || weight[0] % groups != 0) {
    fail("{} groups do not divide {} output channels", groups, weight[0]);
  }
  if (!may_equal(input[1], weight[1] * groups)) {
    fail("expected {} channels, but its input is {}", weight[1] * groups, to_string(input));
  }
  output[1] = weight[0];
  return output;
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

Shape flatten_shape(const Shape& input, int64_t first, int64_t last) {
  if (first < 0 || first > last || last >= std::ssize(input)) {
    fail("{} has no axes {} to {}", to_string(input), first, last);
  }
  const auto merged = std::span(input).subspan(first, last - first + 1);
  Shape output = input;
  output.erase(output.begin() + first, output.begin() + last);
  output[first] = std::ranges::min(merged) == kDynamic ? kDynamic : element_count(merged);
  return output;
}

Shape adaptive_pool_shape(const Shape& input, const Attributes& attributes) {
  require_image(input);
  const auto [height, width] = pair_attribute(attributes, "size", 0);
  return {input[0], input[1], height ? height : input[2], width ? width : input[3]};
}

Shape scaled_shape(const Shape& input, const Attributes& attributes) {
  require_image(input);
  const auto scaled = [&](int64_t extent, std::string_view name) {
    const double scale = attributes.get<double>(name);
    if (!(scale > 0 && scale <= kMaxWindow)) fail("{} is {}, not from 0 to 2^20", name, scale);
    return extent == kDynamic ? kDynamic
                              : static_cast<int64_t>(static_cast<double>(extent) * scale);
  };
  return {input[0], input[1], scaled(input[2], "scale_h"), scaled(input[3], "scale_w")};
}

int64_t size_arithmetic(std::string_view function, int64_t a, int64_t b) {
  if (function == "eq" || function == "ne") return (a == b) == (function == "eq") ? 1 : 0;
  if (function == "lt" || function == "ge") return (a < b) == (function == "lt") ? 1 : 0;
  if (function == "gt" || function == "le") return (a > b) == (function == "gt") ? 1 : 0;
  if (function == "max" || function == "min")
    return function == "max" ? std::max(a, b) : std::min(a, b);
  int64_t result = 0;
  bool undefined = false;
  if (function == "add") {
    undefined = __builtin_add_overflow(a, b, &result);
  } else if (function == "sub") {
    undefined = __builtin_sub_overflow(a, b, &result);
  } else if (function == "mul") {
    undefined = __builtin_mul_overflow(a, b, &result);
  } else if (function == "floordiv" || function == "mod") {
    undefined = b == 0 || a == INT64_MIN;
    if (!undefined) {
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      result = function == "mod" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
    }
  } else {
    fail("sizes have no function '{}'", function);
  }
  if (undefined) fail("the size {}({}, {}) is undefined", function, a, b);
  return result;
}

}  // namespace qatc
