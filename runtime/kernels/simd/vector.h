// Selects Highway's target for one build of the kernels, and adds the few operations that they
// need beyond Highway's own. The BUILD file compiles table.cc once for each instruction set, with
// QATC_ISA naming it and HWY_BASELINE_TARGETS choosing the target. Only code between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE uses the wider instructions, so none can leak into
// a function that another build shares.
#pragma once

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "runtime/kernels/kernels.h"

#define QATC_UNROLL _Pragma("GCC unroll 16")
#define QATC_KEEP_LOOP _Pragma("GCC unroll 1")
#define QATC_QUOTE(name) #name
#define QATC_NAME_OF(isa) QATC_QUOTE(isa)

#ifdef QATC_WITHOUT_DOT_PRODUCT
// A build with a dot product shares what needs none with the plain build for its target.
namespace qatc::runtime::QATC_WITHOUT_DOT_PRODUCT {
const Kernels& kernels();
}
#endif

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<float> kF32;
constexpr hn::Rebind<uint8_t, decltype(kI16)> kHalfU8;
constexpr hn::Rebind<uint8_t, decltype(kI32)> kQuarterU8;

using U8 = hn::Vec<decltype(kU8)>;
using I16 = hn::Vec<decltype(kI16)>;
using I32 = hn::Vec<decltype(kI32)>;
using F32 = hn::Vec<decltype(kF32)>;

constexpr int64_t kLanes = hn::MaxLanes(kI32);
constexpr int64_t kBytes = 4 * kLanes;

/// Four vectors of floats: as many values as one vector of bytes holds.
struct Floats {
  F32 part[4];
};

/// The same value, of which the compiler now knows nothing.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// The levels of the cache, as __builtin_prefetch numbers them.
enum class Cache : uint8_t { Second = 2, First = 3 };

template <Cache Into>
HWY_INLINE void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Into));
}

/// Asks for the line that is `bytes` after `from`, which may be past the end of its array.
template <Cache Into = Cache::First>
HWY_INLINE void prefetch(const void* from, int64_t bytes) {
  prefetch<Into>(reinterpret_cast<uintptr_t>(from) + bytes);
}

HWY_INLINE I32 load_words(const void* from) {
  return hn::LoadU(kI32, static_cast<const int32_t*>(from));
}

/// Which instruction is cheapest depends on the width. On Zen 4, broadcasting a float to 512 bits
/// takes a shuffle's port, which a multiplier shares, and broadcasting an integer does not.
HWY_INLINE I32 broadcast_word(const void* from) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && !defined(HWY_DISABLE_ATTR)
  I32 words;
  asm("vpbroadcastd %1, %0" : "=v"(words.raw) : "m"(*static_cast<const std::byte(*)[4]>(from)));
  return words;
#else
  float word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(kI32, hn::Set(kF32, word));
#endif
}

/// Makes words of one byte of each of four rows. Interleaving stays inside 128-bit lanes, so they
/// are in the order of `depthwise_slot`.
HWY_INLINE void interleave_rows(const U8 (&rows)[4], I32* words) {
  const auto join_pairs = [](U8 front, U8 back, I32* two) HWY_ATTR {
    const I16 a = hn::BitCast(kI16, front);
    const I16 b = hn::BitCast(kI16, back);
    two[0] = hn::BitCast(kI32, hn::InterleaveLower(kI16, a, b));
    two[1] = hn::BitCast(kI32, hn::InterleaveUpper(kI16, a, b));
  };
  join_pairs(hn::InterleaveLower(kU8, rows[0], rows[1]), hn::InterleaveLower(kU8, rows[2], rows[3]),
             words);
  join_pairs(hn::InterleaveUpper(kU8, rows[0], rows[1]), hn::InterleaveUpper(kU8, rows[2], rows[3]),
             words + 2);
}

/// Gives each byte of a word that word's byte at the index in `Picks`.
template <std::array<uint8_t, 4> Picks>
HWY_INLINE U8 pick_in_words(U8 words) {
  static constexpr auto kIndices = [] {
    std::array<uint8_t, kBytes> indices{};
    for (int i = 0; i < kBytes; ++i) indices[i] = i % 16 / 4 * 4 + Picks[i % 4];
    return indices;
  }();
  return hn::TableLookupBytes(words, hn::LoadU(kU8, kIndices.data()));
}

/// Loads the first `count` lanes, or all if `count` is larger, and zeros the rest.
template <class D>
HWY_INLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, int64_t count) {
  if (HWY_LIKELY(count >= static_cast<int64_t>(hn::MaxLanes(d)))) return hn::LoadU(d, from);
  return count > 0 ? hn::LoadN(d, from, count) : hn::Zero(d);
}

template <class D>
HWY_INLINE void store_some(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  if (HWY_LIKELY(count >= static_cast<int64_t>(hn::MaxLanes(d)))) return hn::StoreU(v, d, to);
  if (count > 0) hn::StoreN(v, d, to, count);
}

