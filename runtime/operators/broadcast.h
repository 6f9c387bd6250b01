#pragma once

#include "runtime/base/indexing.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"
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

  /// Runs that follow each other in the result, and lie evenly apart in each operand.
  struct Runs {
    int64_t first;  ///< Element of the result.
    int64_t rows, count;
    Offsets offsets;
  };

  /// An operand's elements for some runs.
  template <class T>
  Strided<T> strided(size_t operand, const T* elements, const Runs& runs) const {
    return {elements + runs.offsets[operand], step(operand), rows().strides[operand]};
  }

  /// Calls `work(runs)` until `elements` of the result are covered.
  template <class Work>
  void for_all_runs(Range elements, const Work& work) const {
    while (elements.size() > 0) {
      const Runs runs = first_runs(elements);
      work(runs);
      elements.begin += runs.rows * runs.count;
    }
  }

  /// The same, with `work(at, count, offsets)` for one run at a time.
  template <class Work>
  void for_each_run(Range elements, const Work& work) const {
    for_all_runs(elements, [&](Runs runs) {
      for (int64_t row = 0; row < runs.rows; ++row) {
        work(runs.first + row * runs.count, runs.count, runs.offsets);
        for (size_t i = 0; i < operands_; ++i) runs.offsets[i] += rows().strides[i];
      }
    });
  }

 private:
  struct Loop {
    int64_t extent = 1;
    Offsets strides{};
  };

  const Loop& rows() const { return loops_[loops_.size() - 2]; }
  Runs first_runs(Range elements) const;

  size_t operands_;
  Shape shape_;
  int64_t size_;
  std::vector<Loop> loops_;  // At least two; the innermost is last.
};

/// Applies `function` to the two operands of `walk`, and writes those `elements` from `out` on.
void combine(const Kernels& kernels, const Binary& function, const Broadcast& walk, const float* x,
             const float* y, Range elements, float* out);

/// The same, where `values` has those elements of the first operand, and takes the results.
void combine_in_place(const Kernels& kernels, const Binary& function, const Broadcast& walk,
                      const float* y, Range elements, float* values);

}  // namespace qatc::runtime
