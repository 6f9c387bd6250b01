#include "runtime/kernels/row_product.h"

namespace qatc::runtime {
namespace {

/// The scalar reference, whose blocks are one channel wide.
template <class Input, class Weight>
uint32_t sum_of_products(const RowProduct& product, int64_t row, int64_t channel) {
  const std::byte* left = product.rows + row * product.row_bytes;
  const std::byte* right = product.weights + channel * product.words * 4;
  uint32_t sum = 0;
  for (int64_t at = 4 * product.used.begin; at < 4 * product.used.end; at += sizeof(Input)) {
    Input input{};
    Weight weight{};
    std::memcpy(&input, left + at, sizeof input);
    std::memcpy(&weight, right + at, sizeof weight);
    sum += input * weight;
  }
  return sum;
}

float by_definition(const RowProduct& product, int64_t row, int64_t c, const Kernels& kernels) {
  const Destination& out = product.out;
  if (product.product == Product::Shorts) {
    const auto sum = static_cast<int32_t>(sum_of_products<int16_t, int16_t>(product, row, c));
    return static_cast<float>(sum) * out.multipliers[c];
  }
  const TokenTerms& terms = *out.tokens;
  float x = out.epilogue->interval.clamp(
      terms.scale_of(row).result(sum_of_products<uint8_t, int8_t>(product, row, c),
                                 terms.weight_sums[c], out.multipliers[c], terms.bias[c]));
  if (terms.function) kernels.map(*terms.function, &x, 1, &x);
  return terms.residual ? x + terms.residual[row * out.stride + c] : x;
}

}  // namespace

void multiply_rows(const RowProduct& product, const Kernels& kernels) {
  const Destination& out = product.out;
  if (!kernels.gemm) {
    for (int64_t row = 0; row < product.count; ++row) {
      for (int64_t c = 0; c < out.channels; ++c)
        as<float>(out.data)[row * out.stride + c] = by_definition(product, row, c, kernels);
    }
    return;
  }
  const auto first = static_cast<int32_t>(product.used.begin);
  const Segment segment{4 * first, first, static_cast<int32_t>(product.used.size())};
  const Region region{0, 0, 1, product.count, {&segment, 1}, segment.words};
  kernels.gemm({.product = product.product,
                .input = product.rows,
                .regions = {&region, 1},
                .column_step = product.row_bytes,
                .words = product.words,
                .weights = product.weights,
                .out = out,
                .panel = product.panel});
}

}  // namespace qatc::runtime
