#include "runtime/operators/shared_matrix.h"

namespace qatc::runtime {

SharedMatrix::SharedMatrix(Tensor weight, const Type& type, int64_t parts, int32_t token_bits,
                           const Kernels& kernels, WeightPool& pool)
    : weight_(std::move(weight)),
      parts_(parts),
      token_bits_(token_bits),
      kernels_(kernels),
      pool_(pool) {
  const Shape& shape = weight_.shape();
  if (shape.size() != 2 || weight_.size() == 0 || shape[0] % parts != 0)
    fail("its weight cannot have the shape {}", to_string(shape));
  for (int64_t c = 0; c < shape[0]; ++c)
    scales_.push_back(type.is_float() ? 1 : type.quant().scale(c));
}

std::span<const PackedMatrix> SharedMatrix::packed() {
  const std::scoped_lock lock(mutex_);
  const int64_t rows = std::ssize(scales_) / parts_;
  for (int64_t part = std::ssize(packed_); part < parts_; ++part) {
    packed_.emplace_back(weight_.rows(part * rows, (part + 1) * rows),
                         std::span(scales_).subspan(part * rows, rows), kernels_, pool_,
                         token_bits_);
  }
  weight_ = {};
  return packed_;
}

}  // namespace qatc::runtime