/// Hands `put` the columns of the square whose rows `row` gives. Both get the index.
template <class Row, class Put>
HWY_INLINE void transpose_square(const Row& row, const Put& put) {
  F32 v[2][kLanes];
  QATC_UNROLL
  for (int r = 0; r < kLanes; ++r) v[0][r] = row(r);
  constexpr int kTurns = std::bit_width(uint64_t{kLanes}) - 1;
  QATC_UNROLL
  for (int turn = 0; turn < kTurns; ++turn) {
    const auto& from = v[turn % 2];
    QATC_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      v[1 - turn % 2][i] = hn::ConcatEven(kF32, from[2 * i + 1], from[2 * i]);
      v[1 - turn % 2][kLanes / 2 + i] = hn::ConcatOdd(kF32, from[2 * i + 1], from[2 * i]);
    }
  }
  QATC_UNROLL
  for (int c = 0; c < kLanes; ++c) put(c, v[kTurns % 2][c]);
}

HWY_INLINE I32 load_widened(const uint8_t* from, int64_t count) {
  return hn::PromoteTo(kI32, load_some(kQuarterU8, from, count));
}

HWY_INLINE F32 load_centred(const uint8_t* from, int64_t count, I32 zero_point) {
  return hn::ConvertTo(kF32, hn::Sub(load_widened(from, count), zero_point));
}

/// a > b ? a : b, which is `b` if either is NaN. That is x86's own maximum.
HWY_INLINE F32 larger(F32 a, F32 b) {
  return HWY_ARCH_X86 ? hn::Max(a, b) : hn::IfThenElse(hn::Gt(a, b), a, b);
}

/// a < b ? a : b
HWY_INLINE F32 smaller(F32 a, F32 b) {
  return HWY_ARCH_X86 ? hn::Min(a, b) : hn::IfThenElse(hn::Lt(a, b), a, b);
}

/// Interval::clamp, which lets NaN and -0 through.
HWY_INLINE F32 clamp(F32 x, F32 low, F32 high) { return smaller(high, larger(low, x)); }

/// Rounds half to even. `x` is below 2^31, and gives the least int32 if it is below that.
HWY_INLINE I32 round_to_int(F32 x) {
#if HWY_TARGET <= HWY_SSE2 && HWY_ARCH_X86
  return hn::NearestIntInRange(kI32, x);  // Spares the correction of positive overflow.
#else
  return hn::NearestInt(x);
#endif
}

/// OutputStage::narrow on vectors, for values that are not NaN.
class Narrower {
 public:
  HWY_INLINE explicit Narrower(const OutputStage& stage)
      : ceiling_(hn::Set(kF32, static_cast<float>(stage.high - stage.zero_point))),
        zero_point_(hn::Set(kI16, static_cast<int16_t>(stage.zero_point))),
        low_(hn::Set(kU8, static_cast<uint8_t>(stage.low))),
        high_(hn::Set(kU8, static_cast<uint8_t>(stage.high))),
        extra_(extra_for(stage)) {}

  /// The bytes in the order of `x`.
  HWY_INLINE U8 operator()(const Floats& x) const { return in_order(within_lanes(x)); }

  /// Each 128-bit lane holds the bytes of that lane of the four parts.
  HWY_INLINE U8 within_lanes(const Floats& x) const {
    return small_within_lanes({{hn::Min(x.part[0], ceiling_), hn::Min(x.part[1], ceiling_),
                                hn::Min(x.part[2], ceiling_), hn::Min(x.part[3], ceiling_)}});
  }

  /// The same, in fewer instructions, for values that are known to be below 2^31.
  HWY_INLINE U8 small_within_lanes(const Floats& x) const {
    I16 front = hn::ReorderDemote2To(kI16, round_to_int(x.part[0]), round_to_int(x.part[1]));
    I16 back = hn::ReorderDemote2To(kI16, round_to_int(x.part[2]), round_to_int(x.part[3]));
    // Unless it is opaque, GCC tests this in a mask register, which takes a vector unit's time.
    if (HWY_LIKELY(opaque(extra_) == Extra::Nothing)) return hn::ReorderDemote2To(kU8, front, back);
    const U8 bytes = hn::ReorderDemote2To(kU8, hn::SaturatedAdd(front, zero_point_),
                                          hn::SaturatedAdd(back, zero_point_));
    return HWY_UNLIKELY(opaque(extra_) == Extra::ZeroPointAndClamp)
               ? hn::Min(hn::Max(bytes, low_), high_)
               : bytes;
  }

  static HWY_INLINE U8 in_order(U8 within_lanes) {
    static constexpr auto kOrder = [] {
      std::array<int32_t, kLanes> order{};
      for (int32_t i = 0; i < kLanes; ++i) order[i] = i % (kLanes / 4) * 4 + i / (kLanes / 4);
      return order;
    }();
    if constexpr (kLanes == 4) return within_lanes;
    const auto order = hn::IndicesFromVec(kI32, load_words(kOrder.data()));
    return hn::BitCast(kU8, hn::TableLookupLanes(hn::BitCast(kI32, within_lanes), order));
  }

 private:
  /// Most results fill the range of a byte, and after a ReLU they have no zero point. A branch that
  /// always goes one way costs less than the vector instructions that it skips.
  enum class Extra : uint8_t { Nothing, ZeroPoint, ZeroPointAndClamp };

  static HWY_INLINE Extra extra_for(const OutputStage& stage) {
    if (stage.low != 0 || stage.high != UINT8_MAX) return Extra::ZeroPointAndClamp;
    return stage.zero_point != 0 ? Extra::ZeroPoint : Extra::Nothing;
  }

  F32 ceiling_;
  I16 zero_point_;
  U8 low_, high_;
  Extra extra_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
