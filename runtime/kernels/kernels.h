// The inner loops, as one table of functions for each instruction set. They know no shapes beyond
// their arguments, allocate nothing, and touch no byte outside the ranges that they are given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/base/geometry.h"
#include "runtime/kernels/attention_args.h"
#include "runtime/kernels/byte_shuffle.h"
#include "runtime/kernels/epilogue.h"
#include "runtime/kernels/float_depthwise.h"
#include "runtime/kernels/functions.h"
#include "runtime/kernels/quad_args.h"
#include "runtime/kernels/sparse_args.h"

namespace qatc::runtime {

/// How a 32-bit word of the input meets a 32-bit word of the weights.
enum class Product : uint8_t {
  PairSafeBytes,  ///< Four uint8 times four int8; each pair of products fits int16.
  AnyBytes,
  BundledBytes,  ///< Pair-safe bytes, of which several words are added in int16; see bundles.h.
  Shorts,        ///< Two int16 times two int16.
  PairedShorts,  ///< The same, with fewer multiplications; see simd/paired_products.h.
  Floats,
};

/// Words of a window that are neighbours, in the input and among the weights.
struct Segment {
  int32_t offset;  ///< Bytes from the pixel's place in the input.
  int32_t first_word;
  int32_t words;
  int32_t bundles = 0;  ///< For BundledBytes: where its entry is in a block's index.
};

/// How many words a bundle may have. The first is a *long* one, only for tokens of under 8 bits.
constexpr std::array<int, 4> kBundleSizes = {8, 3, 2, 1};
/// A span's entry in the index starts with the number of its bundles of each size but the last.
constexpr int64_t kBundleHeader = kBundleSizes.size() - 1;
/// In a wider block, too few words would fit together in every channel.
constexpr int64_t kMostBundledChannels = 16;

/// A rectangle of output pixels whose windows have the same taps.
struct Region {
  int64_t input;  ///< The place of its first pixel, in bytes.
  int64_t first_pixel;
  int64_t rows, columns;
  std::span<const Segment> segments;
  int64_t words;     ///< Of all segments.
  int64_t bias = 0;  ///< Where its own bias is, from the Destination's.
};

/// A convolution as a matrix product whose left side is never built.
struct GemmArgs {
  Product product;
  const std::byte* input;
  std::span<const Region> regions;
  int64_t row_step, column_step;  ///< Bytes between the places of neighbouring pixels.
  int64_t out_width;
  int64_t words;
  const std::byte* weights;  ///< [block][word][channel]; see Kernels::block_width.
  Destination out;
  /// Scratch. With tiles, for products of bytes: `panel_bytes(words)`. For paired bytes: the copies
  /// of the tokens.
  std::byte* panel = nullptr;
  Rows<const uint16_t> bundles;  ///< For BundledBytes: the index of each whole block.
  bool may_pipeline = false;     ///< If the CPU has spare adders, to work beside the next tile.
  bool is_in_quads = false;      ///< Whether each row has four pixels, and is [word][pixel].

