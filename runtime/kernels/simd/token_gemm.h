// The whole blocks of a linear layer on tokens. The sums start at the zero point's term, and become
// floats in their registers.
#pragma once

#include "runtime/kernels/simd/bundled_products.h"
#include "runtime/kernels/simd/matrix_steps.h"
#include "runtime/kernels/simd/paired_tokens.h"
#include "runtime/kernels/simd/token_epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Sweeps the tokens past one block of channels. The weights push all else out of the first-level
/// cache, so it has its own copy of each address: following pointers would miss once for each.
///
/// `Pipelined` is for CPUs with spare adders, which the multiplications leave idle. A tile's
/// activation then waits for the next tile, and goes between its words, a vector at a time.
template <class Mac, int Prefetches, bool Pipelined = false>
class TokenPanel {
 public:
  static constexpr int kRows = std::min(most_rows(kBlockVectors), Mac::kMostRows);

  /// The first `channels`, which are whole blocks.
  static void compute(const GemmArgs& args, int64_t channels) {
    const int64_t tokens = args.regions[0].columns;
    for (int64_t channel = 0; channel < channels; channel += kBlock) {
      TokenPanel panel(args, channel, tokens);
      for_each_run<kRows>(tokens, panel);
      if (panel.deferred_)
        finish_tokens(args.out, panel.activated_, tokens - panel.activated_, channel, kBlock);
    }
  }

  template <int Count>
  HWY_NOINLINE void run(int64_t first) {
    I32 sums[Count][kBlockVectors];
    multiply(first, sums);
    if (residual_ && !has_activation_) return write<true>(first, sums);
    write<false>(first, sums);
    if (has_activation_ && !deferred_) finish_tokens(destination_, first, Count, channel_, kBlock);
  }

 private:
  HWY_INLINE TokenPanel(const GemmArgs& args, int64_t channel, int64_t count)
      : destination_(args.out),
        channel_(channel),
        words_(args.words),
        has_activation_(has_activation(args.out)),
        deferred_(Pipelined ? lone_activation(args.out) : std::nullopt),
        tokens_{args.input, args.column_step},
        weights_(args.weights + channel * words_ * 4),
        bundles_(args.bundles[channel / kBlock]),
        weight_sums_(args.out.tokens->weight_sums + channel),
        weight_scales_(args.out.multipliers + channel),
        bias_(args.out.tokens->bias + channel),
        residual_(args.out.tokens->residual ? args.out.tokens->residual + channel : nullptr),
        out_{as<float>(args.out.data) + channel, args.out.stride},
        prefetcher_(weights_ + words_ * kBlock * 4, words_ * kBlock * 4,
                    ceil_div(count, kRows) * words_ * Prefetches) {}

  HWY_INLINE TokenScale scale_of(int64_t token) const {
    return TokenScale::at(tokens_[token] + 4 * words_);
  }

  template <int Count>
  HWY_INLINE void multiply(int64_t first, I32 (&sums)[Count][kBlockVectors]) {
    const std::byte* inputs[Count];
    QATC_UNROLL
    for (int r = 0; r < Count; ++r) {
      inputs[r] = tokens_[first + r];
      const I32 offset = hn::Set(kI32, kInputOffset - scale_of(first + r).zero_point);
      QATC_UNROLL
      for (int v = 0; v < kBlockVectors; ++v)
        sums[r][v] = hn::Mul(offset, load_words(weight_sums_ + v * kLanes));
    }
    Prefetcher ahead = prefetcher_;
    if constexpr (std::is_same_v<Mac, BundledBytes>) {
      QATC_UNROLL
      for (int r = 0; r < Count; ++r) prefetch_row(first + r);
      accumulate_span</*MayHaveLongBundles=*/true>(sums, inputs, bundles_, words_, weights_, ahead);
    } else if constexpr (Pipelined) {
      accumulate_and_activate(first, inputs, sums, ahead);
    } else {
      accumulate_in_order(first, inputs, sums, ahead);
    }
    prefetcher_ = ahead;
    QATC_UNROLL
    for (auto& row : sums) {
      QATC_UNROLL
      for (I32& sum : row) sum = finished(sum);
    }
  }

  /// Floats take four times the room of tokens, so the results' lines have often left the cache.
  HWY_INLINE void prefetch_row(int64_t token) const {
    const float* out = out_[token];
    const float* residual = residual_ ? residual_ + token * out_.stride : out;
    QATC_UNROLL
    for (int64_t c = 0; c < kBlock; c += kCacheLine / 4) {
      __builtin_prefetch(out + c, 1);
      __builtin_prefetch(residual + c);
    }
  }

