// Writes and reads the lists of each pixel's nonzero inputs; see SparseScratch.
#pragma once

#include <bit>

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

#ifdef QATC_AVX512_VNNI

/// VBMI2, which AVX-512 has had since Ice Lake and Zen 4.
inline bool has_byte_compress() { return __builtin_cpu_supports("avx512vbmi2") != 0; }

/// Moves the chosen bytes to the front. Only if has_byte_compress().
HWY_INLINE U8 compress(U8 bytes, hn::Mask<decltype(kU8)> chosen) {
  asm("vpcompressb %0, %0%{%1%}" : "+v"(bytes.raw) : "Yk"(chosen.raw));
  return bytes;
}

#else

inline bool has_byte_compress() { return kHasWideDotProduct; }  // In the emulation for tests.

HWY_INLINE U8 compress(U8 bytes, hn::Mask<decltype(kU8)> chosen) {
  return hn::Compress(bytes, chosen);
}

#endif

/// Writes one list from `at` on, and returns its end.
HWY_INLINE int64_t append_list(const uint8_t* inputs, int64_t count, uint8_t* values,
                               uint8_t* numbers, int64_t at) {
  U8 indices = hn::Iota(kU8, 0);
  for (int64_t i = 0; i < count; i += kBytes, indices = hn::Add(indices, hn::Set(kU8, kBytes))) {
    const U8 bytes = load_some(kU8, inputs + i, count - i);
    const auto is_nonzero = hn::Ne(bytes, hn::Zero(kU8));
    hn::StoreU(compress(bytes, is_nonzero), kU8, values + at);
    hn::StoreU(compress(indices, is_nonzero), kU8, numbers + at);
    at += static_cast<int64_t>(hn::CountTrue(kU8, is_nonzero));
  }
  std::memset(values + at, 0, 4);  // Whichever rows these meet, they add nothing.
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
