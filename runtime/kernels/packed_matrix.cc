#include "runtime/kernels/packed_matrix.h"

#include <numeric>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// None, if the layer is too small for pairs or its weights are too large.
AlignedVector<int32_t> corrections_for_pairs(const Tensor& weight) {
  using namespace paired_bytes;
  const int64_t outputs = weight.shape()[0];
  if (outputs < kLeastOutputs || weight.shape()[1] < kLeastInputs) return {};
  AlignedVector<int32_t> corrections(outputs);
  for (int64_t c = 0; c < outputs; ++c) {
    const std::span<const int8_t> row = weight.rows(c, c + 1).values<int8_t>();
    uint8_t farthest = 0;
    for (const int8_t w : row)
      farthest = std::max(farthest, static_cast<uint8_t>(w + kLargestWeight));
    if (farthest > 2 * kLargestWeight) return {};
    corrections[c] = static_cast<int32_t>(weight_correction(row));
  }
  return corrections;
}

}  // namespace

PackedMatrix::PackedMatrix(const Tensor& weight, std::span<const float> scales,
                           const Kernels& kernels, WeightPool& pool, int32_t token_bits)
    : kernels_(kernels),
      outputs_(weight.shape()[0]),
      inputs_(weight.shape()[1]),
      words_(ceil_div(inputs_ * size_of(weight.dtype()), 4)),
      weights_(
          pool.take(weight_bytes() + (kernels.has_tiles ? kTileWords * kernels.block * 4 : 0))),
      scales_(padded(scales)),
      weight_sums_(scales_.size()),
      starts_(scales_.size()) {
  if (words_ > INT32_MAX / 8) fail("one of its rows has more than 2^30 bytes");
  pack_rows(weight, kernels, weights_.get());
  if (weight.dtype() == DType::F32) return;
  product_ =
      product_for({as<int8_t>(weights_.get()), static_cast<size_t>(weight_bytes())}, kernels);
  if (product_ == Product::PairSafeBytes && kernels.is_avx2_or_older()) {
    bundles_ = Bundles::arrange(as<int8_t>(weights_.get()),
                                {outputs_ / kernels.block, kernels.block, 1, words_}, token_bits);
    if (bundles_) product_ = Product::BundledBytes;
  }
  for (int64_t c = 0; c < outputs_; ++c) {
    const int8_t* row = as<int8_t>(weight.data()) + c * inputs_;
    const uint32_t sum = std::accumulate(row, row + inputs_, 0U);
    weight_sums_[c] = static_cast<int32_t>(sum);
    starts_[c] = static_cast<int32_t>(sum * kernels_.input_offset);
  }
  if (kernels.pairs_bytes() && token_bits <= paired_bytes::kTokenBits)
    weight_corrections_ = corrections_for_pairs(weight);
}

AlignedVector<float> PackedMatrix::padded(std::span<const float> values) {
  AlignedVector<float> copy(values.size() + kChannelUnit);
  std::ranges::copy(values, copy.begin());
  return copy;
}

int64_t PackedMatrix::weight_bytes() const {
  return round_up(outputs_, std::max<int64_t>(kernels_.lanes, 1)) * words_ * 4;
}

void PackedMatrix::multiply(const RowProduct& use) const {
  if (!kernels_.gemm) return multiply_by_definition(use);
  const int64_t first = use.channels.begin;
  const Epilogue epilogue{.kind = Epilogue::Kind::Float, .interval = use.interval};
  const Segment segment{0, 0, static_cast<int32_t>(words_)};
  const Region region{0, 0, 1, use.count, {&segment, 1}, words_};
  GemmArgs args{.product = product_,
                .input = use.rows,
                .regions = {&region, 1},
                .column_step = row_bytes(),
                .words = words_,
                .weights = weights_.get() + first * words_ * 4,
                .out = {.epilogue = &epilogue,
                        .bias = reinterpret_cast<const int32_t*>(use.bias),
                        .multipliers = &scales_[first],
                        .channels = use.channels.size(),
                        .data = reinterpret_cast<std::byte*>(use.out.first),
                        .stride = use.out.stride},
                .panel = use.scratch,
                .bundles = bundles_.index_from(first / kernels_.block),
                .may_pipeline = kernels_.has_spare_adders};
  if (is_float()) return kernels_.gemm(args);
  const TokenTerms terms{
      .scales = {use.rows + token_scale_offset(inputs_), row_bytes()},
      .weight_sums = &weight_sums_[first],
      .weight_corrections = use.is_paired ? &weight_corrections_[first] : nullptr,
      .bias = use.bias,
      .function = use.function,
      .residual = use.residual};
  args.out.bias = &starts_[first];
  args.out.tokens = &terms;
  kernels_.gemm(args);
}

/// The scalar reference, whose blocks are one channel wide.
void PackedMatrix::multiply_by_definition(const RowProduct& use) const {
  for (int64_t r = 0; r < use.count; ++r) {
    const std::byte* row = use.rows + r * row_bytes();
    for (int64_t i = 0; i < use.channels.size(); ++i) {
      const int64_t c = use.channels.begin + i;
      const std::byte* weights = weights_.get() + c * 4 * words_;
      float x = use.bias[i];
      if (is_float()) {
        x = std::inner_product(as<float>(row), as<float>(row) + words_, as<float>(weights), x);
      } else {
        const uint32_t sum = std::inner_product(as<uint8_t>(row), as<uint8_t>(row) + 4 * words_,
                                                as<int8_t>(weights), 0U);
        x = TokenScale::at(row + 4 * words_).result(sum, weight_sums_[c], scales_[c], x);
      }
      x = use.interval.clamp(x);
      if (use.function) kernels_.map(*use.function, &x, 1, &x);
      use.out[r][i] = use.residual ? x + use.residual[r * use.out.stride + i] : x;
    }
  }
}

}  // namespace qatc::runtime
