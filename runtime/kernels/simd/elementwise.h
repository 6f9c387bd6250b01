// The kernels that compute each result from the same place of their inputs.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Narrows `formula(at, left)` over up to one vector of bytes from `first`. The formula gives the
/// vector of floats at index `at`, of which only `left` may be read.
template <class Narrow, class Formula>
HWY_INLINE U8 narrow_from(const Narrow& narrow, const Formula& formula, int64_t first,
                          int64_t left) {
  Floats x;
  QATC_UNROLL
  for (int i = 0; i < 4; ++i) x.part[i] = formula(first + i * kLanes, left - i * kLanes);
  return narrow(x);
}

template <class Narrow, class Formula>
HWY_INLINE void narrow_all(const Narrow& narrow, const Formula& formula, int64_t count,
                           uint8_t* out) {
  if (count < kBytes) return hn::StoreN(narrow_from(narrow, formula, 0, count), kU8, out, count);
  for (int64_t next = 0; next < count; next += kBytes) {
    const int64_t i = std::min(next, count - kBytes);  // The last vector overlaps.
    hn::StoreU(narrow_from(narrow, formula, i, kBytes), kU8, out + i);
  }
}

struct QuantizeFormula {
  const float* in;
  F32 inverse_scale;
  mutable F32 flaws;  // The bits of every x - x, which has none unless x is NaN or infinite.

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    const F32 plain = load_some(kF32, in + at, left);
    flaws = hn::Or(flaws, hn::Sub(plain, plain));
    const F32 x = hn::Mul(plain, inverse_scale);
    return hn::IfThenElse(hn::IsNaN(x), hn::Set(kF32, -256.0F), x);
  }
  HWY_INLINE bool were_finite() const { return hn::AllFalse(kF32, hn::IsNaN(flaws)); }
};

inline bool quantize(const float* in, int64_t count, float inverse_scale, OutputStage stage,
                     uint8_t* out) {
  const QuantizeFormula formula{in, hn::Set(kF32, inverse_scale), hn::Zero(kF32)};
  narrow_all(Narrower(stage), formula, count, out);
  return formula.were_finite();
}

inline bool quantize_rgb(const float* in, int64_t plane, int64_t count, float inverse_scale,
                         OutputStage stage, uint8_t* out) {
  const Narrower narrow(stage);
  const QuantizeFormula formula{in, hn::Set(kF32, inverse_scale), hn::Zero(kF32)};
  uint8_t tail[3 * kBytes];
  for (int64_t i = 0; i < count; i += kBytes) {
    const int64_t left = std::min(count - i, kBytes);
    hn::StoreInterleaved3(narrow_from(narrow, formula, i, left),
                          narrow_from(narrow, formula, plane + i, left),
                          narrow_from(narrow, formula, 2 * plane + i, left), kU8,
                          left == kBytes ? out + 3 * i : tail);
    if (left < kBytes) std::copy_n(tail, 3 * left, out + 3 * i);
  }
  return formula.were_finite();
}

/// centred(in) * multiplier
struct ScaleFormula {
  HWY_INLINE ScaleFormula(const uint8_t* bytes, int32_t zero, float factor)
      : in(bytes), zero_point(hn::Set(kI32, zero)), multiplier(hn::Set(kF32, factor)) {}

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    return hn::Mul(load_centred(in + at, left, zero_point), multiplier);
  }

  const uint8_t* in;
  I32 zero_point;
  F32 multiplier;
};

inline void dequantize(const uint8_t* in, int64_t count, float scale, int32_t zero_point,
                       float* out) {
  const ScaleFormula formula(in, zero_point, scale);
  for (int64_t i = 0; i < count; i += kLanes) {
    store_some(formula(i, count - i), kF32, out + i, count - i);
  }
}

inline void rescale(const uint8_t* in, int64_t rows, int64_t columns, const Rescale& rescale,
                    uint8_t* out, int64_t out_stride) {
  const Narrower narrow(rescale.stage);
  ScaleFormula formula(in, rescale.zero_point, rescale.multiplier);
  if (columns >= kBytes) {
    for (int64_t r = 0; r < rows; ++r, formula.in += columns) {
      narrow_all(narrow, formula, columns, out + r * out_stride);
    }
    return;
  }
  // Rows that would not fill a vector are narrowed together, and then dealt out.
  constexpr int64_t kTogether = 64;
  uint8_t dense[kTogether * kBytes];
  for (int64_t first = 0; first < rows; first += kTogether, formula.in += kTogether * columns) {
    const int64_t count = std::min(kTogether, rows - first);
    narrow_all(narrow, formula, count * columns, dense);
    for (int64_t r = 0; r < count; ++r)
      copy_bytes(out + (first + r) * out_stride, dense + r * columns, columns);
  }
}

