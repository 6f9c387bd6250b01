// Tensor arithmetic for the compiler's own numerical code. LibTorch does the work, but its headers
// stay in math.cc, because each file that includes them takes half a minute to compile.
#pragma once

#include "runtime/base/geometry.h"

namespace at {
class Tensor;
}

namespace qatc::math {

/// A value within an expression. Unlike a Tensor it may be a strided view, so a transposition or a
/// slice costs no copy. It converts from and to Tensor, and shares its elements where it can.
class Array {
 public:
  Array(const Tensor& tensor);  // NOLINT(google-explicit-constructor)
  explicit Array(at::Tensor value);

  operator Tensor() const { return dense(); }  // NOLINT(google-explicit-constructor)
  Tensor dense() const;
  /// The only element.
  double number() const;
  const at::Tensor& get() const { return *value_; }

 private:
  std::shared_ptr<const at::Tensor> value_;
};

// Elementwise, with PyTorch's broadcasting and type promotion.
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator*(const Array& a, double factor);
Array operator/(const Array& a, double divisor);
Array less(const Array& a, const Array& b);
Array equal(const Array& a, const Array& b);
Array where(const Array& condition, const Array& a, const Array& b);
Array square(const Array& x);
Array exp(const Array& x);
Array log(const Array& x);
Array at_least(const Array& x, double least);
/// NaN becomes 0, and infinity the largest float.
Array finite(const Array& x);
/// `x` as whole steps of `scale`, from `lowest` to `highest` of them.
Array round_to_steps(const Array& x, float scale, int32_t lowest, int32_t highest);

/// These write into the elements of `target`.
void add_to(const Array& target, const Array& term);
void assign(const Array& target, const Array& values);

// Movement.
/// Swaps the last two axes.
Array transposed(const Array& x);
Array permuted(const Array& x, const Ints& order);
Array broadcast_to(const Array& x, const Shape& shape);
Array slice(const Array& x, int64_t axis, int64_t first, int64_t count);
Array take(const Array& x, int64_t axis, const Array& positions);
Array concatenate(std::span<const Tensor> parts, int64_t axis);
Array diagonal_of(const Array& matrix);
Array diagonal_matrix(const Array& diagonal);

// Reductions. An axis that is named stays, with an extent of 1.
Array sum(const Array& x);
/// Leaves out NaN.
Array sum_of_numbers(const Array& x);
Array sum(const Array& x, int64_t axis, std::optional<DType> accumulator = {});
Array mean(const Array& x);
Array mean(const Array& x, int64_t axis);
Array min(const Array& x);
Array min(const Array& x, const Ints& axes);
Array max(const Array& x, const Ints& axes);
Array log_softmax(const Array& x, int64_t axis);
/// The axis goes.
Array argmax(const Array& x, int64_t axis);
/// The positions of a vector's elements in rising order. Equal ones keep theirs.
Array argsort(const Array& x);

// Linear algebra.
Array matmul(const Array& a, const Array& b);
/// target = keep * target + gain * matmul(a, b), for batches of matrices.
void add_product_to(const Array& target, const Array& a, const Array& b, double keep = 1,
                    double gain = 1);
/// The upper triangular U with U'U = `matrix`.
Array cholesky(const Array& matrix);
/// These two take that U.
Array cholesky_solve(const Array& factor, const Array& right);
Array cholesky_inverse(const Array& factor);

/// Resamples each image by its own 2x3 affine map: bicubic, and mirrored at the borders.
Array warp(const Array& images, const Array& maps);

}  // namespace qatc::math
