#pragma once

#include "runtime/base/geometry.h"

namespace qatc::runtime {

/// The order of a value's elements. Channels-last puts axis 1 innermost, and is for values of three
/// axes or more.
enum class Layout : uint8_t { Plain, ChannelsLast };

/// The axes from the outermost in memory to the innermost.
inline Ints memory_order(int64_t rank, Layout layout) {
  const bool moves_channels = layout == Layout::ChannelsLast && rank > 2;
  Ints axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != 1 || !moves_channels) axes.push_back(axis);
  }
  if (moves_channels) axes.push_back(1);
  return axes;
}

/// The elements from one index of each axis to the next.
inline Ints strides_of(const Shape& shape, Layout layout) {
  Ints strides(shape.size());
  const Ints order = memory_order(std::ssize(shape), layout);
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++])
    strides[*axis] = stride;
  return strides;
}

/// A dense value seen as [outer, extent, inner], around some axes that are neighbours in memory.
struct Around {
  int64_t outer, extent, inner;

  static Around axes(const Shape& shape, Layout layout, int64_t first, int64_t last) {
    const Ints order = memory_order(std::ssize(shape), layout);
    Around around{1, 1, 1};
    bool passed = false;
    for (const int64_t axis : order) {
      const bool inside = axis >= first && axis <= last;
      passed |= inside;
      (inside ? around.extent : (passed ? around.inner : around.outer)) *= shape[axis];
    }
    return around;
  }
};

}  // namespace qatc::runtime
