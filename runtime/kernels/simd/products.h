// The kinds of multiply-accumulate, and the register tile that the matrix products are made of. A
// `Mac` is one such kind. Its `step` adds the products within the 32-bit words of `a` and `w` to
// the lanes of `sum`, and wraps on overflow. On AVX2, `multiply` gives those products alone.
#pragma once

#include "runtime/kernels/simd/vector.h"

#if defined(QATC_AVX_VNNI)
#define QATC_VNNI(op, sum, a, w) asm("%{vex%} " #op " %2, %1, %0" : "+x"(sum) : "x"(a), "xm"(w))
#elif defined(QATC_AVX512_VNNI)
#define QATC_VNNI(op, sum, a, w) asm(#op " %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(w))
#elif defined(QATC_NEON_DOT)
#define QATC_DOT(sum, a, w) \
  asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(w))
#elif defined(QATC_NEON_I8MM)
#define QATC_I8MM(op, sum, a, w) \
  asm(".arch_extension i8mm\n " #op " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(w))
#endif

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr bool kHas32Registers = HWY_ARCH_ARM || HWY_TARGET <= HWY_AVX3;

/// The vectors and the output channels of a whole register tile.
constexpr int kBlockVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kBlock = kBlockVectors * kLanes;

/// The most pixels of a tile that is `vectors` wide. Past 8, their addresses are what runs out.
constexpr int most_rows(int vectors) { return vectors < kBlockVectors ? 8 : 6; }

/// Adds in order. Left alone, the compiler gathers the products of a whole tile before
/// it adds any, and spills them.
HWY_INLINE I32 add_now(I32 sum, I32 product) {
#if HWY_TARGET == HWY_AVX2 || defined(QATC_AVX512)
  asm volatile("vpaddd %2, %1, %0" : "=v"(sum.raw) : "v"(sum.raw), "v"(product.raw));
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

#if HWY_TARGET == HWY_AVX2
  static HWY_INLINE I32 multiply(I32 a, I32 w) {
    return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, w));
  }
  static HWY_INLINE I32 multiply(I32 a, const std::byte* w) { return multiply(a, load_words(w)); }
#endif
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
  static HWY_INLINE I32 multiply(I32 a, const std::byte* w) {
    I16 pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs.raw) : "x"(a.raw), "m"(*as<__m256i_u>(w)));
    return hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1));
  }
#endif
};

#endif
#endif

/// As Kernels::is_avx2_or_older.
constexpr bool kIsAvx2OrOlder = !kHas32Registers && !kHasDotProduct;

/// As Kernels::has_wide_dot_product.
constexpr bool kHasWideDotProduct = kHasDotProduct && kLanes == 16;

/// `sum` holds the bits of floats.
struct FloatWords {
  static constexpr int kMostRows = 4;
  static HWY_INLINE I32 step(I32 sum, I32 a, I32 w) {
    const F32 product = hn::Mul(hn::BitCast(kF32, a), hn::BitCast(kF32, w));
    return hn::BitCast(kI32, hn::Add(hn::BitCast(kF32, sum), product));
  }
};

/// A step whose weights are a vector, or the address of one.
template <class Mac, class Weights>
HWY_INLINE I32 step_from(I32 sum, I32 a, Weights w) {
  if constexpr (requires { Mac::multiply(a, w); }) {
    return add_now(sum, Mac::multiply(a, w));
  } else if constexpr (std::is_pointer_v<Weights>) {
    return Mac::step(sum, a, load_words(w));
  } else {
    return Mac::step(sum, a, w);
  }
}

/// A step of Shorts for a word that meets one vector alone. VNNI can broadcast it on its way.
HWY_INLINE I32 step_once(I32 sum, const void* word, I32 w) {
#if defined(QATC_AVX512_VNNI)
  asm volatile("vpdpwssd %2%{1to16%}, %1, %0"
               : "+v"(sum.raw)
               : "v"(w.raw), "m"(*static_cast<const std::byte(*)[4]>(word)));
  return sum;
#else
  return Shorts::step(sum, broadcast_word(word), w);
#endif
}

/// Ends the loop that made a sum. Without it, GCC carries the sum through that loop once for each
/// type that later code sees it as, and runs out of registers.
HWY_INLINE I32 finished(I32 sum) {
#if HWY_ARCH_X86 && !defined(HWY_DISABLE_ATTR)
  asm volatile("" : "+v"(sum.raw));
#endif
  return sum;
}

