// Attention for one head. A tile of queries finds its scores and their maxima in one sweep over the
// keys, and then weighs and mixes the values in another.
#pragma once

#include "runtime/kernels/simd/attention_operands.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// AttentionWeight::of, for a pair of vectors of scores of each of `Count` queries. The weights are
/// in the order of `key_of_word`.
template <int Count>
HWY_INLINE void weights_of(const float* scores, const float* most, I16 (&weights)[Count]) {
  constexpr hn::ScalableTag<uint16_t> kU16;
  constexpr auto kPolynomial = AttentionWeight::kPolynomial;
  constexpr int kFractionBits = AttentionWeight::kFractionBits;
  F32 below[2 * Count];
  set_in_turn(below, [&](int i) HWY_ATTR {
    return hn::Sub(hn::Load(kF32, scores + i * kLanes), hn::Set(kF32, most[i / 2]));
  });
  set_in_turn(below, [&](int i) HWY_ATTR {
    return hn::Mul(below[i], hn::Set(kF32, AttentionWeight::kStepsPerUnit));
  });
  // Below 0, a difference of any size rounds to a number that saturates.
  I32 rounded[2 * Count];
  set_in_turn(rounded, [&](int i) HWY_ATTR { return round_to_int(below[i]); });
  hn::Vec<decltype(kU16)> steps[Count], fraction[Count], power[Count];
  set_in_turn(steps, [&](int i) HWY_ATTR {
    const I16 both = hn::ReorderDemote2To(kI16, rounded[2 * i], rounded[2 * i + 1]);
    return hn::BitCast(kU16, hn::SaturatedSub(hn::Zero(kI16), both));
  });
  set_in_turn(fraction,
              [&](int i) HWY_ATTR { return hn::ShiftLeft<16 - kFractionBits>(steps[i]); });
  QATC_UNROLL
  for (int term = kPolynomial.size() - 1; term > 0; --term) {
    set_in_turn(power, [&](int i) HWY_ATTR {
      const bool is_first = term == kPolynomial.size() - 1;
      return hn::MulHigh(is_first ? hn::Set(kU16, kPolynomial[term]) : power[i], fraction[i]);
    });
    set_in_turn(power, [&](int i) HWY_ATTR {
      return hn::Sub(hn::Set(kU16, kPolynomial[term - 1]), power[i]);
    });
  }
  set_in_turn(weights, [&](int i) HWY_ATTR {
    const auto twice = hn::Shr(power[i], hn::ShiftRight<kFractionBits>(steps[i]));
    return hn::BitCast(kI16, hn::AverageRound(twice, hn::Zero(kU16)));
  });
}

