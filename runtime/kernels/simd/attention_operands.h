// Rounds the queries, keys and values of one head, and packs them into words.
#pragma once

#include "runtime/kernels/simd/paired_products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Attention takes keys, and channels of the values, two vectors at a time.
constexpr int64_t kPair = 2 * kLanes;

/// These bits order as |x| does, with NaN above all.
HWY_INLINE I32 magnitude(F32 x) { return hn::BitCast(kI32, hn::Abs(x)); }

/// At least kMinScale, or NaN if `scale` is not finite.
HWY_INLINE F32 usable(F32 scale) {
  return hn::Add(hn::Max(scale, hn::Set(kF32, kMinScale)), hn::Mul(scale, hn::Zero(kF32)));
}

HWY_INLINE F32 symmetric_scales(I32 largest) {
  return usable(hn::Div(hn::BitCast(kF32, largest), hn::Set(kF32, 127)));
}

HWY_INLINE F32 inverse_of(F32 x) { return hn::Div(hn::Set(kF32, 1), x); }

/// A head has a few lines of each token, which are too far apart for the CPU to fetch them ahead.
template <class Float>
HWY_INLINE void prefetch_rows(Rows<Float> rows, int64_t first, int64_t end, int64_t depth) {
  for (int64_t row = first; row < end; ++row) {
    for (int64_t column = 0; column < depth; column += kCacheLine / 4)
      __builtin_prefetch(rows[row] + column, 0, static_cast<int>(Cache::Second));
  }
}

/// Puts a row in each lane, from `first` on, so that no range needs a reduction across lanes. The
/// last row stands in for those past `end`, and zeros for the columns past `depth`.
HWY_INLINE void transpose_rows(Rows<const float> rows, int64_t first, int64_t end, int64_t depth,
                               float* out) {
  for (int64_t column = 0; column < depth; column += kLanes, out += kLanes * kLanes) {
    transpose_square(
        [&](int r) HWY_ATTR {
          return load_some(kF32, rows[std::min(first + r, end - 1)] + column, depth - column);
        },
        [&](int c, F32 x) HWY_ATTR { hn::Store(x, kF32, out + c * kLanes); });
  }
}

/// Saturates the lanes of four vectors to the bytes of one word each.
template <class Bytes>
HWY_INLINE I32 as_words(Bytes tag, const I32 (&x)[4]) {
  const auto bytes = hn::ReorderDemote2To(tag, hn::ReorderDemote2To(kI16, x[0], x[1]),
                                          hn::ReorderDemote2To(kI16, x[2], x[3]));
  const auto order =
      hn::Dup128VecFromValues(tag, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return hn::BitCast(kI32, hn::TableLookupBytes(bytes, order));
}

/// The scales and zero points of one vector of queries.
struct QueryScales {
  alignas(kBytes) float scales[kLanes];
  alignas(kBytes) int32_t offsets[kLanes];  ///< Times a key's sum, this undoes the zero point.
};

/// Equation (2) for the queries from `first` on. Their words are [word][query].
HWY_FLATTEN HWY_NOINLINE inline void pack_queries(const AttentionArgs& a, int64_t first,
                                                  const AttentionScratch& scratch,
                                                  QueryScales& found) {
  const int64_t words = ceil_div(a.depth, 4);
  transpose_rows(a.query, first, a.end_query, a.depth, scratch.transposed);
  const auto column = [columns = scratch.transposed](int64_t i)
                          HWY_ATTR { return hn::Load(kF32, columns + i * kLanes); };
  F32 low = hn::Zero(kF32);
  F32 high = low;
  auto is_nan = hn::MaskFalse(kF32);
  for (int64_t i = 0; i < 4 * words; i += 2) {
    low = hn::Min(low, hn::Min(column(i), column(i + 1)));
    high = hn::Max(high, hn::Max(column(i), column(i + 1)));
    is_nan = hn::Or(is_nan, hn::IsEitherNaN(column(i), column(i + 1)));
  }
  const F32 scale = hn::IfThenElse(is_nan, hn::NaN(kF32),
                                   usable(hn::Div(hn::Sub(high, low), hn::Set(kF32, UINT8_MAX))));
  const F32 inverse = inverse_of(scale);
  const I32 zero_point = round_to_int(hn::Div(hn::Neg(low), scale));
  hn::Store(scale, kF32, found.scales);
  hn::Store(hn::Sub(hn::Set(kI32, kInputOffset), zero_point), kI32, found.offsets);
  int32_t* const out = scratch.queries;
  for (int64_t word = 0; word < words; ++word) {
    I32 x[4];
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      x[i] = hn::Add(round_to_int(hn::Mul(column(4 * word + i), inverse)), zero_point);
    hn::Store(as_words(kU8, x), kI32, out + word * kLanes);
  }
}

/// Equation (18). The words are [pair of vectors][word][key]. It fetches the values meanwhile.
HWY_FLATTEN HWY_NOINLINE inline void pack_keys(const AttentionArgs& a,
                                               const AttentionScratch& scratch) {
  const int64_t words = ceil_div(a.depth, 4);
  const auto column = [columns = scratch.transposed](int64_t i)
                          HWY_ATTR { return hn::Load(kF32, columns + i * kLanes); };
  for (int64_t first = 0; first < round_up(a.keys, kPair); first += kLanes) {
    transpose_rows(a.key, first, a.keys, a.depth, scratch.transposed);
    I32 largest = hn::Zero(kI32);
    for (int64_t i = 0; i < 4 * words; i += 2) {
      const I32 alone = hn::Max(magnitude(column(i)), magnitude(column(i + 1)));
      largest = hn::Max(hn::Max(largest, alone), magnitude(hn::Add(column(i), column(i + 1))));
    }
    const F32 scale = symmetric_scales(largest);
    const F32 inverse = inverse_of(scale);
    int32_t* const out = scratch.keys + first / kPair * kPair * words + first % kPair;
    prefetch_rows(a.value, first, std::min(first + kLanes, a.keys), a.value_depth);
    I32 sum = hn::Zero(kI32);
    for (int64_t word = 0; word < words; ++word) {
      I32 x[4];
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) x[i] = round_to_int(hn::Mul(column(4 * word + i), inverse));
      sum = hn::Add(sum, hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3])));
      hn::Store(as_words(kI8, x), kI32, out + word * kPair);
    }
    hn::Store(hn::Mul(scale, hn::Set(kF32, a.scale)), kF32, scratch.key_scales + first);
    hn::Store(sum, kI32, scratch.key_sums + first);
  }
}

