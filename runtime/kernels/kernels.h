// The inner loops, as one table of functions for each instruction set. They know no shapes beyond
// their arguments, allocate nothing, and touch no byte outside the ranges that they are given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/kernels/functions.h"

namespace qatc::runtime {

/// What becomes of a convolution's accumulators once they are multiplied.
struct Epilogue {
  enum class Kind : uint8_t { Quantized, QuantizedAdd, Float };

  Kind kind = Kind::Quantized;
  OutputStage stage;  ///< Unless Float.
  Addition addition;  ///< QuantizedAdd: `a` is the convolution, `b` the residual.
  Interval interval;  ///< Float.

  int64_t element_size() const { return kind == Kind::Float ? 4 : 1; }
};

/// A range of output channels of a channels-last image, and what is applied on the way there.
struct Destination {
  const Epilogue* epilogue;
  const int32_t* bias;       ///< Padded to whole blocks. For float weights, the bits of floats.
  const float* multipliers;  ///< Padded likewise.
  int64_t channels;
  std::byte* data;          ///< The first channel of pixel 0.
  const uint8_t* residual;  ///< Laid out like `data`.
  int64_t stride;           ///< Elements from one pixel to the next.
};

/// How a 32-bit word of the input meets a 32-bit word of the weights.
enum class Product : uint8_t {
  PairSafeBytes,  ///< Four uint8 times four int8; each pair of products fits int16.
  AnyBytes,
  Shorts,  ///< Two int16 times two int16.
  Floats,
};

/// A convolution as a matrix product whose left side is never built: word `k` of pixel `p` is at
/// `pixels[p] + offsets[k]`.
struct GemmArgs {
  Product product;
  const std::byte* const* pixels;
  int64_t pixel_count;
  const int32_t* offsets;
  int64_t words;
  const std::byte* weights;  ///< [block of 2 * lanes channels][word][channel]
  Destination out;
  std::byte* panel;  ///< With tiles, for products of bytes: scratch of `panel_bytes(words)`.
};

/// What a kernel on matrix tiles takes at a time. It reads whole tiles of words, so that many must
/// be readable from the last block's last word on.
constexpr int64_t kTileWords = 16;
constexpr int64_t kTilePixels = 32;
constexpr int64_t panel_bytes(int64_t words) {
  return kTilePixels * round_up(words, kTileWords) * 4;
}

/// One Winograd tile: the top left corner of its outputs.
struct Tile {
  int32_t image;
  int32_t y;
  int32_t x;
};

/// The input channels of a Winograd product, padded with zero weights.
constexpr int64_t winograd_depth(int64_t channels) { return round_up(channels, 4); }

/// F(m, 3) over a run of tiles, with n = (m + 2)^2 coefficients each, column by column.
struct WinogradArgs {
  int32_t m;  ///< 2 or 4.
  const Tile* tiles;
  int64_t tile_count;
  const uint8_t* input;
  const uint8_t* padding;  ///< One pixel of zero points.
  int64_t height, width, channels, pad_top, pad_left;
  int64_t out_height, out_width;
  const int16_t* weights;  ///< [block of 2 * lanes channels][n][input pair][channel][2]
  int16_t* coefficients;   ///< Scratch: [n][`plane`], a plane being [tile][depth].
  int64_t plane;
  int32_t* products;  ///< Scratch: [tile][n][2 * lanes].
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
  const std::byte* weights;  ///< [block][quad][channel][4]
  Destination out;           ///< Here and in `weights`, channels are in `depthwise_slot` order.
};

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
  int64_t lanes;         ///< 32-bit lanes of a vector; 0 in the scalar reference.
  bool has_dot_product;  ///< Multiplies four bytes into an int32 in one instruction.
  bool has_tiles;        ///< Multiplies whole matrices of bytes in one instruction.
  int32_t input_offset;  ///< What byte products subtract from each input, for the bias to undo.

  // The scalar reference has none of these three: see reference_conv.cc.
  void (*gemm)(const GemmArgs&);
  void (*winograd)(const WinogradArgs&);
  void (*depthwise)(const DepthwiseArgs&);

  void (*quantize)(const float* in, int64_t count, float inverse_scale, OutputStage, uint8_t* out);
  /// Quantizes `count` pixels from three planes that are `plane` apart, and interleaves them.
  void (*quantize_rgb)(const float* in, int64_t plane, int64_t count, float inverse_scale,
                       OutputStage, uint8_t* out);
  void (*dequantize)(const uint8_t* in, int64_t count, float scale, int32_t zero_point, float* out);
  /// Reads dense rows and writes them `out_stride` apart.
  void (*rescale)(const uint8_t* in, int64_t rows, int64_t columns, const Rescale&, uint8_t* out,
                  int64_t out_stride);
  void (*add)(const uint8_t* a, const uint8_t* b, int64_t count, const Addition&, uint8_t* out);
  /// narrow(centred(in) * multipliers[c] + offsets[c]) over rows of `channels`.
  void (*affine)(const uint8_t* in, int64_t rows, int64_t channels, int32_t zero_point,
                 const float* multipliers, const float* offsets, OutputStage, uint8_t* out);
  void (*look_up)(const uint8_t* in, int64_t count, const uint8_t* table, uint8_t* out);
  void (*max_pool)(const Patch<uint8_t>&, uint8_t* out);
  /// Applies `rescale` to the sum of the patch, less one zero point for each pixel.
  void (*sum_pool)(const Patch<uint8_t>&, const Rescale&, uint8_t* out);
  /// The horizontal half of a bilinear resize: one row of centred values.
  void (*blend_columns)(const uint8_t* row, const Blend* columns, int64_t count, int64_t channels,
                        int32_t zero_point, float* out);
  /// The vertical half: narrow(blend(top, bottom) * multiplier).
  void (*blend_rows)(const float* top, const float* bottom, int64_t count, Blend, float multiplier,
                     OutputStage, uint8_t* out);
  /// out[c * out_stride + r] = in[r * in_stride + c]
  void (*transpose)(const float* in, int64_t rows, int64_t columns, int64_t in_stride, float* out,
                    int64_t out_stride);
  void (*transpose_bytes)(const uint8_t* in, int64_t rows, int64_t columns, int64_t in_stride,
                          uint8_t* out, int64_t out_stride);

  // See float_loops.h.
  void (*map)(Unary, const float* in, int64_t count, float* out);
  void (*combine)(const Binary&, Strided<float> x, Strided<float> y, int64_t count, float* out);
  void (*softmax)(const float* in, int64_t count, bool logarithm, bool safe, float* out);
  void (*normalize)(const float* in, int64_t count, float eps, const float* gamma,
                    const float* beta, float* out);

  /// For benchmarks: does nothing but multiply and add, bytes or int16. Returns how many products.
  int64_t (*peak)(bool of_shorts, int64_t rounds);
};

}  // namespace qatc::runtime
