#include "runtime/ops/attrs.h"

#include <numeric>

#include "runtime/base/indexing.h"

namespace qatc::attrs {
namespace {

constexpr int64_t kMaxWindow = 1 << 20;

Pair checked(std::string_view name, Pair values, int64_t least) {
  if (std::ranges::min(values) < least || std::ranges::max(values) > kMaxWindow) {
    fail("{} is [{}], but must be two integers from {} to 2^20", name, join(values, ","), least);
  }
  return values;
}

}  // namespace

Recurrent::Extents Recurrent::extents(std::span<const Shape* const> operands) const {
  const auto shape_of = [&](Operand index) {
    return index < operands.size() ? operands[index] : nullptr;
  };
  const auto fitted = [&](Operand index, const Shape& expected) {
    return common_shape(shape_of(index) ? *shape_of(index) : expected, expected);
  };
  const bool is_lstm = cell == ops::Cell::Lstm;
  if (!shape_of(kHiddenState) || is_lstm != (shape_of(kCellState) != nullptr) ||
      (shape_of(kProjection) && !is_lstm))
    fail("its operands are not those of the cell '{}'", spelled(cell));
  const Shape weight = fitted(kInputWeight, {kDynamic, kDynamic});
  const Shape hidden_weight = fitted(kHiddenWeight, {weight[0], kDynamic});
  const int64_t units = weight[0] / gates_of(cell);
  const int64_t outputs = hidden_weight[1];
  if (std::min({units, outputs, weight[1]}) < 1 || weight[0] % gates_of(cell) != 0 ||
      (shape_of(kProjection) ? outputs >= units : outputs != units))
    fail("its weights cannot be {} and {}", to_string(weight), to_string(hidden_weight));
  fitted(kInputBias, {weight[0]});
  fitted(kHiddenBias, {weight[0]});
  fitted(kProjection, {outputs, units});
  const Shape input = fitted(kInput, {kDynamic, kDynamic, weight[1]});
  const Shape hidden = fitted(kHiddenState, {1, input[1], outputs});
  return {input[0], fitted(kCellState, {1, hidden[1], units})[1], weight[1], units, outputs};
}

Shape Recurrent::shape(const Extents& extents) const {
  const auto [steps, batch, inputs, units, outputs] = extents;
  if (steps == kDynamic || batch == kDynamic) return {kDynamic};
  return {element_count(Shape{steps + 1, batch, outputs}) +
          (cell == ops::Cell::Lstm ? element_count(Shape{batch, units}) : 0)};
}

void Input::set_example(Shape shape, int64_t axis) {
  const bool has_samples = axis != kNoSampleAxis && !shape.empty();
  example_batch = has_samples ? std::exchange(shape.at(axis), 1) : 1;
  example = std::move(shape);
  sample_axis = axis;
}

Shape Input::example_with(int64_t samples) const {
  if (!example) fail("the input '{}' has no example", name);
  Shape shape = *example;
  if (sample_axis != kNoSampleAxis && !shape.empty())
    shape[Axis{sample_axis}.within(std::ssize(shape))] = samples;
  return shape;
}

int64_t Axis::within(int64_t rank) const {
  if (axis < 0 || axis >= rank) fail("a tensor of rank {} has no axis {}", rank, axis);
  return axis;
}

Window Conv::window(const Shape& weight) const {
  if (weight.size() != 4 || std::ranges::min(weight) < 1) {
    fail("the weight {} is not [out,in,height,width]", to_string(weight));
  }
  return {{weight[2], weight[3]},
          checked("stride", stride, 1),
          checked("padding", padding, 0),
          checked("dilation", dilation, 1)};
}

Shape Conv::shape(const Shape& input, const Shape& weight) const {
  const Pair extra = checked("output_padding", output_padding.value_or(Pair{}), 0);
  Shape output = transposed ? window(weight).spread(input, extra) : window(weight).slide(input);
  if (groups < 1 || weight[0] % groups != 0) {
    fail("{} groups do not divide {} output channels", groups, weight[0]);
  }
  if (input[1] != kDynamic && input[1] != weight[1] * groups) {
    fail("expected {} channels, but its input is {}", weight[1] * groups, to_string(input));
  }
  output[1] = weight[0];
  return output;
}

Shape Attention::shape(const Shape& query, const Shape& key, const Shape& value,
                       const Shape* bias) {
  if (key.size() < 2) fail("its key {} is no matrix", to_string(key));
  Shape transposed = key;
  std::iter_swap(transposed.end() - 2, transposed.end() - 1);
  const Shape scores = matmul_shape(query, transposed);
  return matmul_shape(bias ? common_shape(scores, broadcast_shape(scores, *bias)) : scores, value);
}

Shape Reduce::shape(const Shape& input) const {
  if (Axis{first}.within(std::ssize(input)) > Axis{last}.within(std::ssize(input)))
    fail("its first axis comes after its last");
  Shape result = input;
  std::fill(result.begin() + first, result.begin() + last + 1, 1);
  return result;
}

Window Pool::window(Pair dilation) const {
  const Window window{checked("kernel", kernel, 1), checked("stride", stride, 1),
                      checked("padding", padding, 0), checked("dilation", dilation, 1), ceil_mode};
  if (2 * padding[0] > kernel[0] || 2 * padding[1] > kernel[1]) {
    fail("the padding is more than half of the pooling window");
  }
  return window;
}

Shape AdaptivePool::shape(const Shape& input) const {
  require_image(input);
  const auto [height, width] = checked("size", size, 0);
  return {input[0], input[1], height ? height : input[2], width ? width : input[3]};
}

Shape Resize::shape(const Shape& input) const {
  require_image(input);
  const auto scaled = [&](int64_t extent, double scale) {
    if (!(scale > 0 && scale <= kMaxWindow)) fail("its scale is {}, not from 0 to 2^20", scale);
    return extent == kDynamic ? kDynamic
                              : static_cast<int64_t>(static_cast<double>(extent) * scale);
  };
  return {input[0], input[1], scaled(input[2], scale_h), scaled(input[3], scale_w)};
}

Shape GridSample::shape(const Shape& input, const Shape& grid) {
  require_image(input);
  const Shape known = common_shape(grid, {input[0], kDynamic, kDynamic, 2});
  return {known[0], input[1], known[1], known[2]};
}

Shape Flatten::shape(const Shape& input) const {
  if (first < 0 || first > last || last >= std::ssize(input)) {
    fail("{} has no axes {} to {}", to_string(input), first, last);
  }
  const auto merged = std::span(input).subspan(first, last - first + 1);
  Shape output = input;
  output.erase(output.begin() + first, output.begin() + last);
  output[first] = std::ranges::min(merged) == kDynamic ? kDynamic : element_count(merged);
  return output;
}

Shape Permute::shape(const Shape& input) const {
  Ints axes(input.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(axes, order)) {
    fail("[{}] is no order of the axes of {}", join(order, ","), to_string(input));
  }
  Shape result;
  for (const int64_t axis : order) result.push_back(input[axis]);
  return result;
}

Shape Unfold::shape(const Shape& input) const {
  const int64_t extent = input[Axis{axis}.within(std::ssize(input))];
  if (size < 1 || step < 1 || (extent != kDynamic && size > extent)) {
    fail("its input {} has no windows of {} that are {} apart; use a larger one", to_string(input),
         size, step);
  }
  Shape result = input;
  if (extent != kDynamic) result[axis] = (extent - size) / step + 1;
  result.push_back(size);
  return result;
}

}  // namespace qatc::attrs