  /// Whether its pixels are whole rows that all have every word, and the Destination's bias. A band
  /// between others that skip their padding has every word too, but a bias of its own.
  bool is_uniform() const {
    return regions.size() == 1 && regions[0].words == words && regions[0].bias == 0;
  }
};

/// The pipelined product's tile is so short that its weights must come from the first-level cache.
constexpr int64_t kMostPipelinedWords = 144;

/// On quads, it has code for no more channels than this.
constexpr int64_t kMostQuadOutputs = 48;

/// The words during which it narrows a tile, and so the fewest that it takes. An addition has four
/// times the instructions of plain narrowing. Layers that read quads have words to spare.
constexpr int pipeline_lead(bool adds, bool is_in_quads) {
  return adds ? 16 : (is_in_quads ? 8 : 4);
}

/// What a kernel on matrix tiles takes at a time. It reads whole tiles of words, so that many must
/// be readable from the last block's last word on.
constexpr int64_t kTileWords = 16;
constexpr int64_t kTilePixels = 32;
constexpr int64_t panel_bytes(int64_t words) {
  return kTilePixels * round_up(words, kTileWords) * 4;
}

constexpr int kMostIm2colBytes = 32;

/// For each column of windows, copies the bytes that they take of each input row end to end. From
/// the start of such a row, it reads and writes up to kMostIm2colBytes.
struct Im2colArgs {
  const uint8_t* input;
  int64_t rows, columns;
  int64_t row_bytes;              ///< Of a window.
  int64_t row_step, column_step;  ///< In the input.
  std::byte* out;                 ///< [column][row][byte]
};

/// The outputs of one Winograd tile.
struct Tile {
  int32_t image;
  int32_t y, x;           ///< The top left corner.
  int16_t height, width;  ///< At most m.
};

/// Where a tile has fewer than m outputs. Only its m-th column of outputs needs its last column of
/// coefficients, and likewise for rows. In this order, the tiles that need a coefficient are
/// neighbours.
enum class Crop : uint8_t { Right, None, Below, Both };

/// The words of a Winograd product: two input channels each, padded with zero weights.
constexpr int64_t winograd_words(int64_t channels) { return round_up(channels, 8) / 2; }

/// Whether a word of PairedShorts and the next but one are a pair. Of every eight words, the pairs
/// start at 0, 1, 4 and 5, for as many as there are.
constexpr bool starts_pair(int64_t word, int64_t word_pairs) {
  return word % 4 < 2 && word % 8 / 4 * 2 + word % 4 < word_pairs;
}

/// A narrow block leaves room for a tall register tile, which reads the weights half as often.
constexpr int kPairedVectors = 2;

constexpr int64_t kMostCoefficients = 36;  ///< Of a tile.

/// With an online weight transform: the words that are transformed at a time, and their room.
constexpr int64_t kOnlineWords = 16;
constexpr int64_t online_weight_bytes(int64_t block) { return 12 * kOnlineWords * block * 4; }

/// With 32 registers, the taps of an even word are stored plus this, so that they have no sign.
constexpr int16_t kLowTapOffset = 128;

/// F(m, 3) over a run of tiles, with n = (m + 2)^2 coefficients each, column by column.
struct WinogradArgs {
  int32_t m;          ///< 2, 3 or 4.
  Product product;    ///< Shorts or PairedShorts.
  const Tile* tiles;  ///< In the order of their Crop.
  int64_t tile_count;
  std::array<int64_t, 4> starts;  ///< The first tile of each Crop.
  const uint8_t* input;
  const uint8_t* padding;  ///< One pixel of zero points.
  int64_t height, width, channels, pad_top, pad_left;
  int64_t out_height, out_width;
  /// [block][n][1 + word][channel]. For PairedShorts, a block has `kPairedVectors`, and the first
  /// word is the weights' correction. With `online_weights`, it is the int8 taps:
  /// [block][word][vector][tap][lane][2], or with 32 registers
  /// [vector][column][two words][row][lane][2][word of the two].
  const std::byte* weights;
  std::byte* online_weights;  ///< Scratch if F(4,3) is to transform the weights itself, or null.
  /// Scratch: [n][`plane_bytes`]; see simd/winograd_planes.h.
  std::byte* coefficients;
  int64_t plane_bytes;
  std::byte* columns;    ///< Scratch: one tile's coefficients.
  int32_t* corrections;  ///< Scratch, for PairedShorts: [tile][kMostCoefficients].
  int32_t* products;     ///< Scratch: [tile][kMostCoefficients][block].
  Destination out;