struct AddFormula {
  ScaleFormula a, b;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    return hn::Add(a(at, left), b(at, left));
  }
};

inline void add(const uint8_t* a, const uint8_t* b, int64_t count, const Addition& sum,
                uint8_t* out) {
  const AddFormula formula{{a, sum.zero_point_a, sum.multiplier_a},
                           {b, sum.zero_point_b, sum.multiplier_b}};
  narrow_all(Narrower(sum.stage), formula, count, out);
}

struct AffineFormula {
  const uint8_t* in;
  const float* multipliers;
  const float* offsets;
  I32 zero_point;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    const F32 x = load_centred(in + at, left, zero_point);
    return hn::Add(hn::Mul(x, load_some(kF32, multipliers + at, left)),
                   load_some(kF32, offsets + at, left));
  }
};

inline void affine(const uint8_t* in, int64_t rows, int64_t channels, int32_t zero_point,
                   const float* multipliers, const float* offsets, OutputStage stage,
                   uint8_t* out) {
  const Narrower narrow(stage);
  AffineFormula formula{in, multipliers, offsets, hn::Set(kI32, zero_point)};
  for (int64_t r = 0; r < rows; ++r, formula.in += channels) {
    narrow_all(narrow, formula, channels, out + r * channels);
  }
}

/// A shuffle looks up 16 entries by the low four bits. Each higher bit chooses between two halves.
template <int Entries>
HWY_INLINE U8 look_up_among(const uint8_t* table, U8 index) {
  if constexpr (Entries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(kU8, table), hn::And(index, hn::Set(kU8, 15)));
  } else {
    return hn::IfThenElse(hn::TestBit(index, hn::Set(kU8, Entries / 2)),
                          look_up_among<Entries / 2>(table + Entries / 2, index),
                          look_up_among<Entries / 2>(table, index));
  }
}

#ifdef QATC_AVX512_VNNI

/// VBMI, which AVX-512 has had since Ice Lake and Zen 4.
constexpr bool kMayPermuteBytes = true;
inline bool has_byte_permute() { return __builtin_cpu_supports("avx512vbmi") != 0; }

HWY_INLINE U8 permute_among_128(const uint8_t* table, U8 index) {
  asm volatile("vpermi2b %2, %1, %0"
               : "+v"(index.raw)
               : "v"(hn::LoadU(kU8, table).raw), "vm"(hn::LoadU(kU8, table + kBytes).raw));
  return index;
}

/// Only if has_byte_permute().
HWY_INLINE U8 fastest_look_up(const uint8_t* table, U8 index) {
  return hn::IfThenElse(hn::TestBit(index, hn::Set(kU8, 128)),
                        permute_among_128(table + 128, index), permute_among_128(table, index));
}

#else

constexpr bool kMayPermuteBytes = false;
inline bool has_byte_permute() { return false; }

HWY_INLINE U8 fastest_look_up(const uint8_t* table, U8 index) {
  return look_up_among<256>(table, index);
}

#endif

inline bool has_fastest_look_up() { return !kMayPermuteBytes || has_byte_permute(); }

HWY_INLINE U8 look_up_vector(const uint8_t* table, U8 index) {
  return has_fastest_look_up() ? fastest_look_up(table, index) : look_up_among<256>(table, index);
}

inline void look_up(const uint8_t* in, int64_t rows, int64_t columns, const Table& entries,
                    uint8_t* out, int64_t out_stride) {
  const Table table = entries;  // A copy, which no store of bytes can be thought to change.
  for (int64_t r = 0; r < rows; ++r, in += columns) {
    for (int64_t c = 0; c < columns; c += kBytes) {
      store_some(look_up_vector(table.data(), load_some(kU8, in + c, columns - c)), kU8,
                 out + r * out_stride + c, columns - c);
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
