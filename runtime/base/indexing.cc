#include "runtime/base/indexing.h"

#include <numeric>

#include "runtime/base/geometry.h"

namespace qatc {

int64_t axis_attribute(const Attributes& attributes, int64_t rank, std::string_view name) {
  const auto axis = attributes.get<int64_t>(name);
  if (axis < 0 || axis >= rank) fail("a tensor of rank {} has no axis {}", rank, axis);
  return axis;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape result = a;
  for (size_t axis = a.size() - b.size(); const int64_t other : b) {
    int64_t& extent = result[axis++];
    if (other == 1 || other == extent || (other == kDynamic && extent != 1)) continue;
    if (extent != 1 && extent != kDynamic) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    extent = other;
  }
  return result;
}

Shape matmul_shape(const Shape& a, const Shape& b) {
  if (a.size() < 2 || b.size() < 2) fail("it takes matrices, or batches of them");
  common_shape({a.back()}, {b[b.size() - 2]});
  Shape result = broadcast_shape({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  result.insert(result.end(), {a[a.size() - 2], b.back()});
  return result;
}

Shape permuted_shape(const Shape& input, const Ints& order) {
  Ints axes(input.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(axes, order)) {
    fail("[{}] is no order of the axes of {}", join(order, ","), to_string(input));
  }
  Shape result;
  for (const int64_t axis : order) result.push_back(input[axis]);
  return result;
}

Shape indexed_shape(const Shape& input, int64_t axis, std::span<const Shape> indices) {
  const int64_t end = axis + std::ssize(indices);
  if (end > std::ssize(input)) fail("{} has too few axes for its indices", to_string(input));
  Shape result;
  for (const Shape& index : indices) result = broadcast_shape(result, index);
  result.insert(result.begin(), input.begin(), input.begin() + axis);
  result.insert(result.end(), input.begin() + end, input.end());
  return result;
}

Shape reduced_shape(const Shape& input, const Attributes& attributes) {
  const int64_t first = axis_attribute(attributes, std::ssize(input), "first");
  const int64_t last = axis_attribute(attributes, std::ssize(input), "last");
  if (first > last) fail("its first axis comes after its last");
  Shape result = input;
  std::fill(result.begin() + first, result.begin() + last + 1, 1);
  return result;
}

Shape unfolded_shape(const Shape& input, int64_t axis, int64_t size, int64_t step) {
  const int64_t extent = input[axis];
  if (size < 1 || step < 1 || (extent != kDynamic && size > extent)) {
    fail("its input {} has no windows of {} that are {} apart; use a larger one", to_string(input),
         size, step);
  }
  Shape result = input;
  if (extent != kDynamic) result[axis] = (extent - size) / step + 1;
  result.push_back(size);
  return result;
}

Slice Slice::of(int64_t extent, int64_t start, int64_t end, int64_t step) {
  if (step < 1) fail("its step is {}, not positive", step);
  const auto inside = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent);
  };
  const int64_t count = range_length(inside(start), inside(end), step);
  return {inside(start), count, count > 1 ? step : 1};
}

int64_t range_length(int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("its step is 0");
  const int64_t length = size_arithmetic(
      "sub", 0, size_arithmetic("floordiv", size_arithmetic("sub", start, end), step));
  return std::max<int64_t>(length, 0);
}

}  // namespace qatc