  /// The first and the end of the tiles that need a coefficient.
  Pair tiles_with(bool in_last_row, bool in_last_column) const {
    const auto start = [&](Crop crop) { return starts[static_cast<size_t>(crop)]; };
    const int64_t first = in_last_column ? start(Crop::None) : 0;
    if (in_last_row) return {first, start(Crop::Below)};
    return {first, in_last_column ? start(Crop::Both) : tile_count};
  }
};

/// A stem takes RGB at stride 2. Each 2x2 pixels are a *cell* of 12 channels, which is 6 words as
/// int16. On cells, a kernel of up to 8x8 is one of 4x4 at stride 1.
constexpr int64_t kCellWords = 6;
constexpr int64_t kCellBytes = 16;  ///< Of uint8, with the room that is left to the next cell.

/// Whether a word of a coefficient's weights is zero unless the kernel has eight taps. Along an
/// axis, the last coefficient takes only the fourth cell, whose second pixel meets the eighth tap.
constexpr bool needs_eight_taps(int column, int row, int word) {
  return (row == 5 && word >= 3) || (column == 5 && word % 3 == 2);
}

/// Some output rows of one image of a stem, by F(3,4); see simd/winograd_stem.h.
struct WinogradStemArgs {
  const uint8_t* cells;  ///< With their padding, and enough of them for whole tiles.
  int64_t row_bytes;
  int64_t out_height, out_width;
  bool has_eight_taps;       ///< Along either axis.
  const std::byte* weights;  ///< [two vectors of channels][coefficient][word][channel]
  Destination out;
};

/// Whole rows of a depthwise convolution over an input that is already padded. A block is
/// 4 * lanes channels, and reading one from any pixel must be safe.
struct DepthwiseArgs {
  Product product;
  const uint8_t* input;
  int64_t rows, columns;
  int64_t row_step, column_step;  ///< Bytes between the windows of neighbouring outputs.
  const int32_t* offsets;         ///< Of the taps, padded to whole quads.
  int64_t taps;
  int64_t side;              ///< Of a square kernel, or else 0.
  const std::byte* weights;  ///< [block][quad][channel][4]
  Destination out;           ///< Here and in `weights`, channels are in `depthwise_slot` order.
};

/// Some pixels of a convolution in narrow groups; see simd/grouped.h. Its input is padded, and is
/// read in blocks, as that of DepthwiseArgs is.
struct GroupedArgs {
  Product product;
  const uint8_t* input;
  std::span<const int64_t> windows;  ///< Where each pixel's starts in the input.
  std::span<const int64_t> taps;     ///< Where each is in a window.
  int64_t group_words;               ///< 1, 2 or 4.
  const std::byte* weights;          ///< [block][tap][rotation][output of a lane][lane][4]
  Destination out;                   ///< Its terms are in `depthwise_slot` order.
};

/// Some output rows of one image of a depthwise convolution; see simd/sliding_depthwise.h.
struct SlidingDepthwiseArgs {
  const uint8_t* input;
  int64_t height, width, channels;
  uint8_t padding;
  Pair stride, dilation, margin;
  int64_t first_row, end_row, out_width;
  int64_t rows_at_once;  ///< 1 or 2.
  int64_t run;           ///< The outputs of a row that one strip serves.
  std::byte* strip;      ///< Scratch: [quad of rows][column][4 vectors of words].
  int64_t quads, strip_columns;
  const int32_t* offsets;  ///< Of each tap's word in the strip.
  int64_t taps;
  const std::byte* weights;  ///< [block][tap][vector of channels][row][channel][4]
  Destination out;           ///< Here and in `weights`, channels are in `depthwise_slot` order.
};

/// Some output rows of one image of a 3x3 depthwise convolution; see simd/depthwise_3x3.h. It has
/// at least one block of channels, and the last block ends at the last channel, so two may overlap.
struct Depthwise3x3Args {
  const uint8_t* input;
  const uint8_t* padding;  ///< One pixel of zero points.
  int64_t height, width;
  int64_t stride;  ///< 1 or 2, along both axes.
  Pair margin;
  int64_t first_row, end_row, out_width;
  const std::byte* weights;  ///< [block][row][channel][4]
  Destination out;           ///< Here and in `weights`, channels are in `depthwise_slot` order.
};

/// One vector of bytes of every output row. Places are in bytes, from the start of a row.
struct FlatColumn {
  int64_t left;  ///< Of the left taps. They may start before the row.
  int64_t output;
  int64_t slot;  ///< Of its first channel, among the weights and terms.
  /// For each tap, a bit for each byte that is in the row. With stride 2, the bytes that run on
  /// into a second pixel have their taps one pixel further on, and their bits in the second three.
  uint64_t inside[2][3];
  bool is_masked;  ///< Whether any of the first three lacks a bit.
};

/// Some output rows of one image of a 3x3 depthwise convolution; see simd/flat_depthwise.h.
struct FlatDepthwiseArgs {
  const uint8_t* input;
  int64_t height, row_bytes, channels;
  int64_t ahead;     ///< From a left tap to the bytes to prefetch.
  uint32_t padding;  ///< Its byte, four times.
  int64_t stride;    ///< 1 or 2.
  int64_t top;       ///< The input row at which the first windows start.
  int64_t out_rows;
  std::span<const FlatColumn> columns;
  const std::byte* weights;  ///< [block][row][channel][4]
  Destination out;           ///< Its pixels are whole rows. Channels are in `depthwise_slot` order.
};

/// The channels that sliding_depthwise takes in whole blocks. If no more than half a block is left,
/// its weights and terms stand twice in the last block, for two rows. Halves need two 128-bit
/// lanes.
constexpr int64_t sliding_whole_channels(int64_t channels, int64_t lanes) {
  return round_up(channels - (lanes > 4 ? 2 * lanes : 0), 4 * lanes);
}

/// Where byte interleaving, which stays inside 128-bit lanes, leaves a channel of a block.
constexpr int64_t depthwise_slot(int64_t channel, int64_t lanes) {
  return channel % 16 / 4 * lanes + channel / 16 * 4 + channel % 4;
}

/// The pixels of one pooling window that lie inside the image.
template <class T>
struct Patch {
  const T* first;
  int64_t rows, columns;
  int64_t row_step, column_step;
  int64_t channels;
};

struct Kernels {
  std::string_view isa;
  int64_t lanes;          ///< 32-bit lanes of a vector; 0 in the scalar reference.
  int64_t block;          ///< The output channels of a register tile.
  bool has_dot_product;   ///< Multiplies four bytes into an int32 in one instruction.
  bool has_tiles;         ///< Multiplies whole matrices of bytes in one instruction.
  bool has_spare_adders;  ///< It has more vector adders than multipliers.
  bool halves_vectors;    ///< It computes a vector in two halves, as Zen 4 does with AVX-512.
  bool has_byte_permute;  ///< Looks bytes up faster than it rescales them.
  int32_t input_offset;   ///< What byte products subtract from each input, for the bias to undo.
  int32_t word_pairs;     ///< In every eight words of PairedShorts; 0 if it has no such product.

