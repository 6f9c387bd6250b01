// The whole blocks of a linear layer on tokens of 7 bits; see paired_bytes.h.
#pragma once

#include "runtime/kernels/paired_bytes.h"
#include "runtime/kernels/simd/paired_tokens.h"
#include "runtime/kernels/simd/reserved_registers.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

using paired_bytes::Chunks;
using paired_bytes::kGroupWords;

/// It wraps within each byte.
HWY_INLINE I32 add_bytes(I32 a, I32 b) {
  return hn::BitCast(kI32, hn::Add(hn::BitCast(kU8, a), hn::BitCast(kU8, b)));
}

/// Writes one chunk of a token with its offsets, and adds its correction to the lanes of `sum`. It
/// reads one word more, which after the last chunk is the token's scale.
HWY_INLINE I32 add_offsets(const int32_t* in, int64_t words, int32_t* out, I32 sum) {
  static constexpr auto kOffsets = [] {
    constexpr int32_t kInGroup[] = {paired_bytes::kOffset, -paired_bytes::kOffset, 0};
    std::array<int32_t, Chunks::kRoomInWords> offsets{};
    for (size_t i = 0; i < offsets.size(); ++i)
      offsets[i] = static_cast<int32_t>(0x01010101U * (kInGroup[i % kGroupWords] & UINT8_MAX));
    return offsets;
  }();
  const int64_t grouped = words / kGroupWords * kGroupWords;
  const auto add_vector = [&](int64_t word, int64_t left, int64_t left_in_groups) HWY_ATTR {
    const I32 offsets = load_some(kI32, &kOffsets[word], left_in_groups);
    const I32 x = add_bytes(load_some(kI32, in + word, left), offsets);
    hn::Store(x, kI32, out + word);
    const I32 next = add_bytes(load_some(kI32, in + word + 1, left), hn::Set(kI32, kOffsets[1]));
    sum = AnyBytes::step(sum, hn::IfThenElseZero(hn::Gt(offsets, hn::Zero(kI32)), x), next);
  };
  int64_t word = 0;
  for (; word + kLanes <= grouped; word += kLanes) add_vector(word, kLanes, kLanes);
  for (; word < words; word += kLanes) add_vector(word, words - word, grouped - word);
  return sum;
}

/// Fills the terms and the words of `scratch`.
HWY_FLATTEN HWY_NOINLINE inline void copy_tokens(const GemmArgs& args,
                                                 const paired_bytes::Scratch& scratch) {
  const int64_t count = args.regions[0].columns;
  const Chunks chunks(args.words);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    const int64_t first = chunks.first_word(chunk);
    const int64_t words = chunks.words(chunk);
    for (int64_t token = 0; token < count; ++token) {
      const int32_t* const in = as<int32_t>(args.input + token * args.column_step);
      int32_t* const out = scratch.words + (chunk * count + token) * Chunks::kRoomInWords;
      int32_t* const kept = scratch.sums + token * kLanes;
      const I32 sum =
          add_offsets(in + first, words, out, chunk ? load_words(kept) : hn::Zero(kI32));
      if (chunk + 1 < chunks.count()) {
        hn::Store(sum, kI32, kept);
      } else {
        scratch.terms[token] = {args.out.tokens->scale_of(token), hn::ReduceSum(kI32, sum)};
      }
    }
  }
}

/// Sweeps the tokens past one chunk of one block of channels.
class PairedPanel {
 public:
  /// With two words of a token, their weights and two sums of those, a tile takes all 32 registers.
  /// A narrower one has more loads for each product, which halves the gain on a shared core.
  static constexpr int kRows = 5;
  static_assert(paired_bytes::kLeastTokens >= kRows * (kRows - 1), "No tile is two rows short.");
  static_assert(paired_bytes::kLeastTokens / kRows >= kGroupWords * kBlockVectors,
                "With a prefetch for each group, the tiles fetch all of the next chunk.");

