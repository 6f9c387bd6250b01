#include "runtime/base/indexing.h"

namespace qatc {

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

Shape indexed_shape(const Shape& input, int64_t axis, std::span<const Shape> indices) {
  const int64_t end = axis + std::ssize(indices);
  if (end > std::ssize(input)) fail("{} has too few axes for its indices", to_string(input));
  Shape result;
  for (const Shape& index : indices) result = broadcast_shape(result, index);
  result.insert(result.begin(), input.begin(), input.begin() + axis);
  result.insert(result.end(), input.begin() + end, input.end());
  return result;
}

Shape ranked_shape(Shape input, int64_t axis, std::optional<int64_t> count) {
  if (count && (*count < 0 || (input[axis] != kDynamic && *count > input[axis])))
    fail("it cannot pick {} from axis {} of {}; use a larger input", *count, axis,
         to_string(input));
  input[axis] = count.value_or(kDynamic);
  return input;
}

Shape reshaped_shape(const Shape& input, const Shape& sizes) {
  Shape result = sizes;
  const int64_t count = element_count(input);
  if (const auto free = std::ranges::find(result, -1); free != result.end()) {
    *free = 1;
    if (element_count(result) == 0)
      fail("cannot view {} as [{}]: -1 could be any size", to_string(input), join(sizes, ","));
    *free = count / element_count(result);
  }
  if (element_count(result) != count) {
    fail("cannot view {} as [{}]; the model may work at its traced size only", to_string(input),
         join(sizes, ","));
  }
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
  const int64_t length =
      size_arithmetic(SizeFunction::Sub, 0,
                      size_arithmetic(SizeFunction::FloorDiv,
                                      size_arithmetic(SizeFunction::Sub, start, end), step));
  return std::max<int64_t>(length, 0);
}

}  // namespace qatc
