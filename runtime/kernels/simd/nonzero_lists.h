// Writes and reads the lists of each pixel's nonzero inputs; see SparseScratch.
#pragma once

#include <bit>

#include "runtime/kernels/simd/products.h"

namespace qatc::runtime {

/// For each byte, the places of its set bits, a byte each.
inline constexpr auto kSetBits = [] {
  std::array<uint64_t, 256> places{};
  for (unsigned byte = 1; byte < places.size(); ++byte)
    places[byte] = places[byte & (byte - 1)] << 8 | std::countr_zero(byte);
  return places;
}();

}  // namespace qatc::runtime

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr int kMostListed = most_listed(kHasDotProduct, kInputOffset);
constexpr int64_t kPanelOutputs = panel_outputs(kLanes);

#ifdef QATC_AVX512_VNNI

/// VBMI2, which AVX-512 has had since Ice Lake and Zen 4.
inline bool can_compress() { return __builtin_cpu_supports("avx512vbmi2") != 0; }

/// Writes the chosen bytes side by side, and their numbers, which count from `first`. Returns how
/// many they are, and may write a whole vector. Only if can_compress().
HWY_INLINE int64_t compress(U8 bytes, hn::Mask<decltype(kU8)> chosen, uint8_t first,
                            uint8_t* values, uint8_t* numbers) {
  const auto store = [&](U8 all, uint8_t* to) HWY_ATTR {
    asm("vpcompressb %0, %0%{%1%}" : "+v"(all.raw) : "Yk"(chosen.raw));
    hn::StoreU(all, kU8, to);
  };
  store(bytes, values);
  store(hn::Iota(kU8, first), numbers);
  return static_cast<int64_t>(hn::CountTrue(kU8, chosen));
}

#else

inline bool can_compress() { return true; }

/// Eight bytes at a time, with one look-up for both arrays. Highway's CompressStore is slower.
HWY_INLINE int64_t compress(U8 bytes, hn::Mask<decltype(kU8)> chosen, uint8_t first,
                            uint8_t* values, uint8_t* numbers) {
  constexpr hn::Full64<uint8_t> kEight;
  alignas(kBytes) uint8_t stored[kBytes];
  hn::Store(bytes, kU8, stored);
  uint64_t bits = 0;
  hn::StoreMaskBits(kU8, chosen, reinterpret_cast<uint8_t*>(&bits));
  int64_t count = 0;
  QATC_UNROLL
  for (int i = 0; i < kBytes; i += 8, bits >>= 8) {
    const auto mask = static_cast<uint8_t>(bits);
    const uint64_t own_numbers = kSetBits[mask] + (first + i) * uint64_t{0x0101010101010101};
    const auto picks = hn::LoadU(kEight, reinterpret_cast<const uint8_t*>(&kSetBits[mask]));
    hn::StoreU(hn::TableLookupBytes(hn::Load(kEight, opaque(stored + i)), picks), kEight,
               values + count);
    std::memcpy(numbers + count, &own_numbers, 8);
    count += std::popcount(mask);
  }
  return count;
}

#endif

/// Writes one list from `at` on, and returns its end.
HWY_INLINE int64_t append_list(const uint8_t* inputs, int64_t count, uint8_t* values,
                               uint8_t* numbers, int64_t at) {
  const U8 zero = hn::Zero(kU8);
  for (int64_t i = 0; i < count; i += kBytes) {
    U8 left = load_some(kU8, inputs + i, count - i);
    do {
      const U8 part = kMostListed < UINT8_MAX ? hn::Min(left, hn::Set(kU8, kMostListed)) : left;
      at += compress(hn::Add(part, hn::Set(kU8, kInputOffset)), hn::Ne(part, zero),
                     static_cast<uint8_t>(i), values + at, numbers + at);
      left = hn::Sub(left, part);
    } while (kMostListed < UINT8_MAX && !hn::AllTrue(kU8, hn::Eq(left, zero)));
  }
  std::memset(values + at, kInputOffset, 4);  // Whichever rows these meet, they add nothing.
  return (at + 3) & ~3;
}

/// It takes copies, which no store of bytes can be thought to change.
HWY_NOINLINE inline void list_nonzeros(const SparseArgs args, const SparseScratch scratch) {
  int32_t* start = scratch.starts;
  int64_t at = 0;
  for (int64_t first = 0; first < args.channels; first += kPanelInputs) {
    const int64_t count = std::min(kPanelInputs, args.channels - first);
    for (int64_t y = args.top; y < args.bottom; ++y) {
      const uint8_t* const row = args.input + y * args.pixel_step[0] + first;
      for (int64_t x = 0; x < args.width; ++x) {
        *start++ = static_cast<int32_t>(at);
        at = append_list(row + x * args.pixel_step[1], count, scratch.values, scratch.numbers, at);
      }
    }
  }
  *start = static_cast<int32_t>(at);
}

/// Reads the lists, a word at a time. It finds a word's rows of the panel a step ahead, and loads
/// their four numbers at once, two steps ahead. Four plain loads make Zen 5 a quarter slower.
class ListReader {
 public:
  HWY_INLINE ListReader(const SparseScratch& scratch, int64_t at)
      : values_(scratch.values), numbers_(scratch.numbers) {
    seek(at);
  }

  HWY_INLINE void seek(int64_t at) {
    at_ = at - 4;
    next_numbers_ = numbers_at(at);
    advance();
  }

  HWY_INLINE void advance() {
    at_ += 4;
    // A rotation and a mask take a byte and multiply it by the length of a row.
    constexpr int kRowBits = std::countr_zero(uint64_t{kPanelOutputs});
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      rows_[i] = opaque(std::rotr(next_numbers_, 8 * i - kRowBits) & (UINT8_MAX << kRowBits));
    next_numbers_ = opaque(numbers_at(at_ + 4));
  }

  HWY_INLINE int64_t at() const { return at_; }
  HWY_INLINE I32 word() const { return broadcast_word(values_ + at_); }
  HWY_INLINE int64_t row(int i) const { return rows_[i]; }  ///< In bytes of the panel.

 private:
  HWY_INLINE uint32_t numbers_at(int64_t at) const {
    uint32_t four = 0;
    std::memcpy(&four, numbers_ + at, 4);
    return four;
  }

  const uint8_t *values_, *numbers_;
  int64_t at_ = 0;
  int64_t rows_[4] = {};
  uint32_t next_numbers_ = 0;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
