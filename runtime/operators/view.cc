#include "runtime/operators/view.h"

#include "runtime/ops/attrs.h"

namespace qatc::runtime {
namespace {

using Factor = View::Factor;
using Factors = View::Factors;

/// Drops the factors that add nothing, and joins neighbours that step evenly.
Factors compacted(const Factors& factors) {
  Factors result;
  for (const Factor& next : factors) {
    if (next.extent == 1 && next[0] == 0) continue;
    if (!result.empty() && result.back().table.empty() && next.table.empty() &&
        result.back().stride == next.stride * next.extent) {
      result.back() = {result.back().extent * next.extent, next.stride};
    } else {
      result.push_back(next);
    }
  }
  return result;
}

int64_t offset_of(const Factors& factors, int64_t index) {
  int64_t offset = 0;
  for (auto factor = factors.rbegin(); factor != factors.rend(); index /= factor++->extent) {
    offset += (*factor)[index % factor->extent];
  }
  return offset < 0 ? View::kOutside : offset;
}

/// The factor with these offsets. If they rise evenly, their first goes to `origin`.
Factor factor_of(Ints table, int64_t& origin) {
  const int64_t count = std::ssize(table);
  const int64_t stride = count > 1 ? table[1] - table[0] : 0;
  const auto uneven = [&](int64_t a, int64_t b) { return b - a != stride; };
  if (count == 0 || table[0] < 0 || stride < 0 ||
      std::ranges::adjacent_find(table, uneven) != table.end()) {
    return {count, 0, std::move(table)};
  }
  origin += table[0];
  return {count, stride};
}

/// The one evenly stepping factor that makes up an axis, if there is one.
std::optional<Factor> as_even(const Factors& axis) {
  const Factors factors = compacted(axis);
  if (factors.empty()) return Factor();
  if (factors.size() > 1 || !factors[0].table.empty()) return std::nullopt;
  return Factor{factors[0].extent, factors[0].stride};
}

}  // namespace

View View::dense(const Shape& shape, Layout layout) {
  View view;
  const Ints strides = strides_of(shape, layout);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    view.axes_.push_back({{shape[axis], strides[axis]}});
  return view;
}

int64_t View::extent(int64_t axis) const {
  int64_t product = 1;
  for (const Factor& factor : axes_[axis]) product *= factor.extent;
  return product;
}

Shape View::shape() const {
  Shape extents(axes_.size());
  for (int64_t axis = 0; int64_t& each : extents) each = extent(axis++);
  return extents;
}

Factors View::walk(Layout layout) const {
  Factors all;
  for (const int64_t axis : memory_order(std::ssize(axes_), layout)) {
    all.insert(all.end(), axes_[axis].begin(), axes_[axis].end());
  }
  return compacted(all);
}

bool View::is_dense(Layout layout) const {
  const auto whole = as_even(walk(layout));
  return whole && (whole->stride == 1 || whole->extent == 1);
}

bool View::has_dense_rows() const {
  if (fill_ || axes_.empty()) return !fill_;
  const auto row = as_even(axes_.back());
  return row && (row->stride == 1 || row->extent == 1) &&
         (axes_.size() < 2 || as_even(*(axes_.end() - 2)));
}

Matrices View::matrices(Shape leading) const {
  const size_t rows_axis = leading.size();
  require_memory(element_count(leading) * int64_t{sizeof(int64_t)});
  const int64_t rank = std::ssize(axes_);
  for (const int64_t axis : {rank - 2, rank - 1}) leading.push_back(axis < 0 ? 1 : extent(axis));
  const View all = expanded(leading);
  Ints starts = {origin_};
  for (size_t axis = 0; axis < rows_axis; ++axis) {
    Ints longer;
    for (const int64_t start : starts) {
      for (int64_t i = 0; i < leading[axis]; ++i)
        longer.push_back(start + offset_of(all.axes_[axis], i));
    }
    starts = std::move(longer);
  }
  return {std::move(starts), offset_of(all.axes_[rows_axis], 1)};
}

View View::permuted(const Ints& order) const {
  attrs::Permute{order}.shape(shape());  // Checks the order.
  View view = *this;
  for (size_t axis = 0; axis < order.size(); ++axis) view.axes_[axis] = axes_[order[axis]];
  return view;
}

View View::sliced(int64_t axis, const Slice& slice) const {
  if (slice.count == extent(axis)) return *this;
  const auto even = as_even(axes_[axis]);
  if (!even)
    return *picked(axis, slice.count, [&](int64_t i) { return slice.first + i * slice.step; });
  View view = *this;
  view.origin_ += slice.first * even->stride;
  view.axes_[axis] = {{slice.count, even->stride * slice.step}};
  return view;
}

View View::expanded(const Shape& target) const {
  if (broadcast_shape(shape(), target) != target) {
    fail("cannot expand {} to {}", to_string(shape()), to_string(target));
  }
  View view = *this;
  view.axes_.insert(view.axes_.begin(), target.size() - axes_.size(), {});
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (view.extent(axis) != target[axis]) view.axes_[axis].push_back({target[axis], 0});
  }
  return view;
}

std::optional<View> View::picked(int64_t axis, int64_t count,
                                 const std::function<int64_t(int64_t)>& index,
                                 std::optional<Fill> fill) const {
  constexpr int64_t kLongestTable = 1 << 26;
  if (count > kLongestTable) fail("it rearranges an axis of {} elements; the limit is 2^26", count);
  if (fill && fill_ && fill != fill_) return std::nullopt;
  Ints table(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t from = index(i);
    table[i] = from < 0 ? kOutside : offset_of(axes_[axis], from);
  }
  View view = *this;
  view.axes_[axis] = {factor_of(std::move(table), view.origin_)};
  if (fill) view.fill_ = fill;
  return view;
}

std::optional<View> View::reshaped(const Shape& target) const {
  View view = *this;
  view.axes_.assign(target.size(), {});
  Factors left = walk(Layout::Plain);
  for (int64_t axis = std::ssize(target) - 1; axis >= 0; --axis) {
    Factors& digits = view.axes_[axis];
    for (int64_t wanted = target[axis]; wanted > 1; wanted /= digits.front().extent) {
      Factor& last = left.back();
      if (wanted % last.extent == 0) {
        digits.insert(digits.begin(), std::move(last));
        left.pop_back();
      } else if (last.table.empty() && last.extent % wanted == 0) {
        digits.insert(digits.begin(), {wanted, last.stride});
        last = {last.extent / wanted, last.stride * wanted};
      } else {
        return std::nullopt;
      }
    }
  }
  return left.empty() ? std::optional(view) : std::nullopt;
}

std::optional<View> View::unfolded(int64_t axis, int64_t size, int64_t step) const {
  const auto even = as_even(axes_[axis]);
  if (!even) return std::nullopt;
  const int64_t windows = (even->extent - size) / step + 1;
  View view = *this;
  view.axes_[axis] = {{windows, windows > 1 ? even->stride * step : 0}};
  view.axes_.push_back({{size, even->stride}});
  return view;
}

}  // namespace qatc::runtime
