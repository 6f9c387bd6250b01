// The whole blocks of a linear layer on tokens. The sums start at the zero point's term, and become
// floats in their registers.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/token_epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Sweeps the tokens past one block of channels.
struct TokenPanel {
  static constexpr int kRows = most_rows(kBlockVectors);

  const GemmArgs& args;
  int64_t channel;
  Prefetcher prefetcher;

  template <int Count>
  HWY_NOINLINE void run(int64_t first) {
    I32 sums[Count][kBlockVectors];
    prefetch_results(first, Count);
    multiply(first, sums);
    if (has_activation(args.out)) {
      write<false>(first, sums);
      return finish_tokens(args.out, first, Count, channel, kBlock);
    }
    args.out.tokens->residual ? write<true>(first, sums) : write<false>(first, sums);
  }

  /// Floats take four times the room of tokens, so these lines have often left the cache.
  HWY_INLINE void prefetch_results(int64_t first, int64_t count) const {
    for (int64_t token = first; token < first + count; ++token) {
      QATC_UNROLL
      for (int64_t c = 0; c < kBlock; c += kCacheLine / 4) {
        const int64_t at = token * args.out.stride + channel + c;
        __builtin_prefetch(as<float>(args.out.data) + at, 1, 2);
        if (const float* residual = args.out.tokens->residual)
          __builtin_prefetch(residual + at, 0, 2);
      }
    }
  }

  template <int Count>
  HWY_INLINE void multiply(int64_t first, I32 (&sums)[Count][kBlockVectors]) {
    const TokenTerms& terms = *args.out.tokens;
    const std::byte* inputs[Count];
    QATC_UNROLL
    for (int r = 0; r < Count; ++r) {
      inputs[r] = args.input + (first + r) * args.column_step;
      const I32 offset = hn::Set(kI32, kInputOffset - terms.scale_of(first + r).zero_point);
      QATC_UNROLL
      for (int v = 0; v < kBlockVectors; ++v)
        sums[r][v] = hn::Mul(offset, load_words(terms.weight_sums + channel + v * kLanes));
    }
    const std::byte* weights = args.weights + channel * args.words * 4;
    const int64_t end = 4 * args.words;
    Prefetcher ahead = prefetcher;
    int64_t offset = 0;
    do {
      accumulate<PairSafeBytes>(sums, inputs, offset, weights);
      weights += kBlockVectors * kBytes;
      ahead.step();
    } while ((offset += 4) != end);
    prefetcher = ahead;
    QATC_UNROLL
    for (auto& row : sums) {
      QATC_UNROLL
      for (I32& sum : row) sum = finished(sum);
    }
  }

  template <bool AddsResidual, int Count>
  HWY_INLINE void write(int64_t first, const I32 (&sums)[Count][kBlockVectors]) const {
    const TokenTerms terms = *args.out.tokens;
    const float* const weight_scales = args.out.multipliers;
    const int64_t stride = args.out.stride;
    float* const out = as<float>(args.out.data);
    QATC_UNROLL
    for (int r = 0; r < Count; ++r) {
      const F32 scale = hn::Set(kF32, terms.scale_of(first + r).scale);
      QATC_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        const int64_t c = channel + v * kLanes;
        const int64_t at = (first + r) * stride + c;
        const F32 x = token_result(sums[r][v], weight_scales + c, scale, terms.bias + c);
        hn::StoreU(AddsResidual ? hn::Add(x, hn::LoadU(kF32, terms.residual + at)) : x, kF32,
                   out + at);
      }
    }
  }
};

/// The first `channels`, which are whole blocks, of one region of one row.
inline void token_gemm(const GemmArgs& args, int64_t channels) {
  const int64_t tokens = args.regions[0].columns;
  const int64_t bytes = args.words * kBlock * 4;
  const int64_t steps = ceil_div(tokens, TokenPanel::kRows) * args.words;
  for (int64_t channel = 0; channel < channels; channel += kBlock) {
    const std::byte* next = args.weights + (channel + kBlock) * args.words * 4;
    TokenPanel panel{args, channel, {next, bytes, steps}};
    for_each_run<TokenPanel::kRows>(tokens, panel);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
