// What the convolution algorithms share.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

template <class Packed>
std::unique_ptr<PackedConv> pack_as(const ConvLayer& layer, const Kernels& kernels,
                                    WeightPool& pool) {
  return std::make_unique<Packed>(layer, kernels, pool);
}

inline bool is_depthwise(const ConvLayer& layer) {
  return layer.group_inputs() == 1 && layer.group_outputs() == 1 && !layer.is_float();
}

/// Whether each output pixel reads the input pixel in its own place, and no other.
inline bool is_pointwise(const Window& window) {
  return window.taps() == 1 && window.stride == Pair{1, 1} && window.padding == Pair{0, 0};
}

/// The cost of reading weights, which at batch 1 come from memory while the work goes on.
double cost_of_reading(double bytes, const Kernels& kernels);

/// Whether weights 2i and 2i + 1 are a safe pair for every i. Their number is even.
bool is_pair_safe(std::span<const int8_t> weights);

/// Packs a weight of [out, in] as GemmArgs has it, into zeroed memory.
void pack_rows(const Tensor& weight, const Kernels& kernels, std::byte* packed);

/// The product of bytes where no pair can overflow.
inline Product fastest_product(const Kernels& kernels) {
  return kernels.has_dot_product ? Product::AnyBytes : Product::PairSafeBytes;
}

/// The fastest exact product for these packed int8 weights, in which neighbours are paired.
Product product_for(std::span<const int8_t> packed, const Kernels& kernels);

/// Whether bytes must be widened to int16 before they are multiplied, which is slow.
inline bool widens(Product product, const Kernels& kernels) {
  return product == Product::AnyBytes && !kernels.has_dot_product;
}

/// For a window whose bytes follow each other as [row][column][channel]: where one has its weight,
/// among those of an output.
inline int64_t weight_index(const ConvLayer& layer, int64_t byte) {
  return byte % layer.group_inputs() * layer.window.taps() + byte / layer.group_inputs();
}

/// Each output's int8 weights in the order of such a window, filled up with zeros to whole words.
Tensor in_window_order(const ConvLayer& layer);

/// Those of an ungrouped layer, as GemmArgs has them.
struct WindowWeights {
  WindowWeights(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

  int64_t words;
  Buffer bytes;
  Product product;
};

/// The bias and multiplier of each output channel, where a kernel looks for them.
class ChannelTerms {
 public:
  /// The kernel multiplies inputs less `input_offset`; the bias makes up for the rest of the zero
  /// point. Channel `c` goes to `slot(c)`, of `slots`.
  ChannelTerms(const ConvLayer& layer, int32_t input_offset, int64_t slots, const Kernels& kernels,
               const std::function<int64_t(int64_t)>& slot);

  /// For `channels` of the task's output, from `pixel` on. The first of them is in `slot`.
  Destination destination(const Task& task, int64_t pixel, Range channels, int64_t slot) const;

  /// Gives a channel a second slot.
  void repeat(int64_t from_slot, int64_t to_slot) {
    bias_[to_slot] = bias_[from_slot];
    multipliers_[to_slot] = multipliers_[from_slot];
  }

  std::span<const int32_t> bias() const { return bias_; }

 private:
  Epilogue epilogue_;
  int64_t channels_, stride_;
  bool has_residual_;
  bool shrinks_;
  AlignedVector<int32_t> bias_;
  AlignedVector<float> multipliers_;
};

/// A table that ends an epilogue, looked up in a pass of its own over what a task has just written.
/// On x86 without VBMI, a lookup is fifteen to forty shuffles and blends. Inside an epilogue they
/// would all wait for its float steps, and fill the CPU's scheduler meanwhile.
class FinalTable {
 public:
  /// Whether the epilogue ends in a table, and a pass of its own is faster.
  static bool takes_from(const Epilogue& epilogue, const Kernels& kernels);

  /// If so, takes the table from the layer's epilogue.
  FinalTable(ConvLayer& layer, const Kernels& kernels);

  void apply(const Destination& out, Range pixels) const;

 private:
  const Kernels& kernels_;
  std::optional<Table> table_;
  std::optional<SmoothTable> smooth_;
};

/// The input rows that some output rows of one image read, copied with their padding.
class Band {
 public:
  /// Kernels may read this far past the last pixel.
  static constexpr int64_t kSlack = 64;

  Band(const ConvLayer& layer, const Image& in);

  int64_t pixel_bytes() const { return pixel_bytes_; }
  int64_t row_bytes() const { return row_bytes_; }
  int64_t in_rows(int64_t out_rows) const {
    return (out_rows - 1) * window_.stride[0] + window_.reach(0);
  }
  int64_t bytes(int64_t out_rows) const {
    return round_up(in_rows(out_rows) * row_bytes_ + kSlack, kCacheLine);
  }

  /// Where a tap is, from the start of its window.
  int32_t offset(int64_t tap_y, int64_t tap_x, int64_t within_pixel = 0) const;

  /// Cuts the output's rows into bands that stay in the cache.
  Split split(const ConvProblem& problem) const;

  void copy(const std::byte* images, int64_t image, Range out_rows, std::byte* to) const;

  /// Asks for the windows of `out_rows` rows, which are not dilated, from their copy at `band`.
  Im2colArgs windows(const std::byte* band, int64_t out_rows, int64_t out_width,
                     std::byte* to) const {
    return {.input = as<uint8_t>(band),
            .rows = in_rows(out_rows),
            .columns = out_width,
            .row_bytes = window_.kernel[1] * pixel_bytes_,
            .row_step = row_bytes_,
            .column_step = window_.stride[1] * pixel_bytes_,
            .out = to};
  }

 private:
  Window window_;
  Image in_;
  int fill_;
  int64_t pixel_bytes_;
  int64_t row_bytes_;
};

/// Whether threads take some output channels each, and not some pixels.
bool splits_channels(const ConvLayer& layer, int64_t weight_bytes, const ConvProblem& problem);

/// The least count from `count` up that gives every thread as many of `count * repeats` tasks.
int64_t balance(int64_t count, int64_t repeats, int64_t threads);

}  // namespace qatc::runtime
