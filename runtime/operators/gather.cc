// The one copy that a chain of views ends in.

#include <cstring>

#include "runtime/kernels/reference.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

using Factor = View::Factor;

/// A factor, and how far each of its steps goes in the result.
struct Loop {
  Factor from;
  int64_t to = 0;
};

/// Walks a view in blocks of `rows` and `columns`; the columns are neighbours in the result.
template <class T>
class Gather {
 public:
  Gather(const View& view, Layout layout, const Kernels& kernels)
      : kernels_(kernels), origin_(view.origin()) {
    std::memcpy(&fill_, view.fill().data(), sizeof fill_);
    int64_t stride = element_count(view.shape());
    for (Factor& factor : view.walk(layout)) {
      stride /= factor.extent;
      outer_.push_back({std::move(factor), stride});
    }
    columns_ = take(outer_.end() - (outer_.empty() ? 0 : 1)).from;
    const auto runs_along =
        std::ranges::find_if(outer_, [](const Loop& loop) { return is_run(loop.from); });
    transposes_ = columns_.table.empty() && columns_.stride > 1 && columns_.extent >= 4 &&
                  runs_along != outer_.end() && runs_along->from.extent >= 4;
    while (!transposes_ && !outer_.empty() && columns_.extent < 16 &&
           outer_.back().from.extent < 1024) {
      widen_columns(take(outer_.end() - 1).from);
    }
    rows_ = take(transposes_ ? runs_along : loop_for_rows());

    constexpr int64_t kBlockElements = (16 << 10) / sizeof(T);
    column_parts_ = {columns_.extent, ceil_div(columns_.extent, transposes_ ? 128 : kBlockElements),
                     16};
    const int64_t height = std::max<int64_t>(kBlockElements / column_parts_.largest(), 1);
    row_parts_ = {rows_.from.extent, ceil_div(rows_.from.extent, height), transposes_ ? 16 : 1};
    if (sizeof(T) == 1 && kernels.shuffle_bytes && !transposes_ && !is_run(columns_) &&
        column_parts_.parts() == 1) {
      Ints offsets(columns_.extent);
      for (int64_t c = 0; c < columns_.extent; ++c) offsets[c] = columns_[c];
      shuffle_ = ByteShuffle::of(offsets);
    }
  }

  Job plan(int64_t threads) const {
    int64_t blocks = row_parts_.parts() * column_parts_.parts();
    for (const Loop& loop : outer_) blocks *= loop.from.extent;
    const int64_t bytes = row_parts_.largest() * column_parts_.largest() * int64_t{sizeof(T)};
    return ranged_job(name(), Split::among(threads, blocks, bytes),
                      [*this](const Task& task, Range range) {
                        for (int64_t block = range.begin; block < range.end; ++block)
                          copy(task, block);
                      });
  }

 private:
  static bool is_run(const Factor& factor) { return factor.table.empty() && factor.stride == 1; }

  const char* name() const {
    if (transposes_) return "transpose";
    if (shuffle_) return "shuffle";
    return is_run(columns_) ? "copy" : "gather";
  }

  Loop take(std::vector<Loop>::iterator loop) {
    if (loop == outer_.end()) return {};
    Loop taken = std::move(*loop);
    outer_.erase(loop);
    return taken;
  }

  /// Columns that are picked one by one would wait for each cache line, so their rows follow the
  /// input where they can. Others follow the result.
  std::vector<Loop>::iterator loop_for_rows() {
    if (outer_.empty()) return outer_.end();
    const auto step = [](const Loop& loop) {
      return loop.from.stride > 0 ? loop.from.stride : INT64_MAX;
    };
    const auto nearest = std::ranges::min_element(outer_, {}, step);
    return !is_run(columns_) && nearest->from.extent >= 8 && step(*nearest) < step(outer_.back())
               ? nearest
               : outer_.end() - 1;
  }

  /// A few columns are not worth a loop of their own.
  void widen_columns(const Factor& next) {
    Ints table(next.extent * columns_.extent);
    for (int64_t i = 0; i < std::ssize(table); ++i) {
      table[i] = next[i / columns_.extent] + columns_[i % columns_.extent];
    }
    columns_ = {std::ssize(table), 0, std::move(table)};
  }

  void copy(const Task& task, int64_t block) const {
    const Range columns = column_parts_[block % column_parts_.parts()];
    block /= column_parts_.parts();
    const Range rows = row_parts_[block % row_parts_.parts()];
    block /= row_parts_.parts();
    int64_t from = origin_;
    T* out = task.out<T>() + rows.begin * rows_.to + columns.begin;
    for (auto loop = outer_.rbegin(); loop != outer_.rend(); block /= loop++->from.extent) {
      from += loop->from[block % loop->from.extent];
      out += block % loop->from.extent * loop->to;
    }
    if (transposes_ && from >= 0) {
      return transpose(task.in<T>() + from + rows.begin + columns_[columns.begin], columns.size(),
                       rows.size(), out);
    }
    for (int64_t row = rows.begin; row < rows.end; ++row, out += rows_.to) {
      copy_row(task.in<T>(), from + rows_.from[row], columns, out);
    }
  }

  void copy_row(const T* __restrict in, int64_t from, Range columns, T* __restrict out) const {
    if (from < 0) return std::fill(out, out + columns.size(), fill_);
    if (is_run(columns_)) return void(std::copy_n(in + from + columns.begin, columns.size(), out));
    if constexpr (sizeof(T) == 1) {
      if (shuffle_) return kernels_.shuffle_bytes(in + from, *shuffle_, out);
    }
    const int64_t stride = columns_.stride;
    if (columns_.table.empty()) {
      for (int64_t c = columns.begin; c < columns.end; ++c) *out++ = in[from + c * stride];
      return;
    }
    for (const int64_t offset : std::span(columns_.table).subspan(columns.begin, columns.size())) {
      *out++ = offset < 0 ? fill_ : in[from + offset];
    }
  }

  void transpose(const T* in, int64_t height, int64_t width, T* out) const {
    if constexpr (sizeof(T) == 1) {
      kernels_.transpose_bytes(in, height, width, columns_.stride, out, rows_.to);
    } else if constexpr (std::is_same_v<T, float>) {
      kernels_.transpose(in, height, width, columns_.stride, out, rows_.to);
    } else {
      reference::transpose(in, height, width, columns_.stride, out, rows_.to);
    }
  }

  const Kernels& kernels_;
  int64_t origin_;
  T fill_;
  std::vector<Loop> outer_;
  Loop rows_;
  Factor columns_;
  bool transposes_;
  std::optional<ByteShuffle> shuffle_;
  Split row_parts_{1, 1};
  Split column_parts_{1, 1};
};

}  // namespace

Job plan_gather(const View& view, Layout layout, DType dtype, const Kernels& kernels,
                int64_t threads) {
  if (dtype == DType::F32) return Gather<float>(view, layout, kernels).plan(threads);
  if (size_of(dtype) == 1) return Gather<uint8_t>(view, layout, kernels).plan(threads);
  if (size_of(dtype) == 4) return Gather<int32_t>(view, layout, kernels).plan(threads);
  return Gather<int64_t>(view, layout, kernels).plan(threads);
}

}  // namespace qatc::runtime