/// Lane `i` of the result joins all lanes of `rows[i]`, which are used up.
template <int Halves = 2, class D, int Count, class Join>
HWY_INLINE hn::Vec<D> join_lanes(D d, hn::Vec<D> (&rows)[Count], const Join& join) {
  constexpr int kLeft = std::max(Count / Halves, 1);
  QATC_UNROLL
  for (int i = 0; i < kLeft; ++i) {
    const auto low = rows[2 * i];
    const auto high = rows[2 * i + 1];
    rows[i] = join(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
  }
  if constexpr (Halves < kLanes) return join_lanes<2 * Halves>(d, rows, join);
  return rows[0];
}

/// `Paired` says that it mixes the values as PairedShorts.
template <bool Paired>
class QueryTile {
 public:
  /// With two vectors of sums each, they fill half the registers.
  static constexpr int kQueries = std::max<int>(kLanes / 2, 4);
  static_assert(kQueries <= AttentionScratch::kMostQueries);
  static_assert(AttentionWeight::kLargest + 127 <= INT16_MAX, "A pair adds a weight and a value.");

  /// Its queries start at `lane` of those that are packed.
  HWY_INLINE QueryTile(const AttentionArgs& args, const AttentionScratch& scratch,
                       const QueryScales& packed, int64_t first, int64_t lane)
      : a_(args), scratch_(scratch), packed_(packed), first_(first), lane_(lane) {}

  HWY_INLINE void run() {
    constexpr int64_t kInSum = AttentionWeight::kKeysInSum;
    const int64_t keys = round_up(a_.keys_seen_by(query(kQueries - 1)), kPair);
    prefetch_tile(a_.query, first_ + kLanes, a_.depth);  // These are packed next.
    const F32 most = a_.bias.first ? find_scores<true>(keys) : find_scores<false>(keys);
    // A query that sees nothing gets weights of 0.
    const auto sees_nothing = hn::Eq(most, hn::Set(kF32, -kInfinity));
    hn::Store(hn::IfThenZeroElse(sees_nothing, most), kF32, by_query_);
    prefetch_tile(a_.result, first_, a_.value_depth);
    F32 total = hn::Zero(kF32);
    for (int64_t first = 0; first < keys; first += kInSum) {
      const int64_t count = std::min(kInSum, keys - first);
      total = hn::Add(total, hn::ConvertTo(kF32, find_weights(first, count)));
      for (int64_t channel = 0; channel < a_.value_depth; channel += kPair)
        mix_values(first, count, channel);
    }
    const F32 inverse = hn::Add(inverse_of(total), hn::Mul(most, hn::Zero(kF32)));
    hn::Store(hn::IfThenZeroElse(sees_nothing, inverse), kF32, by_query_);
    write_results();
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr int kTogether = kHas32Registers ? 4 : 2;  ///< Queries in `weights_of`.
  using Sums = I32[kQueries][2];

  /// The last query stands in for those past the end.
  HWY_INLINE int64_t query(int row) const { return std::min(first_ + row, a_.end_query - 1); }

  template <class Float>
  HWY_INLINE void prefetch_tile(Rows<Float> rows, int64_t first, int64_t depth) const {
    prefetch_rows(rows, first, std::min(first + kQueries, a_.end_query), depth);
  }

  /// Equation (17), stored as [pair of vectors][query][key]. Returns each query's largest score, or
  /// infinity if one is NaN.
  template <bool HasBias>
  HWY_FLATTEN HWY_NOINLINE F32 find_scores(int64_t keys) const {
    F32 highest[kQueries];
    const float* bias[kQueries];
    QATC_UNROLL
    for (int r = 0; r < kQueries; ++r) {
      highest[r] = hn::Set(kF32, -kInfinity);
      bias[r] = a_.bias[query(r)];
    }
    const int64_t seen_by_all = HasBias && a_.bias_is_one_column ? 0 : a_.keys_seen_by(first_);
    int64_t key = 0;
    for (; key + kPair <= seen_by_all; key += kPair) {
      score_pair(key, highest, [&](F32 score, int r, int64_t at) HWY_ATTR {
        return HasBias ? hn::Add(score, hn::LoadU(kF32, bias[r] + at)) : score;
      });
    }
    for (; key < keys; key += kPair) {
      score_pair(key, highest, [&](F32 score, int r, int64_t at) HWY_ATTR {
        if constexpr (HasBias) {
          score =
              hn::Add(score, a_.bias_is_one_column ? hn::Set(kF32, *bias[r])
                                                   : load_some(kF32, bias[r] + at, a_.keys - at));
        }
        const auto seen = hn::Set(kI32, static_cast<int32_t>(a_.keys_seen_by(first_ + r) - at));
        return hn::IfThenElse(hn::RebindMask(kF32, hn::Lt(hn::Iota(kI32, 0), seen)), score,
                              hn::Set(kF32, -kInfinity));
      });
    }
    return join_lanes(kF32, highest, [](F32 a, F32 b) HWY_ATTR { return hn::Max(a, b); });
  }

  template <class Finish>
  HWY_INLINE void score_pair(int64_t key, F32 (&highest)[kQueries], const Finish& finish) const {
    const int64_t words = ceil_div(a_.depth, 4);
    const float* const query_scales = packed_.scales + lane_;
    Sums sums;
    QATC_UNROLL
    for (int r = 0; r < kQueries; ++r) {
      QATC_UNROLL
      for (int v = 0; v < 2; ++v)
        sums[r][v] = hn::Mul(hn::Set(kI32, packed_.offsets[lane_ + r]),
                             load_words(scratch_.key_sums + key + v * kLanes));
    }
    const int32_t* queries = scratch_.queries + lane_;
    const int32_t* keys = scratch_.keys + key * words;
    for (const int32_t* const end = keys + words * kPair; keys != end;
         keys += kPair, queries += kLanes)
      multiply<PairSafeBytes, 1>(sums, queries, keys);

    float* const out = scratch_.scores + key * kQueries;
    const F32 key_scales[2] = {hn::Load(kF32, scratch_.key_scales + key),
                               hn::Load(kF32, scratch_.key_scales + key + kLanes)};
    QATC_UNROLL
    for (int r = 0; r < kQueries; ++r) {
      const F32 query_scale = hn::Set(kF32, query_scales[r]);
      F32 scores[2];
      QATC_UNROLL
      for (int v = 0; v < 2; ++v) {
        const F32 x = hn::Mul(hn::ConvertTo(kF32, finished(sums[r][v])), key_scales[v]);
        scores[v] = finish(hn::Mul(x, query_scale), r, key + v * kLanes);
      }
      hn::Store(scores[0], kF32, out + r * kPair);
      hn::Store(scores[1], kF32, out + r * kPair + kLanes);
      highest[r] = hn::IfThenElse(hn::IsEitherNaN(scores[0], scores[1]), hn::Set(kF32, kInfinity),
                                  hn::Max(highest[r], hn::Max(scores[0], scores[1])));
    }
  }

  /// Adds one word of each query, which are `Stride` words apart, times a pair of vectors.
  template <class Mac, int64_t Stride>
  static HWY_INLINE void multiply(Sums& sums, const int32_t* left, const int32_t* right) {
    const I32 pair[2] = {load_words(right), load_words(right + kLanes)};
    QATC_UNROLL
    for (int r = 0; r < kQueries; ++r) {
      const I32 word = broadcast_word(left + r * Stride);
      QATC_UNROLL
      for (int v = 0; v < 2; ++v) sums[r][v] = Mac::step(sums[r][v], word, pair[v]);
    }
  }

  /// Equation (19) for some keys, laid out as the scores are. Returns each query's sum, and keeps
  /// its correction.
  HWY_FLATTEN HWY_NOINLINE I32 find_weights(int64_t first, int64_t count) {
    const I32 ones = hn::BitCast(kI32, hn::Set(kI16, 1));
    const float* scores = scratch_.scores + first * kQueries;
    int16_t* out = scratch_.weights;
    I32 sums[kQueries];
    QATC_UNROLL
    for (I32& sum : sums) sum = hn::Zero(kI32);
    InputCorrections<kQueries> corrections;
    for (int64_t key = 0; key < count; key += kPair) {
      QATC_UNROLL
      for (int row = 0; row < kQueries; row += kTogether, scores += kTogether * kPair) {
        I16 weights[kTogether];
        weights_of(scores, by_query_ + row, weights);
        QATC_UNROLL
        for (int i = 0; i < kTogether; ++i, out += kPair) {
          hn::Store(weights[i], kI16, out);
          sums[row + i] = Shorts::step(sums[row + i], hn::BitCast(kI32, weights[i]), ones);
          if (Paired && i % 2 == 1) corrections.add((row + i) / 2, weights[i - 1], weights[i]);
        }
      }
    }
    if constexpr (Paired) corrections.store(weight_corrections_);
    return join_lanes(kI32, sums, [](I32 a, I32 b) HWY_ATTR { return hn::Add(a, b); });
  }

  /// Adds the share of those keys to a pair of vectors of each query's result.
  HWY_NOINLINE void mix_values(int64_t first, int64_t count, int64_t channel) const {
    Sums sums;
    QATC_UNROLL
    for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(kI32);
    if constexpr (Paired) subtract_corrections(sums, first + count, channel);
    const auto* weights = reinterpret_cast<const int32_t*>(scratch_.weights);
    const int32_t* values =
        scratch_.values + (channel * round_up(a_.keys, kPair) + first * kPair) / 2;
    for (int64_t key = 0; key < count; key += kPair, weights += kQueries * kLanes) {
      if constexpr (Paired) {
        QATC_KEEP_LOOP
        for (int word = 0; word < kLanes; word += 8, values += 8 * kPair) {
          const std::byte* rows[kQueries];
          QATC_UNROLL
          for (int r = 0; r < kQueries; ++r)
            rows[r] = reinterpret_cast<const std::byte*>(weights + r * kLanes + word);
          accumulate_paired<8>(sums, rows, reinterpret_cast<const std::byte*>(values));
        }
      } else {
        _Pragma("GCC unroll 4") for (int word = 0; word < kLanes; ++word, values += kPair)
            multiply<Shorts, kLanes>(sums, weights + word, values);
      }
    }
    float* out = scratch_.mixed + channel * kQueries;
    QATC_UNROLL
    for (int i = 0; i < 2 * kQueries; ++i, out += kLanes) {
      const F32 share = hn::ConvertTo(kF32, finished(sums[i / 2][i % 2]));
      hn::Store(first == 0 ? share : hn::Add(hn::Load(kF32, out), share), kF32, out);
    }
  }

  HWY_INLINE void subtract_corrections(Sums& sums, int64_t end_key, int64_t channel) const {
    const int32_t* of_values = value_corrections(a_, scratch_, channel, end_key);
    QATC_UNROLL
    for (int r = 0; r < kQueries; ++r) {
      QATC_UNROLL
      for (int v = 0; v < 2; ++v) {
        sums[r][v] = hn::Sub(hn::Sub(sums[r][v], load_words(of_values + v * kLanes)),
                             broadcast_word(&weight_corrections_[r]));
      }
    }
  }

  /// Equation (20).
  HWY_INLINE void write_results() const {
    const int64_t channels = a_.value_depth;
    const int64_t rows = std::min<int64_t>(kQueries, a_.end_query - first_);
    const Rows<float> result{a_.result[first_], a_.result.stride};
    for (int64_t c = 0; c < channels; c += kLanes) {
      const F32 scale = hn::Load(kF32, scratch_.value_scales + c);
      const float* mixed = scratch_.mixed + c / kPair * kPair * kQueries + c % kPair;
      for (int64_t r = 0; r < rows; ++r) {
        const F32 x = hn::Mul(hn::Load(kF32, mixed + r * kPair), scale);
        store_some(hn::Mul(x, hn::Set(kF32, by_query_[r])), kF32, result[r] + c, channels - c);
      }
    }
  }

  const AttentionArgs& a_;
  const AttentionScratch& scratch_;
  const QueryScales& packed_;
  int64_t first_, lane_;
  alignas(kBytes) float by_query_[kLanes];  // The largest scores, and then the inverse totals.
  int32_t weight_corrections_[kQueries];
};

template <bool Paired>
void attend_with(const AttentionArgs& args) {
  const AttentionScratch scratch(args.keys, args.depth, args.value_depth, args.scratch);
  pack_keys(args, scratch);
  pack_values(args, scratch);
  if constexpr (Paired) correct_values(args, scratch);
  using Tile = QueryTile<Paired>;
  QueryScales packed;
  for (int64_t first = args.first_query; first < args.end_query; first += Tile::kQueries) {
    const int64_t lane = (first - args.first_query) % kLanes;
    if (lane == 0) pack_queries(args, first, scratch, packed);
    Tile(args, scratch, packed, first, lane).run();
  }
}

inline void attend(const AttentionArgs& args) {
  args.is_paired ? attend_with<kCanPair>(args) : attend_with<false>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
