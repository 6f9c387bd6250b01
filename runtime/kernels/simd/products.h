// The kinds of multiply-accumulate, and the register tile that the matrix products are made of. A
// `Mac` is one such kind. Its `step` adds the products within the 32-bit words of `a` and `w` to
// the lanes of `sum`, and wraps on overflow.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr bool kHas32Registers = HWY_ARCH_ARM || HWY_TARGET <= HWY_AVX3;

/// The vectors and the output channels of a whole register tile.
constexpr int kBlockVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kBlock = kBlockVectors * kLanes;

/// The most pixels of a tile that is `vectors` wide. Past 8, their addresses are what runs out.
constexpr int most_rows(int vectors) { return vectors < kBlockVectors ? 8 : 6; }

/// Adds in place and in order. Left alone, the compiler gathers the products of a whole tile before
/// it adds any, and spills them.
HWY_INLINE I32 add_now(I32 sum, I32 product) {
#if HWY_TARGET == HWY_AVX2 || defined(QATC_AVX512)
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(product.raw));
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
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    QATC_VNNI(vpdpbusd, sum.raw, a.raw, w.raw);
    return sum;
  }
};
using PairSafeBytes = AnyBytes;

struct Shorts {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    QATC_VNNI(vpdpwssd, sum.raw, a.raw, w.raw);
    return sum;
  }
};

#else

struct Shorts {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    return add_now(sum, hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, w)));
  }
};

#if defined(QATC_I8MM)

constexpr bool kHasDotProduct = true;
constexpr int32_t kInputOffset = 0;

struct AnyBytes {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    QATC_I8MM(usdot, sum.raw, a.raw, w.raw);
    return sum;
  }
};
using PairSafeBytes = AnyBytes;

#elif HWY_ARCH_ARM

// Without i8mm, both sides of a product of bytes are signed. So the input is moved down by 128.
constexpr int32_t kInputOffset = 128;

HWY_INLINE int8x16_t as_signed(I32 a) {
  return hn::Xor(hn::BitCast(kI8, a), hn::Set(kI8, -128)).raw;
}

#if defined(QATC_DOT)

constexpr bool kHasDotProduct = true;

struct AnyBytes {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    QATC_DOT(sum.raw, as_signed(a), w.raw);
    return sum;
  }
};
using PairSafeBytes = AnyBytes;

#else

constexpr bool kHasDotProduct = false;

/// The int16 products of the first eight bytes, and of the last eight.
HWY_INLINE int16x8x2_t byte_products(I32 a, I32 w) {
  const int8x16_t weights = hn::BitCast(kI8, w).raw;
  return {vmull_s8(vget_low_s8(as_signed(a)), vget_low_s8(weights)),
          vmull_high_s8(as_signed(a), weights)};
}

struct AnyBytes {
  static constexpr int kMostRows = 4;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    const int16x8x2_t products = byte_products(a, w);
    return hn::Add(sum,
                   I32(vpaddq_s32(vpaddlq_s16(products.val[0]), vpaddlq_s16(products.val[1]))));
  }
};

/// Adds each pair in int16. That overflows only if both its weights are -128, which is not safe.
struct PairSafeBytes {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    const int16x8x2_t products = byte_products(a, w);
    return I32(vpadalq_s16(sum.raw, vpaddq_s16(products.val[0], products.val[1])));
  }
};

#endif

#else

constexpr bool kHasDotProduct = false;
constexpr int32_t kInputOffset = 0;

/// Widens both sides to int16 first.
struct AnyBytes {
  static constexpr int kMostRows = 2;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kU8, a), hn::BitCast(kI8, w), sum);
  }
};

/// vpmaddubsw saturates, but never on pair-safe weights.
struct PairSafeBytes {
  static constexpr int kMostRows = 8;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    const I16 pairs = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, a), hn::BitCast(kI8, w));
    return add_now(sum, hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1)));
  }

#if HWY_TARGET == HWY_AVX2
  /// Reading the weights anew for each pixel frees the two registers that a tile of six lacks.
  static HWY_INLINE I32 step(I32 sum, I32 a, const std::byte* w) {
    I16 pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs.raw) : "x"(a.raw), "m"(*as<__m256i_u>(w)));
    return add_now(sum, hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1)));
  }
#endif
};

#endif
#endif

/// `sum` holds the bits of floats.
struct FloatWords {
  static constexpr int kMostRows = 4;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    const F32 product = hn::Mul(hn::BitCast(kF32, a), hn::BitCast(kF32, w));
    return hn::BitCast(kI32, hn::Add(hn::BitCast(kF32, sum), product));
  }
};

template <class Mac>
HWY_INLINE I32 step_from(I32 sum, I32 a, const std::byte* w) {
  if constexpr (requires { Mac::step(sum, a, w); }) {
    return Mac::step(sum, a, w);
  } else {
    return Mac::step(sum, a, load_words(w));
  }
}

/// Ends the loop that made a sum. Without it, GCC carries the sum through that loop once for each
/// type that later code sees it as, and runs out of registers.
HWY_INLINE I32 finished(I32 sum) {
#if HWY_ARCH_X86 && !defined(HWY_DISABLE_ATTR)
  asm volatile("" : "+v"(sum.raw));
#endif
  return sum;
}

/// Adds one word of each of `Rows` pixels, times one word of each channel of a block, to `sums`.
template <class Mac, int Rows, int Vectors>
HWY_INLINE void accumulate(I32 (&sums)[Rows][Vectors], const std::byte* const (&pixels)[Rows],
                           int64_t offset, const std::byte* weights) {
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const I32 a = broadcast_word(pixels[r] + offset);
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v)
      sums[r][v] = step_from<Mac>(sums[r][v], a, weights + v * kBytes);
  }
}

/// Only with 32 registers is there room for accumulate_paired.
constexpr bool kCanPair = kHas32Registers;

/// Whether two vector adders stand beside the two multipliers, as in AMD's Zen 4 and 5. Intel's
/// cores do both on the same two ports.
inline bool has_spare_adders() {
#ifdef QATC_AVX512_VNNI
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

/// Four words of int16 in three multiplications. For words 0 and 3 it uses
///   a0 * w0 + a3 * w3 = (a0 + w3) * (a3 + w0) - a0 * a3 - w0 * w3     (Winograd, 1968)
/// and leaves out the last two terms, of which each depends on one side alone. The caller starts
/// `sums` with those, and sees to it that no sum of an input and a weight leaves int16.
template <int Rows, int Vectors>
HWY_INLINE void accumulate_paired(I32 (&sums)[Rows][Vectors],
                                  const std::byte* const (&pixels)[Rows], int64_t offset,
                                  const std::byte* weights) {
  constexpr int64_t kWord = Vectors * kBytes;
  const auto plus = [](I32 a, I32 b) HWY_ATTR {
    I32 sum = hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
    return sum;
  };
  accumulate<Shorts>(sums, pixels, offset + 4, weights + kWord);
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const I32 first = broadcast_word(pixels[r] + offset);
    const I32 last = broadcast_word(pixels[r] + offset + 12);
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] =
          Shorts::step(sums[r][v], plus(first, load_words(weights + 3 * kWord + v * kBytes)),
                       plus(last, load_words(weights + v * kBytes)));
    }
  }
  accumulate<Shorts>(sums, pixels, offset + 8, weights + 2 * kWord);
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

  template <int Steps = 1>
  HWY_INLINE void step() {
    QATC_UNROLL
    for (int i = 0; i < Steps; ++i, address_ += stride_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);
    }
  }

 private:
  uintptr_t address_;  // No pointer: it may pass the end of the weights.
  int64_t stride_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