  // The scalar reference has none of these fourteen: see reference_conv.cc and token_linear.cc.
  void (*gemm)(const GemmArgs&);
  void (*sparse)(const SparseArgs&);  ///< With AVX-512 VNNI, it needs VBMI2.
  void (*winograd)(const WinogradArgs&);
  void (*winograd_stem)(const WinogradStemArgs&);
  void (*grouped)(const GroupedArgs&);
  void (*depthwise)(const DepthwiseArgs&);
  void (*depthwise_3x3)(const Depthwise3x3Args&);
  void (*sliding_depthwise)(const SlidingDepthwiseArgs&);  ///< Needs the dot product.
  void (*flat_depthwise)(const FlatDepthwiseArgs&);        ///< Needs AVX-512 VNNI.
  void (*quad_expansion)(const QuadExpansionArgs&);
  void (*quad_depthwise)(const QuadDepthwiseArgs&);
  /// Tells whether all that it read was finite. Needs AVX-512 VNNI.
  bool (*stem_windows)(const StemWindowsArgs&);
  void (*float_depthwise)(const FloatDepthwiseArgs&);
  void (*im2col)(const Im2colArgs&);

  /// This and the next tell whether all that they read was finite.
  bool (*quantize)(const float* in, int64_t count, float inverse_scale, OutputStage, uint8_t* out);
  /// Quantizes `count` pixels from three planes that are `plane` apart, and interleaves them.
  bool (*quantize_rgb)(const float* in, int64_t plane, int64_t count, float inverse_scale,
                       OutputStage, uint8_t* out);
  void (*dequantize)(const uint8_t* in, int64_t count, float scale, int32_t zero_point, float* out);
  /// This and the next read dense rows, and write them `out_stride` apart.
  void (*rescale)(const uint8_t* in, int64_t rows, int64_t columns, const Rescale&, uint8_t* out,
                  int64_t out_stride);
  void (*rescale_fixed_point)(const uint8_t* in, int64_t rows, int64_t columns,
                              const FixedPointRescale&, uint8_t* out, int64_t out_stride);
  void (*add)(const uint8_t* a, const uint8_t* b, int64_t count, const Addition&, uint8_t* out);
  /// Multiplies each of the dense rows of `a` by the one row `b`.
  void (*multiply)(const uint8_t* a, const uint8_t* b, int64_t rows, int64_t columns,
                   const Multiplication&, uint8_t* out);
  /// narrow(centred(in) * multipliers[c] + offsets[c]) over rows of `channels`.
  void (*affine)(const uint8_t* in, int64_t rows, int64_t channels, int32_t zero_point,
                 const float* multipliers, const float* offsets, OutputStage, uint8_t* out);
  /// Reads dense rows and writes them `out_stride` apart. One row may be looked up in place.
  void (*look_up)(const uint8_t* in, int64_t rows, int64_t columns, const Table&, uint8_t* out,
                  int64_t out_stride);
  /// In place. The scalar reference has none.
  void (*look_up_smooth)(uint8_t* bytes, int64_t count, const SmoothTable&);
  void (*max_pool)(const Patch<uint8_t>&, uint8_t* out);
  /// Applies `rescale` to the sum of the patch, less one zero point for each pixel.
  void (*sum_pool)(const Patch<uint8_t>&, const Rescale&, uint8_t* out);
  /// The horizontal half of a bilinear resize: one row of centred values.
  void (*blend_columns)(const uint8_t* row, const Blend* columns, int64_t count, int64_t channels,
                        int32_t zero_point, float* out);
  /// The vertical half, on two such rows: narrow(blend(top, bottom) * multiplier).
  void (*blend_rows)(const float* top, const float* bottom, int64_t count, Blend, float multiplier,
                     OutputStage, uint8_t* out);
  /// out[c * out_stride + r] = in[r * in_stride + c]
  void (*transpose)(const float* in, int64_t rows, int64_t columns, int64_t in_stride, float* out,
                    int64_t out_stride);
  void (*transpose_bytes)(const uint8_t* in, int64_t rows, int64_t columns, int64_t in_stride,
                          uint8_t* out, int64_t out_stride);
  /// The scalar reference has none.
  void (*shuffle_bytes)(const uint8_t* in, const ByteShuffle&, uint8_t* out);

