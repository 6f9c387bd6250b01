#pragma once

#include <random>

#include "runtime/base/file.h"
#include "runtime/base/tensor.h"

namespace qatc::test {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int64_t integer(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(engine_);
  }
  float real(float least, float most) {
    return std::uniform_real_distribution(least, most)(engine_);
  }
  bool chance(float probability) { return real(0, 1) < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  Tensor normal(const Shape& shape, float deviation = 1);
  Tensor uniform(const Shape& shape, float least, float most);
  Tensor integers(DType dtype, const Shape& shape, int64_t least, int64_t most);

 private:
  std::mt19937_64 engine_;
};

/// Signal to noise in dB; infinite for equal tensors.
double sqnr(const Tensor& expected, const Tensor& actual);

/// A path in a folder that is the test's own.
Path scratch_path(const std::string& name);

}  // namespace qatc::test
