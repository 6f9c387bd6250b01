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
