#include "compiler/eval/math.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/affine_grid_generator.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/grid_sampler.h>
#include <ATen/ops/linalg_cholesky.h>
#include <ATen/ops/where.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/torch_bridge.h"

namespace qatc::math {
namespace {

/// What `compute` gives. A failure in LibTorch becomes an Error.
template <class Compute>
Array result_of(const Compute& compute) {
  return Array(at::Tensor(eval::guarded(compute)));
}

}  // namespace

Array::Array(const Tensor& tensor) : Array(eval::to_torch(tensor)) {}
Array::Array(at::Tensor value) : value_(std::make_shared<const at::Tensor>(std::move(value))) {}

Tensor Array::dense() const {
  return eval::guarded([&] { return eval::from_torch(get()); });
}
double Array::number() const { return get().item<double>(); }

Array operator+(const Array& a, const Array& b) {
  return result_of([&] { return a.get().add(b.get()); });
}

Array operator-(const Array& a, const Array& b) {
  return result_of([&] { return a.get().sub(b.get()); });
}

Array operator*(const Array& a, const Array& b) {
  return result_of([&] { return a.get().mul(b.get()); });
}

Array operator/(const Array& a, const Array& b) {
  return result_of([&] { return a.get().div(b.get()); });
}

Array operator*(const Array& a, double factor) {
  return result_of([&] { return a.get().mul(factor); });
}

Array operator/(const Array& a, double divisor) {
  return result_of([&] { return a.get().div(divisor); });
}

Array less(const Array& a, const Array& b) {
  return result_of([&] { return a.get().lt(b.get()); });
}

Array equal(const Array& a, const Array& b) {
  return result_of([&] { return a.get().eq(b.get()); });
}

Array where(const Array& condition, const Array& a, const Array& b) {
  return result_of([&] { return at::where(condition.get(), a.get(), b.get()); });
}

Array square(const Array& x) {
  return result_of([&] { return x.get().square(); });
}

Array exp(const Array& x) {
  return result_of([&] { return x.get().exp(); });
}

Array log(const Array& x) {
  return result_of([&] { return x.get().log(); });
}

Array at_least(const Array& x, double least) {
  return result_of([&] { return x.get().clamp_min(least); });
}

Array finite(const Array& x) {
  return result_of([&] { return x.get().nan_to_num(); });
}

Array round_to_steps(const Array& x, float scale, int32_t lowest, int32_t highest) {
  return result_of([&] {
    return at::Tensor(x.get().mul(1 / scale).clamp_(lowest, highest).round_().mul_(scale));
  });
}

Array transposed(const Array& x) {
  return result_of([&] { return x.get().mT(); });
}

Array permuted(const Array& x, const Ints& order) {
  return result_of([&] { return x.get().permute(order); });
}

Array broadcast_to(const Array& x, const Shape& shape) {
  return result_of([&] { return x.get().expand(shape); });
}

Array slice(const Array& x, int64_t axis, int64_t first, int64_t count) {
  return result_of([&] { return x.get().narrow(axis, first, count); });
}

Array take(const Array& x, int64_t axis, const Array& positions) {
  return result_of([&] { return x.get().index_select(axis, positions.get()); });
}

Array diagonal_of(const Array& matrix) {
  return result_of([&] { return matrix.get().diagonal(); });
}

Array diagonal_matrix(const Array& diagonal) {
  return result_of([&] { return diagonal.get().diag(); });
}

Array sum(const Array& x) {
  return result_of([&] { return x.get().sum(); });
}

Array sum_of_numbers(const Array& x) {
  return result_of([&] { return x.get().nansum(); });
}

Array mean(const Array& x) {
  return result_of([&] { return x.get().mean(); });
}

Array mean(const Array& x, int64_t axis) {
  return result_of([&] { return x.get().mean(axis, /*keepdim=*/true); });
}

Array min(const Array& x) {
  return result_of([&] { return x.get().min(); });
}

Array min(const Array& x, const Ints& axes) {
  return result_of([&] { return x.get().amin(axes, /*keepdim=*/true); });
}

Array max(const Array& x, const Ints& axes) {
  return result_of([&] { return x.get().amax(axes, /*keepdim=*/true); });
}

Array log_softmax(const Array& x, int64_t axis) {
  return result_of([&] { return x.get().log_softmax(axis); });
}

Array argmax(const Array& x, int64_t axis) {
  return result_of([&] { return x.get().argmax(axis); });
}

Array argsort(const Array& x) {
  return result_of([&] { return x.get().argsort(/*stable=*/true, /*dim=*/0); });
}

Array matmul(const Array& a, const Array& b) {
  return result_of([&] { return a.get().matmul(b.get()); });
}

Array cholesky(const Array& matrix) {
  return result_of([&] { return at::linalg_cholesky(matrix.get(), /*upper=*/true); });
}

Array cholesky_solve(const Array& factor, const Array& right) {
  return result_of([&] { return right.get().cholesky_solve(factor.get(), /*upper=*/true); });
}

Array cholesky_inverse(const Array& factor) {
  return result_of([&] { return factor.get().cholesky_inverse(/*upper=*/true); });
}

Array sum(const Array& x, int64_t axis, std::optional<DType> accumulator) {
  std::optional<at::ScalarType> type;
  if (accumulator) type = static_cast<at::ScalarType>(eval::scalar_type_number(*accumulator));
  return result_of([&] { return x.get().sum(axis, /*keepdim=*/true, type); });
}

Array concatenate(std::span<const Tensor> parts, int64_t axis) {
  std::vector<at::Tensor> tensors;
  std::ranges::transform(parts, std::back_inserter(tensors), eval::to_torch);
  return result_of([&] { return at::cat(tensors, axis); });
}

Array warp(const Array& images, const Array& maps) {
  constexpr int64_t kBicubic = 2;
  constexpr int64_t kReflection = 2;
  return result_of([&] {
    const at::Tensor grid =
        at::affine_grid_generator(maps.get(), images.get().sizes(), /*align_corners=*/false);
    return at::grid_sampler(images.get(), grid, kBicubic, kReflection, /*align_corners=*/false);
  });
}

void add_to(const Array& target, const Array& term) {
  eval::guarded([&] { target.get().add_(term.get()); });
}

void assign(const Array& target, const Array& values) {
  eval::guarded([&] { target.get().copy_(values.get()); });
}

void add_product_to(const Array& target, const Array& a, const Array& b, double keep, double gain) {
  eval::guarded([&] { target.get().baddbmm_(a.get(), b.get(), keep, gain); });
}

}  // namespace qatc::math
