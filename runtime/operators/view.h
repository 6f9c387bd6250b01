// Slices, permutations, reshapes, paddings and changes of layout move no data of their own. Each
// makes a View from the one before it, and a whole chain ends in one copy, or in none.
#pragma once

#include "runtime/base/indexing.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"
#include "runtime/operators/layout.h"

namespace qatc::runtime {

/// Where each element of a value lies among those of a stored one. What a view cannot express, it
/// declines; a dense view in the plain layout declines nothing.
class View {
 public:
  /// In a table of offsets or indices: the element is the fill. Any sum with it is negative.
  static constexpr int64_t kOutside = -(int64_t{1} << 44);

  /// An index of an axis is a number whose digits are its factors, and each adds to the offset.
  struct Factor {
    int64_t extent = 1;
    int64_t stride = 0;
    Ints table;  ///< If not empty, the offsets themselves.

    int64_t operator[](int64_t digit) const {
      return table.empty() ? digit * stride : table[digit];
    }
  };
  using Factors = std::vector<Factor>;

  /// The bytes of one element.
  using Fill = std::array<std::byte, 8>;

  View() = default;
  static View dense(const Shape& shape, Layout layout);

  Shape shape() const;
  int64_t extent(int64_t axis) const;
  int64_t origin() const { return origin_; }
  Fill fill() const { return fill_.value_or(Fill()); }
  /// All factors in the order that `layout` walks them, as few as can be.
  Factors walk(Layout layout) const;
  /// Whether the elements lie from the origin on just as `layout` would store them.
  bool is_dense(Layout layout) const;

  /// Whether nothing is filled in, the last axis is dense, and the one before it steps evenly.
  bool has_dense_rows() const;
  /// Of a view with dense rows, broadcast to these extents before its last two axes.
  Matrices matrices(Shape leading) const;

  View permuted(const Ints& order) const;
  View sliced(int64_t axis, const Slice& slice) const;
  /// `shape` is what the view's own broadcasts to.
  View expanded(const Shape& shape) const;
  /// Position `i` of the axis gets what was at `index(i)`, or `fill` for kOutside.
  std::optional<View> picked(int64_t axis, int64_t count,
                             const std::function<int64_t(int64_t)>& index,
                             std::optional<Fill> fill = {}) const;
  std::optional<View> reshaped(const Shape& shape) const;
  /// The axis counts windows of `size` that are `step` apart, and a new last one runs along each.
  std::optional<View> unfolded(int64_t axis, int64_t size, int64_t step) const;

 private:
  int64_t origin_ = 0;
  std::vector<Factors> axes_;
  std::optional<Fill> fill_;
};

/// Copies the elements of a view, from input 0, into a dense value.
Job plan_gather(const View& view, Layout layout, DType dtype, const Kernels& kernels,
                int64_t threads);

}  // namespace qatc::runtime
