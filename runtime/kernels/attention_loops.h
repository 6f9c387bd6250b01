// Rounds the keys and the values of attention, and packs them as GemmArgs::weights. Like those of
// float_loops.h, these are plain loops that the compiler vectorizes for each instruction set.
#pragma once

#include <bit>

#include "runtime/base/tokens.h"

namespace qatc::runtime::loops {

/// The most channels of a block, in any instruction set.
constexpr int64_t kWidestBlock = 64;

/// These bits order as |x| does, with NaN above all.
inline int32_t magnitude(float x) { return std::bit_cast<int32_t>(x) & INT32_MAX; }

/// round(x), for a small `x`. Unlike a cast it is defined for NaN, whose scale is NaN anyway.
inline uint32_t rounded(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  return std::bit_cast<uint32_t>(x + kRounder) - std::bit_cast<uint32_t>(kRounder);
}

/// One block of `width` keys, from [depth][width] floats. The depth is a multiple of 4. Each key
/// gets a scale at which it is pair-safe, and the sum of its integers.
inline void pack_keys(const float* __restrict transposed, int64_t depth, int64_t width,
                      uint32_t* __restrict words, float* __restrict scales,
                      int32_t* __restrict sums) {
  int32_t largest[kWidestBlock] = {};
  for (const float* a = transposed; a < transposed + depth * width; a += 2 * width) {
    for (int64_t k = 0; k < width; ++k) {
      largest[k] = std::max(std::max(largest[k], magnitude(a[k] + a[width + k])),
                            std::max(magnitude(a[k]), magnitude(a[width + k])));
    }
  }
  float inverses[kWidestBlock];
  uint32_t totals[kWidestBlock] = {};
  for (int64_t k = 0; k < width; ++k) {
    scales[k] = symmetric_scale(std::bit_cast<float>(largest[k]));
    inverses[k] = 1 / scales[k];
  }
  for (const float* x = transposed; x < transposed + depth * width;
       x += 4 * width, words += width) {
    for (int64_t k = 0; k < width; ++k) {
      const uint32_t a = rounded(x[k] * inverses[k]);
      const uint32_t b = rounded(x[width + k] * inverses[k]);
      const uint32_t c = rounded(x[2 * width + k] * inverses[k]);
      const uint32_t d = rounded(x[3 * width + k] * inverses[k]);
      totals[k] += a + b + c + d;
      words[k] = (a & 0xFF) | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24;
    }
  }
  for (int64_t k = 0; k < width; ++k) sums[k] = static_cast<int32_t>(totals[k]);
}

/// The scale of each of one block of `channels`, over `count` rows.
inline void find_value_scales(const float* __restrict rows, int64_t count, int64_t stride,
                              int64_t channels, float* __restrict scales) {
  int32_t largest[kWidestBlock] = {};
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t c = 0; c < channels; ++c)
      largest[c] = std::max(largest[c], magnitude(rows[row * stride + c]));
  }
  for (int64_t c = 0; c < channels; ++c)
    scales[c] = symmetric_scale(std::bit_cast<float>(largest[c]));
}

/// The same block as words of two int16, `width` to a pair of rows. An odd count repeats its last
/// row, which meets a weight of 0.
inline void pack_values(const float* __restrict rows, int64_t count, int64_t stride,
                        int64_t channels, const float* __restrict scales, int64_t width,
                        uint32_t* __restrict words) {
  float inverses[kWidestBlock];
  for (int64_t c = 0; c < channels; ++c) inverses[c] = 1 / scales[c];
  for (int64_t row = 0; row < count; row += 2, words += width) {
    const float* even = rows + row * stride;
    const float* odd = row + 1 < count ? even + stride : even;
    for (int64_t c = 0; c < channels; ++c)
      words[c] = (rounded(even[c] * inverses[c]) & 0xFFFF) | rounded(odd[c] * inverses[c]) << 16;
  }
}

}  // namespace qatc::runtime::loops
