// What the kernels of inverted_residual.h take.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/base/arithmetic.h"

namespace qatc::runtime {

/// A *quad* is one vector of bytes: four neighbouring pixels of a block of channels, which has one
/// for each lane.
constexpr int64_t kQuadPixels = 4;

/// A bias has the bits of this float added. Then the bits of a sum below it are the float
/// `kQuadOrigin + sum`, with no conversion, and one fused multiply-add gives `sum * multiplier`
/// with its one rounding. A negative sum gives some negative product, which is clamped to 0 all the
/// same.
constexpr float kQuadOrigin = 0x1p23F;

/// The vectors before a block's weights: that bias, the multipliers, and those times
/// `-kQuadOrigin`.
constexpr int64_t kQuadTerms = 3;

/// The expansion narrows a tile during the first words of the next, so it needs this many.
constexpr int64_t kLeastQuadWords = 4;

/// The expansion takes this many of its blocks in groups of three, and the rest in groups of two.
constexpr int64_t blocks_in_threes(int64_t blocks, bool has_few_registers) {
  return has_few_registers ? blocks % 2 * 3 : blocks - (3 - blocks % 3) % 3 * 2;
}

/// One row of an expansion, which has at least two blocks.
struct QuadExpansionArgs {
  const std::byte* input;
  int64_t pixel_step, word_step;  ///< In bytes.
  int64_t words;
  int64_t quads, blocks;
  const std::byte* weights;  ///< [group][terms, then words][block][channel]
  /// [block][quad][channel][pixel]. After each block is a quad of padding, which it leaves alone.
  std::byte* out;
};

/// The windows of a quad that have weights of their own.
constexpr int quad_windows(int64_t stride, bool has_dot_product) {
  return has_dot_product ? static_cast<int>(kQuadPixels / stride) : 1;
}

/// One row of a 3x3 depthwise convolution, whose padding is one pixel of zeros.
struct QuadDepthwiseArgs {
  std::array<const std::byte*, 3> rows;  ///< As the expansion writes them, and with padding before.
  int64_t quads, blocks;
  int64_t stride;  ///< 1 or 2. It divides `quads`.
  /// [block][terms, then rows][window][channel][4], for the windows whose middles are in one quad.
  /// A tap's byte is that of its pixel in a quad. Without a dot product, all windows share words
  /// as in depthwise_3x3_weights.h.
  const std::byte* weights;
  std::byte* out;  ///< [pixel][channel]
  /// Whether it is [quad][word of four channels][pixel][channel] instead. Needs AVX-512 VNNI.
  bool writes_quads;
};

/// The 27 bytes of a 3x3 window on RGB fill 7 words. This is the tap in each of their bytes, as
/// 9 * colour + 3 * row + column, or -1.
constexpr int8_t kStemTaps[7][4] = {{4, 5, 7, 8},     {1, 3, 2, 6},     {13, 14, 16, 17},
                                    {10, 12, 11, 15}, {22, 23, 25, 26}, {19, 21, 20, 24},
                                    {0, 9, 18, -1}};
constexpr int64_t kStemWords = std::size(kStemTaps);

/// One row of 3x3 windows at stride 2, on three planes of floats with one pixel of padding.
struct StemWindowsArgs {
  const float* input;  ///< The windows' middle row, in the first plane. Their last row follows it.
  int64_t width, plane;
  float inverse_scale;
  OutputStage stage;
  /// [word][window], with room for whole vectors. It holds the row of windows above, or zero
  /// points.
  std::byte* words;
  int64_t word_step;
};

}  // namespace qatc::runtime
