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

/// Applies a function of a vector of bytes to dense rows, and writes them `out_stride` apart.
template <class Function>
HWY_INLINE void map_rows(const Function& function, const uint8_t* in, int64_t rows, int64_t columns,
                         uint8_t* out, int64_t out_stride) {
  // The rows are often parts of a wide image's pixels, which the CPU does not fetch ahead.
  constexpr int64_t kRowsAhead = 16;
  for (int64_t r = 0; r < rows; ++r, in += columns, out += out_stride) {
    for (int64_t c = 0; c < columns; c += kBytes) {
      prefetch(out + c, kRowsAhead * out_stride);
      store_some(function(load_some(kU8, in + c, columns - c)), kU8, out + c, columns - c);
    }
  }
}

/// FixedPointRescale on vectors.
class FixedPointRescaler {
 public:
  HWY_INLINE explicit FixedPointRescaler(const FixedPointRescale& rescale)
      : multiplier_(hn::Set(kI16, rescale.multiplier)),
        offset_(hn::Set(kI16, rescale.offset)),
        multiplier_fraction_(hn::Set(kU16, rescale.multiplier_fraction)),
        offset_fraction_(hn::Set(kU16, rescale.offset_fraction)),
        input_fraction_(hn::Set(kU8, rescale.input_fraction)) {}

  HWY_INLINE U8 operator()(U8 bytes) const {
    return hn::ReorderDemote2To(kU8, scaled(hn::InterleaveLower(kU8, input_fraction_, bytes)),
                                scaled(hn::InterleaveUpper(kU8, input_fraction_, bytes)));
  }

 private:
  static constexpr hn::ScalableTag<uint16_t> kU16{};
  using U16 = hn::Vec<decltype(kU16)>;

  static HWY_INLINE I16 upper_bytes(U16 x) { return hn::BitCast(kI16, hn::ShiftRight<8>(x)); }

  HWY_INLINE I16 scaled(U8 with_fractions) const {
    const U16 x = hn::BitCast(kU16, with_fractions);
    const I16 carry = upper_bytes(hn::Add(hn::MulHigh(x, multiplier_fraction_), offset_fraction_));
    return hn::Add(hn::MulAdd(upper_bytes(x), multiplier_, offset_), carry);
  }

  I16 multiplier_, offset_;
  U16 multiplier_fraction_, offset_fraction_;
  U8 input_fraction_;
};

inline void rescale_fixed_point(const uint8_t* in, int64_t rows, int64_t columns,
                                const FixedPointRescale& rescale, uint8_t* out,
                                int64_t out_stride) {
  const FixedPointRescaler rescaler(rescale);
  map_rows(rescaler, in, rows, columns, out, out_stride);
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

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4

/// A table for many lookups, in a form that needs three blends where `look_up_among` has fifteen.
/// In each quarter, a row of 16 entries is stored as its difference, by xor, from the row before.
/// An entry is then the xor of all rows up to its own. x86's shuffle leaves out the later ones,
/// because it gives 0 for a negative index.
class LookUp {
 public:
  HWY_INLINE explicit LookUp(const Table& table) {
    constexpr hn::FixedTag<uint8_t, 16> kRow;
    QATC_UNROLL
    for (int at = 0; at < 256; at += 16) {
      const auto before = at % 64 == 0 ? hn::Zero(kRow) : hn::LoadU(kRow, &table[at - 16]);
      hn::StoreU(hn::Xor(hn::LoadU(kRow, &table[at]), before), kRow, &rows_[at]);
    }
  }

  HWY_INLINE U8 operator()(U8 index) const {
    U8 within = hn::And(index, hn::Set(kU8, 63));
    hn::Vec<decltype(kI8)> quarters[4];
    QATC_UNROLL
    for (int row = 0; row < 4; ++row, within = hn::Sub(within, hn::Set(kU8, 16))) {
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto entries = hn::LoadDup128(kU8, &rows_[64 * i + 16 * row]);
        const auto found = hn::TableLookupBytesOr0(entries, hn::BitCast(kI8, within));
        quarters[i] = row == 0 ? found : hn::Xor(quarters[i], found);
      }
    }
    const auto bit7 = hn::BitCast(kI8, index);
    const auto bit6 = hn::Add(bit7, bit7);
    return hn::BitCast(
        kU8, hn::IfNegativeThenElse(bit7, hn::IfNegativeThenElse(bit6, quarters[3], quarters[2]),
                                    hn::IfNegativeThenElse(bit6, quarters[1], quarters[0])));
  }

 private:
  Table rows_;
};

#else

struct LookUp {
  Table table;  // A copy, which no store of bytes can be thought to change.

  HWY_INLINE U8 operator()(U8 index) const { return look_up_vector(table.data(), index); }
};

#endif

inline void look_up(const uint8_t* in, int64_t rows, int64_t columns, const Table& table,
                    uint8_t* out, int64_t out_stride) {
  map_rows(LookUp{table}, in, rows, columns, out, out_stride);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