  /// It leaves the residual to `finish`, if there is one.
  HWY_INLINE PairedPanel(const GemmArgs& args, const paired_bytes::Scratch& scratch,
                         int64_t channel, int64_t chunk, FinishTokens* finish)
      : destination_(args.out),
        channel_(channel),
        count_(args.regions[0].columns),
        words_(Chunks(args.words).words(chunk)),
        is_first_(chunk == 0),
        is_last_(chunk + 1 == Chunks(args.words).count()),
        finish_(is_last_ ? finish : nullptr),
        terms_(scratch.terms),
        tokens_(scratch.words + chunk * count_ * Chunks::kRoomInWords),
        kept_(scratch.sums),
        weights_(as<int32_t>(args.weights) + channel * args.words +
                 Chunks(args.words).first_word(chunk) * kBlock),
        weight_sums_(args.out.tokens->weight_sums + channel),
        weight_corrections_(args.out.tokens->weight_corrections + channel),
        weight_scales_(args.out.multipliers + channel),
        bias_(args.out.tokens->bias + channel),
        residual_(args.out.tokens->residual && !finish ? args.out.tokens->residual + channel
                                                       : nullptr),
        out_{as<float>(args.out.data) + channel, args.out.stride},
        prefetcher_(weights_ + words_ * kBlock, 4 * words_ * kBlock,
                    ceil_div(count_, kRows) * (words_ / kGroupWords)) {}

  HWY_INLINE void sweep() {
    const int64_t in_full_tiles = kRows * (count_ - ceil_div(count_, kRows) * (kRows - 1));
    for (int64_t done = 0, activated = 0; done < count_;) {
      const bool is_full = done < in_full_tiles;
      is_full ? run<kRows>(done) : run<kRows - 1>(done);
      done += is_full ? kRows : kRows - 1;
      if (!finish_) continue;
      const int64_t ready = done == count_ ? done : done / 2 * 2;  // GELU takes two at a time.
      finish_(destination_, activated, ready - activated, channel_, kBlock);
      activated = ready;
    }
  }

 private:
  using Sums = ReservedRegisters<kRows * kBlockVectors>;

  template <int Count>
  HWY_FLATTEN HWY_NOINLINE void run(int64_t first) {
    Sums sums;
    int32_t* const kept = kept_ + first * kBlock;
    if (is_first_) {
      start<Count>(terms_ + first, sums);
    } else {
      for_each_constant<Count * kBlockVectors>([&](auto i)
                                                   HWY_ATTR { sums.load<i>(kept + i * kLanes); });
    }
    multiply<Count>(tokens_ + first * Chunks::kRoomInWords, sums);
    if (is_last_)
      return residual_ ? write<Count, true>(first, sums) : write<Count, false>(first, sums);
    for_each_constant<Count * kBlockVectors>([&](auto i)
                                                 HWY_ATTR { sums.store<i>(kept + i * kLanes); });
  }

