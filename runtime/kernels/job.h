#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/base/tensor.h"
#include "runtime/kernels/aligned_vector.h"
#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// One share of a job, as handed to one thread.
struct Task {
  int64_t index;
  const std::byte* const* inputs;
  std::byte* output;
  std::byte* scratch;  ///< The thread's own, with whatever the last task left in it.
  int64_t wave = 0;
  std::byte* shared = nullptr;  ///< All tasks see this one, and it lasts from wave to wave.

  template <class T>
  const T* in(size_t operand = 0) const {
    return as<T>(inputs[operand]);
  }
  template <class T>
  T* out() const {
    return as<T>(output);
  }
};

/// The multiplications that a kernel really does, which may be fewer than its op defines.
struct Products {
  Product kind = Product::Floats;
  int64_t count = 0;
};

/// Work for one shape, cut into tasks that may run in any order or at once. A task that meets
/// a wrong value throws an Error.
struct Job {
  std::string kernel;  ///< For profiles.
  int64_t tasks = 0;
  int64_t scratch = 0;  ///< Bytes for each thread.
  std::function<void(const Task&)> run;
  Products products;
  /// All the tasks run this many times, and each wave ends before the next starts.
  int64_t waves = 1;
  int64_t shared = 0;  ///< Bytes.
  /// Set if it skips the zeros of an input that has enough. It tells a profile about how many
  /// products are left of these inputs, or nothing if they have too few zeros.
  std::function<std::optional<Products>(const std::byte* const* inputs)> sparse_products;
};

/// For what a quantizing kernel returns. No byte stands for a value that is not finite, and any
/// that took its place would give a plausible result.
inline void require_finite(bool was_finite) {
  if (was_finite) return;
  fail(
      "it meets NaN or infinity, which int8 cannot hold; mend the input, or replace such values "
      "in the model before this place, as torch.nan_to_num does");
}

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  bool contains(int64_t index) const { return index >= begin && index < end; }
  bool operator==(const Range&) const = default;
};

/// [0, total) cut into nearly equal parts at multiples of `unit`. No part is empty.
class Split {
 public:
  Split(int64_t total, int64_t parts, int64_t unit = 1)
      : total_(total),
        unit_(unit),
        units_(ceil_div(total, unit)),
        parts_(std::min(std::max<int64_t>(parts, 1), units_)) {}

  /// One part for each thread, unless that leaves them too few bytes to be worth a hand-over.
  static Split among(int64_t threads, int64_t total, int64_t bytes_each, int64_t unit = 1) {
    constexpr int64_t kLeastBytes = 16 << 10;
    return {total, std::min(threads, total * bytes_each / kLeastBytes), unit};
  }

  int64_t parts() const { return parts_; }
  int64_t largest() const {
    return parts_ ? std::min(ceil_div(units_, parts_) * unit_, total_) : 0;
  }
  /// With a unit of 1.
  int64_t smallest() const { return parts_ ? total_ / parts_ : 0; }
  Range operator[](int64_t part) const { return {edge(part), edge(part + 1)}; }

 private:
  int64_t edge(int64_t part) const { return std::min(units_ * part / parts_ * unit_, total_); }

  int64_t total_, unit_, units_, parts_;
};

/// Where the dense rows of some matrices are, in elements.
struct Matrices {
  Ints starts;
  int64_t row_stride = 0;

  int64_t place(int64_t matrix, int64_t row) const { return starts[matrix] + row * row_stride; }
};

/// The extents of a channels-last batch of images.
struct Image {
  int64_t batch, height, width, channels;

  static Image of(const Shape& nchw) { return {nchw[0], nchw[2], nchw[3], nchw[1]}; }
  int64_t pixels() const { return batch * height * width; }
  int64_t row() const { return width * channels; }
  int64_t plane() const { return height * row(); }
  int64_t size() const { return batch * plane(); }
};

}  // namespace qatc::runtime
