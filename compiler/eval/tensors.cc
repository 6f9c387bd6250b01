#include "compiler/eval/tensors.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "compiler/eval/math.h"

namespace qatc::eval {

Tensor take(const Tensor& tensor, int64_t axis, const Ints& positions) {
  return math::take(tensor, axis, Tensor::of({std::ssize(positions)}, positions));
}

bool nearly_equal(const Tensor& a, const Tensor& b) {
  constexpr double kMostNoise = 1e-6;  // Of the signal's energy: 60 dB.
  if (a.dtype() != b.dtype() || a.size() != b.size()) return false;
  if (a.dtype() == DType::C64) {
    const auto floats = [](const Tensor& x) {
      return Tensor::borrow(DType::F32, {2 * x.size()}, x.data());
    };
    return nearly_equal(floats(a), floats(b));
  }
  if (a.dtype() != DType::F32 && a.dtype() != DType::F64) return a == b.reshaped(a.shape());
  // A mask's lowest float would drown all else, so such values must be equal.
  constexpr float kHuge = 1e8;
  const Tensor first = a.cast(DType::F32);
  const Tensor second = b.cast(DType::F32);
  double signal = 0;
  double noise = 0;
  for (const auto [x, y] : llvm::zip_equal(first.values<float>(), second.values<float>())) {
    if ((std::isnan(x) && std::isnan(y)) || (x == y && std::abs(x) >= kHuge)) continue;
    signal += double{x} * x;
    noise += (double{x} - y) * (double{x} - y);
  }
  return std::isfinite(noise) && noise <= kMostNoise * signal;
}

}  // namespace qatc::eval
