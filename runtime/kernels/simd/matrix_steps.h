// Arm's i8mm multiplies two words of two pixels by two words of two channels in one instruction,
// which is twice the work of a dot product.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

#if defined(QATC_I8MM)

/// From the sums of two pixels, a vector each, to two 2x2 matrices; and back.
HWY_INLINE void swap_halves(I32& upper, I32& lower) {
  const I32 left = hn::ConcatLowerLower(kI32, lower, upper);
  lower = hn::ConcatUpperUpper(kI32, lower, upper);
  upper = left;
}

template <int Rows, int Vectors>
HWY_INLINE void swap_halves(I32 (&sums)[Rows][Vectors]) {
  QATC_UNROLL
  for (int r = 0; r + 1 < Rows; r += 2) {
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) swap_halves(sums[r][v], sums[r + 1][v]);
  }
}

/// Two words of `accumulate`, on sums that are matrices. The weights keep the order that the dot
/// product reads, so one packer serves both, and are interleaved once for all the pixels.
template <int Rows, int Vectors>
HWY_INLINE void accumulate_two(I32 (&sums)[Rows][Vectors], const std::byte* const (&pixels)[Rows],
                               int64_t offset, const std::byte* weights) {
  const auto two_words = [&](int r) { return vld1_u8(as<uint8_t>(pixels[r] + offset)); };
  uint8x16_t pairs[Rows / 2];
  QATC_UNROLL
  for (int r = 0; r + 1 < Rows; r += 2) pairs[r / 2] = vcombine_u8(two_words(r), two_words(r + 1));
  QATC_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const I32 first = load_words(weights + v * kBytes);
    const I32 second = load_words(weights + (Vectors + v) * kBytes);
    const I32 channels[] = {hn::InterleaveLower(kI32, first, second),
                            hn::InterleaveUpper(kI32, first, second)};
    QATC_UNROLL
    for (int r = 0; r < Rows / 2 * 2; ++r)
      QATC_I8MM(usmmla, sums[r][v].raw, pairs[r / 2], channels[r % 2].raw);
    if constexpr (Rows % 2 == 1) {
      I32& odd = sums[Rows - 1][v];
      odd = AnyBytes::step(odd, broadcast_word(pixels[Rows - 1] + offset), first);
      odd = AnyBytes::step(odd, broadcast_word(pixels[Rows - 1] + offset + 4), second);
    }
  }
}

#endif

/// Takes the words from `offset` on two at a time, where the CPU can, and moves `offset`, `weights`
/// and `ahead` past them. It leaves at least one word before `end` to the caller.
template <class Mac, int Rows, int Vectors>
HWY_INLINE void accumulate_as_matrices([[maybe_unused]] I32 (&sums)[Rows][Vectors],
                                       [[maybe_unused]] const std::byte* const (&pixels)[Rows],
                                       [[maybe_unused]] int64_t& offset,
                                       [[maybe_unused]] int64_t end,
                                       [[maybe_unused]] const std::byte*& weights,
                                       [[maybe_unused]] Prefetcher& ahead) {
#if defined(QATC_I8MM)
  if constexpr (std::is_same_v<Mac, AnyBytes> && Rows > 1) {
    constexpr int64_t kLeastWords = 12;  // Fewer do not pay for swapping the sums twice.
    if (end - offset < 4 * kLeastWords) return;
    swap_halves(sums);
    for (; offset + 8 < end; offset += 8, weights += 2 * Vectors * kBytes) {
      accumulate_two(sums, pixels, offset, weights);
      ahead.step<2>();
    }
    swap_halves(sums);
  }
#endif
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
