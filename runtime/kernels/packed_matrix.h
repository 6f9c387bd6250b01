// The weights of a layer that multiplies rows and gives float: int8 weights meet tokens that have
// their own scales, in exact sums, and float weights meet floats.
#pragma once

#include "runtime/kernels/bundles.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/paired_bytes.h"
#include "runtime/kernels/weight_pool.h"

namespace qatc::runtime {

/// One use of a PackedMatrix. The pointers are to the first of `channels`.
struct RowProduct {
  const std::byte* rows;  ///< Dense: tokens, or floats.
  int64_t count;
  Range channels;     ///< It starts at a multiple of PackedMatrix::kChannelUnit.
  const float* bias;  ///< From `padded`.
  Rows<float> out;
  std::byte* scratch;
  // What follows the bias of a token, in this order.
  Interval interval;
  std::optional<Unary> function;
  const float* residual = nullptr;  ///< With the stride of `out`.
  bool is_paired = false;           ///< Only if PackedMatrix::can_pair.
};

class PackedMatrix {
 public:
  /// Whole blocks of every instruction set, and whole cache lines of results.
  static constexpr int64_t kChannelUnit = 64;

  /// `weight` is [out, in], with a scale for each row. Those of a float one are 1. It must not
  /// multiply tokens of more than `token_bits`.
  PackedMatrix(const Tensor& weight, std::span<const float> scales, const Kernels& kernels,
               WeightPool& pool, int32_t token_bits = 8);

  /// A value for each channel, and room for a kernel to read whole vectors.
  static AlignedVector<float> padded(std::span<const float> values);

  int64_t outputs() const { return outputs_; }
  int64_t inputs() const { return inputs_; }
  bool is_float() const { return product_ == Product::Floats; }
  int64_t row_bytes() const { return is_float() ? 4 * inputs_ : token_bytes(inputs_); }
  int64_t scratch_bytes() const { return kernels_.has_tiles ? panel_bytes(words_) : 0; }
  Products products(int64_t rows) const {
    return {product_, rows * outputs_ * words_ * (is_float() ? 1 : 4)};
  }

  /// Whether it is faster to multiply `count` tokens as in paired_bytes.h.
  bool can_pair(int64_t count) const {
    return !weight_corrections_.empty() && count >= paired_bytes::kLeastTokens;
  }
  int64_t paired_scratch_bytes(int64_t count) const {
    return paired_bytes::Scratch(count, words_, kernels_.block, nullptr).bytes();
  }

  void multiply(const RowProduct& use) const;

 private:
  int64_t weight_bytes() const;
  void multiply_by_definition(const RowProduct& use) const;

  const Kernels& kernels_;
  int64_t outputs_, inputs_, words_;
  Buffer weights_;
  Bundles bundles_;
  Product product_ = Product::Floats;
  // For each channel, and padded.
  AlignedVector<float> scales_;
  AlignedVector<int32_t> weight_sums_, starts_;
  AlignedVector<int32_t> weight_corrections_;  ///< Empty, if it is never paired.
};

}  // namespace qatc::runtime