  // See float_loops.h.
  void (*dequantize_weights)(const int8_t* in, int64_t count, float scale, float* out);
  void (*map)(Unary, const float* in, int64_t count, float* out);
  void (*combine)(const Binary&, const Strided<float>& x, const Strided<float>& y, int64_t rows,
                  int64_t count, Rows<float> out);
  void (*add_scaled)(const float* in, float weight, int64_t count, float* sums);
  void (*add_rows)(Rows<const float> in, int64_t rows, int64_t count, double* sums);
  void (*softmax)(const float* in, int64_t count, bool logarithm, bool safe, float* out);
  void (*normalize)(const float* in, int64_t rows, int64_t count, const Norm&, float* out);
  void (*hadamard)(const float* in, const float* gains, int64_t width, float* out);

  /// Writes `token_bytes(width)` bytes for each of `count` rows, less `centre`, which may be null.
  void (*quantize_tokens)(Rows<const float> in, int64_t count, const float* centre, int64_t width,
                          int32_t top, uint8_t* out);
  /// The same after a Hadamard transform, and with a centre. `scratch` has room for two rows.
  void (*quantize_rotated_tokens)(Rows<const float> in, int64_t count, const float* gains,
                                  const float* centre, int64_t width, int32_t top, float* scratch,
                                  uint8_t* out);
  void (*attend)(const AttentionArgs&);

  /// For profiles: does nothing but multiply and add. Returns how many products.
  int64_t (*peak)(Product, int64_t rounds);

  /// Whether it has 16 vector registers, and not 32.
  bool has_few_registers() const { return lanes > 0 && block == 2 * lanes; }
  /// Whether it is `avx512_vnni` or builds on that, and so has kernels of its own.
  bool has_wide_dot_product() const { return has_dot_product && lanes == 16; }
  bool prefers_pairs() const { return word_pairs > 0 && has_spare_adders; }
  bool pairs_bytes() const { return has_wide_dot_product() && has_spare_adders && !has_tiles; }
  /// Whether it is `sse4` or `avx2`, which have bundles and kernels of their own.
  bool is_avx2_or_older() const { return has_few_registers() && !has_dot_product; }

  /// Packed weights come in blocks of `block` channels. The last has only the vectors that it
  /// needs.
  int64_t block_width(int64_t first_channel, int64_t channels) const {
    return std::min(block, round_up(channels - first_channel, std::max<int64_t>(lanes, 1)));
  }
};

}  // namespace qatc::runtime
