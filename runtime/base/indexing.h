// The shape rules of the ops that work on tensors of any rank. Like those of geometry.h, they serve
// both the IR and the planner: an extent may be kDynamic, and what cannot be is an Error.
#pragma once

#include "runtime/base/geometry.h"

namespace qatc {

Shape broadcast_shape(const Shape& a, const Shape& b);
/// Both have two axes or more, and those before the last two broadcast.
Shape matmul_shape(const Shape& a, const Shape& b);
/// `input[:, ..., indices[0], indices[1], ...]`, where the first index is for `axis`.
Shape indexed_shape(const Shape& input, int64_t axis, std::span<const Shape> indices);

/// Of the first `count` elements along an axis, which must have so many.
Shape ranked_shape(Shape input, int64_t axis, std::optional<int64_t> count);
/// `sizes`, with the one extent put in that may be given as -1. No extent here is kDynamic.
Shape reshaped_shape(const Shape& input, const Shape& sizes);

/// The positions that Python's `[start:end:step]` picks from `extent`.
struct Slice {
  int64_t first, count, step;

  static Slice of(int64_t extent, int64_t start, int64_t end, int64_t step);
};

/// The length of Python's `range(start, end, step)`.
int64_t range_length(int64_t start, int64_t end, int64_t step);

}  // namespace qatc
