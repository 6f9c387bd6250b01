// Tables of 256 bytes, looked up with each instruction set's shuffles.
#pragma once

#include "runtime/kernels/simd/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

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

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

/// For the lower byte of each int16 lane of `index`, the two entries that it is one of.
HWY_INLINE U8 look_up_pairs(const uint8_t* table, I16 index) {
  const auto quarter = [&](int i) HWY_ATTR {
    return hn::BitCast(kI16, hn::LoadU(kU8, table + i * kBytes));
  };
  const hn::Indices512<int16_t> pair{hn::ShiftRight<1>(index).raw};  // Six bits of it count.
  return hn::BitCast(kU8, hn::IfThenElse(hn::TestBit(index, hn::Set(kI16, 128)),
                                         hn::TwoTablesLookupLanes(quarter(2), quarter(3), pair),
                                         hn::TwoTablesLookupLanes(quarter(0), quarter(1), pair)));
}

/// AVX-512 permutes 64 pairs of entries at once, which takes half the instructions of shuffles.
HWY_INLINE U8 look_up_among_all(const uint8_t* table, U8 index) {
  const I16 even = hn::BitCast(kI16, index);
  const U8 lowest_bit = hn::Set(kU8, 1);
  const U8 own = hn::BitwiseIfThenElse(lowest_bit, index, hn::Iota(kU8, 0) & hn::Set(kU8, 15));
  return hn::OddEven(hn::TableLookupBytes(look_up_pairs(table, hn::ShiftRight<8>(even)), own),
                     hn::TableLookupBytes(look_up_pairs(table, even), own));
}

#else

HWY_INLINE U8 look_up_among_all(const uint8_t* table, U8 index) {
  return look_up_among<256>(table, index);
}

#endif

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
  return look_up_among_all(table, index);
}

#endif

inline bool has_fastest_look_up() { return !kMayPermuteBytes || has_byte_permute(); }

HWY_INLINE U8 look_up_vector(const uint8_t* table, U8 index) {
  return has_fastest_look_up() ? fastest_look_up(table, index) : look_up_among_all(table, index);
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4

/// A table of 128 or 256 bytes for many lookups, in a form that needs few blends. In each part of
/// 64, a row of 16 entries is stored as its difference, by xor, from the row before. An entry is
/// then the xor of all rows up to its own. x86's shuffle leaves out the later ones, because it
/// gives 0 for a negative index.
template <int Entries>
class LookUp {
 public:
  HWY_INLINE explicit LookUp(const std::array<uint8_t, Entries>& table) {
    QATC_UNROLL
    for (int at = 0; at < Entries; at += 16) {
      const U8 before = at % 64 == 0 ? hn::Zero(kU8) : hn::LoadDup128(kU8, &table[at - 16]);
      rows_[at / 16] = hn::Xor(hn::LoadDup128(kU8, &table[at]), before);
    }
  }

  HWY_INLINE U8 operator()(U8 index) const {
    U8 within = hn::And(index, hn::Set(kU8, 63));
    hn::Vec<decltype(kI8)> parts[Entries / 64];
    QATC_UNROLL
    for (int row = 0; row < 4; ++row, within = hn::Sub(within, hn::Set(kU8, 16))) {
      QATC_UNROLL
      for (int i = 0; i < Entries / 64; ++i) {
        const auto found = hn::TableLookupBytesOr0(rows_[4 * i + row], hn::BitCast(kI8, within));
        parts[i] = row == 0 ? found : hn::Xor(parts[i], found);
      }
    }
    const auto bit7 = hn::BitCast(kI8, index);
    const auto bit6 = hn::Add(bit7, bit7);
    auto entry = hn::IfNegativeThenElse(bit6, parts[1], parts[0]);
    if constexpr (Entries == 256)
      entry = hn::IfNegativeThenElse(bit7, hn::IfNegativeThenElse(bit6, parts[3], parts[2]), entry);
    return hn::BitCast(kU8, entry);
  }

 private:
  U8 rows_[Entries / 16];
};

#else

template <int Entries>
struct LookUp {
  std::array<uint8_t, Entries> table;  // A copy, which no store of bytes can be thought to change.

  HWY_INLINE U8 operator()(U8 index) const {
    if constexpr (Entries == 256) return look_up_vector(table.data(), index);
    return look_up_among<Entries>(table.data(), index);
  }
};

#endif

inline void look_up(const uint8_t* in, int64_t rows, int64_t columns, const Table& table,
                    uint8_t* out, int64_t out_stride) {
  map_rows(LookUp<256>{table}, in, rows, columns, out, out_stride);
}

/// The upper four bits of each byte in its lower four, with rubbish above them. It multiplies,
/// because a shift would compete with the shuffles for their ports.
HWY_INLINE U8 shift_down_four(U8 bytes) {
  constexpr hn::ScalableTag<uint16_t> kU16;
  return hn::BitCast(kU8, hn::MulHigh(hn::BitCast(kU16, bytes), hn::Set(kU16, 1 << 12)));
}

class SmoothLookUp {
 public:
  HWY_INLINE explicit SmoothLookUp(const SmoothTable& table)
      : remainders_{table.remainders},
        bases_(hn::LoadDup128(kU8, table.bases.data())),
        knees_{hn::Set(kU8, table.knees[0]), hn::Set(kU8, table.knees[1])} {}

  HWY_INLINE U8 operator()(U8 q) const {
    const U8 both = remainders_(q);
    const auto own = hn::IfNegativeThenElse(
        hn::BitCast(kI8, q), hn::BitCast(kI8, shift_down_four(both)), hn::BitCast(kI8, both));
    const U8 low_bits = hn::Set(kU8, 15);
    const U8 base = hn::TableLookupBytes(bases_, hn::And(shift_down_four(q), low_bits));
    const U8 line = hn::Add(hn::SaturatedSub(q, knees_[0]), hn::SaturatedSub(q, knees_[1]));
    return hn::Add(hn::Add(line, base), hn::And(hn::BitCast(kU8, own), low_bits));
  }

 private:
  LookUp<128> remainders_;
  U8 bases_;
  U8 knees_[2];
};

inline void look_up_smooth(uint8_t* bytes, int64_t count, const SmoothTable& table) {
  map_rows(SmoothLookUp(table), bytes, 1, count, bytes, 0);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