/// The first of the two keys whose weights are this word. Narrowing a pair of vectors to int16
/// takes four lanes from each in turn, and the values are packed in that order.
constexpr int64_t key_of_word(int64_t word) {
  const int64_t within = word % kLanes;
  return word / kLanes * kPair + within / 4 * 4 + within % 4 / 2 * kLanes + within % 2 * 2;
}

/// Equation (18), as int16. The words are [pair of vectors][word][channel]. The last value stands
/// in for those past the end, which meet weights of 0.
HWY_FLATTEN HWY_NOINLINE inline void pack_values(const AttentionArgs& args,
                                                 const AttentionScratch& scratch) {
  const Rows<const float> rows = args.value;
  const int64_t count = args.keys;
  const int64_t words = round_up(count, kPair) / 2;
  for (int64_t first = 0; first < args.value_depth; first += kPair) {
    const auto value = [=, left = args.value_depth - first](int64_t key, int v) HWY_ATTR {
      return load_some(kF32, rows[key] + first + v * kLanes, left - v * kLanes);
    };
    I32 largest[2] = {hn::Zero(kI32), hn::Zero(kI32)};
    for (int64_t key = 0; key < count; ++key) {
      QATC_UNROLL
      for (int v = 0; v < 2; ++v) largest[v] = hn::Max(largest[v], magnitude(value(key, v)));
    }
    F32 inverse[2];
    QATC_UNROLL
    for (int v = 0; v < 2; ++v) {
      const F32 scale = symmetric_scales(largest[v]);
      hn::Store(scale, kF32, scratch.value_scales + first + v * kLanes);
      inverse[v] = inverse_of(scale);
    }
    int32_t* out = scratch.values + first * words;
    for (int64_t block = 0; block < count; block += kPair) {
      QATC_UNROLL
      for (int word = 0; word < kLanes; ++word) {
        QATC_UNROLL
        for (int v = 0; v < 2; ++v, out += kLanes) {
          const auto rounded = [&](int64_t key) HWY_ATTR {
            return round_to_int(hn::Mul(value(std::min(block + key, count - 1), v), inverse[v]));
          };
          const I32 high = hn::ShiftLeft<16>(rounded(key_of_word(word) + 1));
          const I32 low = rounded(key_of_word(word));
          hn::Store(hn::BitwiseIfThenElse(hn::Set(kI32, UINT16_MAX), low, high), kI32, out);
        }
      }
    }
  }
}

/// Where the corrections are for a pair of vectors of channels, in a sum that ends before
/// `end_key`.
HWY_INLINE int32_t* value_corrections(const AttentionArgs& args, const AttentionScratch& scratch,
                                      int64_t channel, int64_t end_key) {
  return scratch.value_corrections + channel / kPair * round_up(args.keys, kPair) + end_key - kPair;
}

/// The values' corrections of simd/paired_products.h. A causal mask may end a sum after any pair of
/// vectors of keys, so each has those of its sum so far.
HWY_NOINLINE inline void correct_values(const AttentionArgs& args,
                                        const AttentionScratch& scratch) {
  static_assert(!kCanPair || kPair >= AttentionScratch::kLeastPairedKeys);
  const int32_t* values = scratch.values;
  for (int64_t channel = 0; channel < args.value_depth; channel += kPair) {
    I32 sums[2] = {hn::Zero(kI32), hn::Zero(kI32)};
    for (int64_t key = 0; key < args.keys; key += kPair, values += kLanes * kPair) {
      int32_t* const out = value_corrections(args, scratch, channel, key + kPair);
      QATC_UNROLL
      for (int v = 0; v < 2; ++v) {
        const auto word = [&](int i)
                              HWY_ATTR { return load_words(values + i * kPair + v * kLanes); };
        I32 sum = hn::Zero(kI32);
        QATC_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (starts_pair(i, kWordPairs)) sum = Shorts::step(sum, word(i), word(i + 2));
        }
        sums[v] = key % AttentionWeight::kKeysInSum == 0 ? sum : hn::Add(sums[v], sum);
        hn::Store(sums[v], kI32, out + v * kLanes);
      }
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
