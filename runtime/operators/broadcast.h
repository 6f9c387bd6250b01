#pragma once

#include "runtime/base/indexing.h"
#include "runtime/kernels/job.h"
#include "runtime/operators/layout.h"

namespace qatc::runtime {

/// Walks the elements of a result in its memory's order, with those of operands that broadcast to
/// it. An operand of the result's rank has its layout, and the others are plain.
class Broadcast {
 public:
  static constexpr size_t kMaxOperands = 8;
  using Offsets = std::array<int64_t, kMaxOperands>;

  Broadcast(std::span<const Shape> operands, Layout layout);

  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  /// From one element of a run to the next.
  int64_t step(size_t operand) const { return loops_.back().strides[operand]; }

  /// Calls `work(at, count, offsets)` for runs that cover `elements` of the result.
  template <class Work>
  void for_each_run(Range elements, const Work& work) const {
    for (int64_t at = elements.begin, count = 0; at < elements.end; at += count) {
      Offsets offsets{};
      int64_t rest = at;
      for (auto loop = loops_.rbegin(); loop != loops_.rend(); rest /= loop++->extent) {
        for (size_t i = 0; i < operands_; ++i) offsets[i] += rest % loop->extent * loop->strides[i];
      }
      count = std::min(loops_.back().extent - at % loops_.back().extent, elements.end - at);
      work(at, count, offsets);
    }
  }

 private:
  struct Loop {
    int64_t extent = 1;
    Offsets strides{};
  };

  size_t operands_;
  Shape shape_;
  int64_t size_;
  std::vector<Loop> loops_;
};

}  // namespace qatc::runtime