  /// Asking for every row of results at once would hold up the weights, so the words are cut into
  /// shares, and a row is fetched with each.
  template <int Count>
  HWY_INLINE void accumulate_in_order(int64_t token, const std::byte* const (&inputs)[Count],
                                      I32 (&sums)[Count][kBlockVectors], Prefetcher& ahead) const {
    const std::byte* weights = weights_;
    const int64_t end = 4 * words_;
    const int64_t share = 4 * ceil_div(words_, Count);
    int64_t offset = 0;
    do {
      prefetch_row(token++);
      const int64_t stop = std::min(offset + share, end);
      accumulate_as_matrices<Mac>(sums, inputs, offset, stop, weights, ahead);
      // A lone token has so little work for each word that the loop's own would show.
      for (constexpr int kWords = 4; Count == 1 && offset + 4 * kWords < stop;) {
        QATC_UNROLL
        for (int i = 0; i < kWords; ++i, offset += 4, weights += kBlockVectors * kBytes)
          accumulate<Mac>(sums, inputs, offset, weights);
        ahead.step<kWords>();
      }
      do {
        accumulate<Mac>(sums, inputs, offset, weights);
        weights += kBlockVectors * kBytes;
        ahead.step<Prefetches>();
      } while ((offset += 4) != stop);
    } while (offset != end);
  }

  /// Here each vector of the tile has a share. With a whole row between two shares, the steps that
  /// wait for each other would fill the CPU's queues, and nothing would be gained.
  template <int Count>
  HWY_INLINE void accumulate_and_activate(int64_t first, const std::byte* const (&inputs)[Count],
                                          I32 (&sums)[Count][kBlockVectors], Prefetcher& ahead) {
    constexpr int kShares = Count * kBlockVectors;
    const float* const out = out_[first];
    const float* const residual = residual_ ? residual_ + first * out_.stride : out;
    // No tile is taller than the one before it.
    float* const waiting = deferred_ && first > 0 ? out_[activated_] : nullptr;
    if (waiting) activated_ += Count;
    const std::byte* weights = weights_;
    int64_t offset = 0;
    const auto add_words_until = [&](int64_t stop) HWY_ATTR {
      do {
        accumulate<Mac>(sums, inputs, offset, weights);
        weights += kBlockVectors * kBytes;
        ahead.step<Prefetches>();
      } while ((offset = opaque(offset + 4)) != stop);
    };
    const int64_t end = 4 * words_;
    const int64_t share = 4 * (words_ / kShares);
    const int64_t gap = out_.stride - kBlock;
    QATC_KEEP_LOOP
    for (int64_t i = 1, at = 0; i <= kShares; ++i) {
      __builtin_prefetch(out + at, 1);
      __builtin_prefetch(residual + at);
      if (waiting) activate_vector(*deferred_, waiting + at);
      add_words_until(i < kShares ? offset + share : end);
      at += kLanes + (i % kBlockVectors == 0 ? gap : 0);
    }
  }

  template <bool AddsResidual, int Count>
  HWY_INLINE void write(int64_t first, const I32 (&sums)[Count][kBlockVectors]) const {
    const TokenPanel own = *this;  // No store can be thought to change this copy.
    QATC_UNROLL
    for (int r = 0; r < Count; ++r) {
      const F32 scale = hn::Set(kF32, own.scale_of(first + r).scale);
      // Left alone, GCC works out an address for each vector, and keeps them on the stack.
      const int64_t row = opaque((first + r) * own.out_.stride);
      QATC_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        const int64_t c = v * kLanes;
        F32 x = token_result(sums[r][v], own.weight_scales_ + c, scale, own.bias_ + c);
        if constexpr (AddsResidual) x = hn::Add(x, hn::LoadU(kF32, own.residual_ + row + c));
        hn::StoreU(x, kF32, own.out_.first + row + c);
      }
    }
  }

  const Destination& destination_;
  int64_t channel_, words_;
  bool has_activation_;
  std::optional<Unary> deferred_;
  int64_t activated_ = 0;  ///< The tokens that have had the deferred function.
  Rows<const std::byte> tokens_;
  const std::byte* weights_;
  const uint16_t* bundles_;
  const int32_t* weight_sums_;
  const float *weight_scales_, *bias_, *residual_;
  Rows<float> out_;
  Prefetcher prefetcher_;
};

/// The first `channels`, which are whole blocks, of one region of one row.
template <class Mac>
void token_gemm(const GemmArgs& args, int64_t channels) {
  constexpr int kRows = TokenPanel<Mac, 1>::kRows;
  if constexpr (kHasWideDotProduct) {
    if (args.out.tokens->weight_corrections)
      return paired_token_gemm(args, channels, has_activation(args.out) ? finish_tokens : nullptr);
  }
  // Few tokens need more prefetches for each word. Many would only be slowed by them.
  if (ceil_div(args.regions[0].columns, kRows) * kCacheLine < kBlock * 4)
    return TokenPanel<Mac, prefetches_per_word(kBlockVectors)>::compute(args, channels);
  if constexpr (kHasWideDotProduct) {
    if (args.may_pipeline && args.words >= kRows * kBlockVectors)
      return TokenPanel<Mac, 1, true>::compute(args, channels);
  }
  TokenPanel<Mac, 1>::compute(args, channels);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
