// The multiply-accumulate steps, and the register tile that the matrix products are made of.
// Each step adds the products within 32-bit words of `a` and the vector at `w` to the lanes of
// `sum`, and wraps.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Output channels of a register tile, and its largest number of pixels.
constexpr int64_t kBlock = 2 * kLanes;
#if HWY_ARCH_ARM || HWY_TARGET <= HWY_AVX3
constexpr int kMaxRows = 8;  // Of 32 vector registers; the pixels' addresses are what runs out.
#else
constexpr int kMaxRows = 6;
#endif

#ifdef QATC_AMX
constexpr bool kHasTiles = true;
#else
constexpr bool kHasTiles = false;
#endif

/// Adds in place and in order. Left alone, the compiler gathers the products of a whole tile before
/// it adds any, and spills them.
HWY_INLINE I32 add_now(I32 sum, I32 product) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(product.raw));
  return sum;
#else
  return hn::Add(sum, product);
#endif
}

#if defined(QATC_VNNI)

// Highway has no target for VNNI without the rest of Ice Lake's AVX-512, and these two
// instructions are all that is needed of it.
constexpr bool kHasDotProduct = true;
constexpr int32_t kInputOffset = 0;

struct AnyBytes {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    QATC_VNNI(vpdpbusd, sum.raw, a.raw, load_words(w).raw);
    return sum;
  }
};
using PairSafeBytes = AnyBytes;

struct Shorts {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    QATC_VNNI(vpdpwssd, sum.raw, a.raw, load_words(w).raw);
    return sum;
  }
};

#else

struct Shorts {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    return add_now(
        sum, hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, load_words(w))));
  }
};

#if HWY_ARCH_ARM

// sdot multiplies signed bytes alone, so the input is moved down by 128.
constexpr bool kHasDotProduct = true;
constexpr int32_t kInputOffset = 128;

struct AnyBytes {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    const auto moved = hn::Xor(hn::BitCast(kI8, a), hn::Set(kI8, -128));
    return hn::SumOfMulQuadAccumulate(kI32, moved, hn::BitCast(kI8, load_words(w)), sum);
  }
};
using PairSafeBytes = AnyBytes;

#else

constexpr bool kHasDotProduct = false;
constexpr int32_t kInputOffset = 0;

/// Widens both sides to int16 first.
struct AnyBytes {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kU8, a), hn::BitCast(kI8, load_words(w)),
                                      sum);
  }
};

/// vpmaddubsw saturates, but never on pair-safe weights.
struct PairSafeBytes {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
#if HWY_TARGET == HWY_AVX2
    // Reading the weights anew for each pixel frees the two registers that a tile of six lacks.
    I16 pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs.raw) : "x"(a.raw), "m"(*as<__m256i_u>(w)));
#else
    const I16 pairs =
        hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, a), hn::BitCast(kI8, load_words(w)));
#endif
    return add_now(sum, hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1)));
  }
};

#endif
#endif

/// `sum` holds the bits of floats.
struct FloatWords {
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    const F32 product = hn::Mul(hn::BitCast(kF32, a), hn::BitCast(kF32, load_words(w)));
    return hn::BitCast(kI32, hn::Add(hn::BitCast(kF32, sum), product));
  }
};

/// The accumulators of one pixel's block of channels.
struct Row {
  I32 low, high;
};

/// Adds one word of each of `Rows` pixels, times one word of each channel of a block, to `sums`.
template <class Step, int Rows>
HWY_INLINE void accumulate(Row (&sums)[Rows], const std::byte* const (&pixels)[Rows],
                           int64_t offset, const std::byte* weights) {
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const I32 a = broadcast_word(pixels[r] + offset);
    sums[r].low = Step::step(sums[r].low, a, weights);
    sums[r].high = Step::step(sums[r].high, a, weights + kBytes);
  }
}

/// Moves finished sums to memory. Were they handed on in registers, what the epilogue needs of
/// those would make the compiler spill some sums inside the loop that computes them.
template <int Rows>
HWY_INLINE void park(const Row (&sums)[Rows], Row (&stored)[Rows]) {
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) stored[r] = {sums[r].low, sums[r].high};
  asm volatile("" : "+m"(stored));
}

/// Calls `tile.run<Rows>(first)` over [0, count), in runs as equal as `Most` rows allow: a short
/// last run would load as many weights as a full one, for less work.
template <int Most, class Tile>
HWY_INLINE void for_each_run(int64_t count, Tile& tile, int64_t first = 0) {
  if constexpr (Most > 0) {
    const int64_t runs = ceil_div(count, Most);
    const int64_t full = std::max<int64_t>(count - runs * (Most - 1), 0);
    for (int64_t i = 0; i < full; ++i) tile.template run<Most>(first + i * Most);
    if (count > full * Most) for_each_run<Most - 1>(count - full * Most, tile, first + full * Most);
  }
}

/// Fetches the weights that come next into the cache, a little with every step of the work on the
/// present ones. At batch 1 each weight comes from memory, to be used a few dozen times.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const void* from, int64_t bytes, int64_t steps)
      : address_(reinterpret_cast<uintptr_t>(from)), stride_(ceil_div(bytes, steps)) {}

  HWY_INLINE Prefetcher skip(int64_t bytes) const {
    Prefetcher further = *this;
    further.address_ += bytes;
    return further;
  }

  HWY_INLINE void step() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);
    address_ += stride_;
  }

 private:
  uintptr_t address_;  // No pointer: it may pass the end of the weights.
  int64_t stride_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