  template <int Vectors = kBlockVectors, class T>
  static HWY_INLINE auto load_vectors(const T* from) {
    constexpr hn::ScalableTag<T> kTag;
    std::array<hn::Vec<decltype(kTag)>, Vectors> vectors;
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) vectors[v] = in_turn(hn::LoadU(kTag, from + v * kLanes));
    return vectors;
  }

  /// The sums start without both corrections and the zero point's term.
  template <int Count>
  HWY_INLINE void start(const paired_bytes::Scratch::Terms* terms, Sums& sums) const {
    const auto weight_sums = load_vectors(weight_sums_);
    auto starts = load_vectors(weight_corrections_);
    QATC_UNROLL
    for (I32& each : starts) each = finished(hn::Neg(each));
    for_each_constant<Count>([&](auto r) HWY_ATTR {
      const I32 zero_point = broadcast_word(&terms[r].scale.zero_point);
      const I32 correction = broadcast_word(&terms[r].correction);
      for_each_constant<kBlockVectors>([&](auto v) HWY_ATTR {
        sums.set_difference<r * kBlockVectors + v>(hn::Sub(starts[v], correction),
                                                   hn::Mul(zero_point, weight_sums[v]));
      });
    });
  }

  template <int Count>
  static HWY_INLINE void add_pair(const int32_t* tokens, const int32_t* weights, Sums& sums) {
    const auto w = load_vectors<2 * kBlockVectors>(weights);
    for_each_constant<Count>([&](auto r) HWY_ATTR {
      const I32 x0 = finished(broadcast_word(tokens + r * Chunks::kRoomInWords));
      const I32 x1 = finished(broadcast_word(tokens + r * Chunks::kRoomInWords + 1));
      for_each_constant<kBlockVectors>([&](auto v) HWY_ATTR {
        sums.step<r * kBlockVectors + v>(finished(add_bytes(x0, w[kBlockVectors + v])),
                                         finished(add_bytes(x1, w[v])));
      });
    });
  }

  template <int Count>
  static HWY_INLINE void add_word(const int32_t* tokens, const int32_t* weights, Sums& sums) {
    const auto w = load_vectors(weights);
    for_each_constant<Count>([&](auto r) HWY_ATTR {
      const I32 x = finished(broadcast_word(tokens + r * Chunks::kRoomInWords));
      for_each_constant<kBlockVectors>([&](auto v)
                                           HWY_ATTR { sums.step<r * kBlockVectors + v>(x, w[v]); });
    });
  }

  template <int Count>
  HWY_INLINE void multiply(const int32_t* tokens, Sums& sums) {
    const int32_t* weights = weights_;
    const int32_t* const end = tokens + words_;
    const int32_t* const end_of_groups = end - words_ % kGroupWords;
    Prefetcher ahead = prefetcher_;
    do {
      add_pair<Count>(tokens, weights, sums);
      add_word<Count>(tokens + 2, weights + 2 * kBlock, sums);
      weights += kGroupWords * kBlock;
      ahead.step();
    } while ((tokens = opaque(tokens + kGroupWords)) != end_of_groups);
    prefetcher_ = ahead;
    for (; tokens != end; ++tokens, weights += kBlock) add_word<Count>(tokens, weights, sums);
  }

  /// The rest of equation (16).
  template <int Count, bool AddsResidual>
  HWY_INLINE void write(int64_t first, const Sums& sums) const {
    const PairedPanel own = *this;  // No store can be thought to change this copy.
    const auto weight_scales = load_vectors(weight_scales_);
    const auto bias = load_vectors(bias_);
    int64_t row = first * out_.stride;
    for_each_constant<Count>([&](auto r) HWY_ATTR {
      const F32 scale = hn::BitCast(kF32, broadcast_word(&own.terms_[first + r].scale.scale));
      for_each_constant<kBlockVectors>([&](auto v) HWY_ATTR {
        const int64_t at = row + v * kLanes;
        F32 x = hn::Mul(sums.as_floats<r * kBlockVectors + v>(), weight_scales[v]);
        x = hn::Add(hn::Mul(x, scale), bias[v]);
        if constexpr (AddsResidual) x = hn::Add(x, hn::LoadU(kF32, own.residual_ + at));
        hn::StoreU(x, kF32, own.out_.first + at);
      });
      row = opaque(row + own.out_.stride);
    });
  }

  const Destination& destination_;
  int64_t channel_, count_, words_;
  bool is_first_, is_last_;  ///< Of the block's chunks.
  FinishTokens* finish_;
  const paired_bytes::Scratch::Terms* terms_;
  const int32_t* tokens_;
  int32_t* kept_;
  const int32_t *weights_, *weight_sums_, *weight_corrections_;
  const float *weight_scales_, *bias_, *residual_;
  Rows<float> out_;
  Prefetcher prefetcher_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