/// Keeps the compiler from putting the steps on one vector back to back.
template <class V>
HWY_INLINE V in_turn(V x) {
  return hn::BitCast(hn::DFromV<V>(), finished(hn::BitCast(kI32, x)));
}

/// Sets each `x[i]` to `step(i)`. The steps of a long formula wait for each other, and those that
/// wait fill the CPU's queues. So several vectors go through it together, a step at a time.
template <class V, int Count, class Step>
HWY_INLINE void set_in_turn(V (&x)[Count], const Step& step) {
  QATC_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = in_turn<V>(step(i));
}

/// A step for each vector of a row. On AVX2 all its multiplications go before its additions, which
/// then take the multipliers' ports less often.
template <class Mac, int Vectors, class Weights>
HWY_INLINE void step_all(I32 (&sums)[Vectors], const I32 (&a)[Vectors],
                         const Weights (&w)[Vectors]) {
  if constexpr (requires { Mac::multiply(a[0], w[0]); }) {
    I32 products[Vectors];
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) products[v] = finished(Mac::multiply(a[v], w[v]));
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = add_now(sums[v], products[v]);
  } else {
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = step_from<Mac>(sums[v], a[v], w[v]);
  }
}

/// The same, with one word of one pixel for all.
template <class Mac, int Vectors, class Weights>
HWY_INLINE void step_row(I32 (&sums)[Vectors], I32 word, const Weights (&w)[Vectors]) {
  I32 a[Vectors];
  QATC_UNROLL
  for (I32& each : a) each = word;
  step_all<Mac>(sums, a, w);
}

/// Adds one word of each of `Rows` pixels, times one word of each channel of a block, to `sums`.
template <class Mac, int Rows, int Vectors>
HWY_INLINE void accumulate(I32 (&sums)[Rows][Vectors], const std::byte* const (&pixels)[Rows],
                           int64_t offset, const std::byte* weights) {
  const std::byte* w[Vectors];
  QATC_UNROLL
  for (int v = 0; v < Vectors; ++v) w[v] = weights + v * kBytes;
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) step_row<Mac>(sums[r], broadcast_word(pixels[r] + offset), w);
}

/// Calls `tile.run<Rows>(first)` over [0, count), in runs as equal as `Most` rows allow: a short
/// last run would load as many weights as a full one, for less work. A tile that has
/// `run<Rows>(first, runs)` gets all runs of one height in one call.
template <int Most, class Tile>
HWY_INLINE void for_each_run(int64_t count, Tile& tile, int64_t first = 0) {
  if constexpr (Most > 0) {
    const int64_t runs = ceil_div(count, Most);
    const int64_t full = std::max<int64_t>(count - runs * (Most - 1), 0);
    if constexpr (requires { tile.template run<Most>(first, full); }) {
      if (full > 0) tile.template run<Most>(first, full);
    } else {
      for (int64_t i = 0; i < full; ++i) tile.template run<Most>(first + i * Most);
    }
    if (count > full * Most) for_each_run<Most - 1>(count - full * Most, tile, first + full * Most);
  }
}

/// Fetches the weights that come next into the cache, a little with every step of the work on the
/// present ones. At batch 1 each weight comes from memory, to be used a few dozen times.
///
/// If the steps are too few for every line, it stays where it is. The CPU's own prefetcher would
/// see no stream in the lines that were left out, and on Zen 4 they would come at half its speed.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const void* from, int64_t bytes, int64_t steps)
      : address_(reinterpret_cast<uintptr_t>(from)),
        stride_(bytes <= steps * kCacheLine ? ceil_div(bytes, steps) : 0) {}

  HWY_INLINE Prefetcher skip(int64_t bytes) const {
    Prefetcher further = *this;
    further.address_ += bytes;
    return further;
  }

  template <int Steps = 1, Cache Into = Cache::Second>
  HWY_INLINE void step() {
    QATC_UNROLL
    for (int i = 0; i < Steps; ++i, address_ += stride_) prefetch<Into>(address_);
  }

 private:
  uintptr_t address_;  // No pointer: it may pass the end of the weights.
  int64_t stride_;
};

/// The steps of a Prefetcher for each word of a register tile, so that two tiles fetch every line.
constexpr int prefetches_per_word(int vectors) {
  return ceil_div(vectors * kBytes, 2 * kCacheLine);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
