// Any convolution, as a matrix product that reads the input in place or from a padded band.
#include <cstring>
#include <numeric>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// Four bytes of a window that the kernel reads at once.
struct Word {
  int64_t tap_y, tap_x;
  int64_t byte;                    ///< From that tap's pixel; it may reach into the next pixels.
  std::array<int32_t, 4> weights;  ///< The index among an output's weights for each element, or -1.
};

/// Cuts a window into words. Where the taps of a row are neighbours in memory, words run across
/// them, which is what makes a three-channel stem efficient. A row that starts at an odd index
/// begins a byte early, so that the pairs are the ones that the compiler made safe.
std::vector<Word> words_of(const ConvLayer& layer) {
  const auto [height, width] = layer.window.kernel;
  const int64_t inputs = layer.group_inputs();
  const int64_t per_word = layer.is_float() ? 1 : 4;
  const bool across = layer.groups == 1 && layer.window.dilation[1] == 1;
  const int64_t run_taps = across ? width : 1;
  const int64_t length = run_taps * inputs;

  std::vector<Word> words;
  for (int64_t tap = 0; tap < height * width; tap += run_taps) {
    const int64_t lead = across && !layer.is_float() ? tap * inputs % 2 : 0;
    for (int64_t first = -lead; first < length; first += per_word) {
      Word word{tap / width, tap % width, first * 4 / per_word, {-1, -1, -1, -1}};
      for (int64_t i = std::max<int64_t>(first, 0); i < std::min(first + per_word, length); ++i) {
        word.weights[i - first] =
            static_cast<int32_t>(i % inputs * height * width + tap + i / inputs);
      }
      words.push_back(word);
    }
  }
  return words;
}

/// Joins groups that are narrower than a block of channels, with zero weights between them. The
/// products are as many as with padded groups, but every block is whole.
ConvLayer with_wide_groups(const ConvLayer& layer, int64_t block) {
  const int64_t joined = std::gcd(layer.groups, block / std::gcd(block, layer.group_outputs()));
  const bool pays = joined > 1 && joined * layer.group_outputs() <= block;
  if (!pays || layer.is_float() || layer.group_inputs() % 2 != 0)
    return layer;  // Pairs must stay pairs.
  ConvLayer wide = layer;
  wide.groups /= joined;
  Shape shape = layer.weight.shape();
  shape[1] *= joined;
  wide.weight = Tensor(DType::I8, shape);
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    std::copy_n(
        layer.weight.data() + c * layer.depth(), layer.depth(),
        wide.weight.data() + (c * joined + c / layer.group_outputs() % joined) * layer.depth());
  }
  return wide;
}

class DirectConv final : public PackedConv {
 public:
  DirectConv(const ConvLayer& layer, const Kernels& kernels)
      : layer_(with_wide_groups(layer, 2 * kernels.lanes)),
        kernels_(kernels),
        block_(2 * kernels.lanes),
        group_slots_(round_up(layer_.group_outputs(), block_)),
        words_(words_of(layer_)),
        weights_(DType::I8,
                 {layer_.groups * group_slots_ * std::ssize(words_) + kTileWords * block_, 4}),
        terms_(layer_, kernels.input_offset, layer_.groups * group_slots_,
               [this](int64_t c) { return slot(c); }) {
    layer.is_float() ? pack<float>() : pack<int8_t>();
    if (!layer.is_float()) product_ = product_for(weights_.values<int8_t>());
  }

  Job plan(const ConvProblem& problem) const override {
    auto [in, out, threads] = problem;
    const Window& window = layer_.window;
    const bool padded = window.padding != Pair{0, 0};
    if (window.taps() == 1 && window.stride == Pair{1, 1} && !padded) {
      in = {1, in.pixels(), 1, in.channels};  // No pixel needs another: any run of them will do.
      out = {1, out.pixels(), 1, out.channels};
    }
    const Band band(layer_, in);
    const bool reads_past_runs =
        4 * std::ssize(words_) != layer_.depth() * size_of(layer_.weight.dtype());

    // A band's input and output stay in the second-level cache while the weights pass by. Threads
    // share whichever of the input and the weights is smaller.
    constexpr int64_t kBandBytes = 192 << 10;
    constexpr int64_t kLeastPixels = 48;
    const int64_t row_cost =
        window.stride[0] * band.row_bytes() + out.row() * layer_.epilogue.element_size();
    const int64_t band_rows = std::max(kBandBytes / row_cost, ceil_div(kLeastPixels, out.width));
    const bool by_channel = weights_.bytes() > in.size() && layer_.groups == 1;
    const Split channels(layer_.group_outputs(), by_channel ? threads : 1, kCacheLine);
    const int64_t repeats = out.batch * channels.parts();
    const Split rows(out.height, balance(ceil_div(out.height, band_rows), repeats, threads));

    Layout layout{in, out, band, rows, channels, padded || reads_past_runs};
    const int64_t panel = panel_size();
    for (const Word& word : words_) {
      layout.offsets.push_back(band.offset(word.tap_y, word.tap_x, word.byte));
    }
    const int64_t pointers = rows.largest() * out.width * int64_t{sizeof(std::byte*)};
    const char* name = product_ == Product::Floats     ? "direct_float"
                       : product_ == Product::AnyBytes ? "direct_widening"
                                                       : "direct";
    return {name, repeats * rows.parts(), layout.band_bytes() + panel + pointers,
            [this, layout](const Task& task) { run(layout, task); }};
  }

 private:
  struct Layout {
    Image in, out;
    Band band;
    Split rows, channels;
    bool copies;
    std::vector<int32_t> offsets;

    int64_t band_bytes() const { return copies ? band.bytes(rows.largest()) : 0; }
  };

  int64_t panel_size() const { return kernels_.has_tiles ? panel_bytes(std::ssize(words_)) : 0; }

  int64_t slot(int64_t channel) const {
    return channel / layer_.group_outputs() * group_slots_ + channel % layer_.group_outputs();
  }

  template <class T>
  void pack() {
    constexpr int64_t kPerWord = 4 / sizeof(T);
    const int64_t step = block_ * kPerWord;
    for (int64_t c = 0; c < layer_.outputs(); ++c) {
      const T* from = layer_.weight.values<T>().data() + c * layer_.depth();
      T* to = as<T>(weights_.data()) + slot(c) / block_ * std::ssize(words_) * step +
              slot(c) % block_ * kPerWord;
      for (const Word& word : words_) {
        T elements[kPerWord];
        for (int64_t i = 0; i < kPerWord; ++i) {
          elements[i] = word.weights[i] < 0 ? T{} : from[word.weights[i]];
        }
        std::memcpy(to, elements, sizeof elements);
        to += step;
      }
    }
  }

  void run(const Layout& layout, const Task& task) const {
    const auto& [in, out, band, row_split, channel_split, copies, offsets] = layout;
    const int64_t bands = out.batch * row_split.parts();
    const Range channels = channel_split[task.index / bands];
    const Range rows = row_split[task.index % row_split.parts()];
    const int64_t image = task.index % bands / row_split.parts();
    const auto [stride_y, stride_x] = layer_.window.stride;

    const std::byte* input = task.scratch;
    if (copies) {
      band.copy(task.inputs[0], image, rows, task.scratch);
    } else {
      input = task.inputs[0] + (image * in.height + rows.begin * stride_y) * band.row_bytes();
    }
    std::byte* const panel = task.scratch + layout.band_bytes();
    auto* const pixels = as<const std::byte*>(panel + panel_size());
    const int64_t width = out.width;
    const int64_t row_step = stride_y * band.row_bytes();
    const int64_t column_step = stride_x * band.pixel_bytes();

    for (int64_t group = 0; group < layer_.groups; ++group) {
      const std::byte* row = input + group * band.pixel_bytes() / layer_.groups;
      for (int64_t y = 0; y < rows.size(); ++y, row += row_step) {
        for (int64_t x = 0; x < width; ++x) pixels[y * width + x] = row + x * column_step;
      }
      const int64_t first = group * layer_.group_outputs() + channels.begin;
      kernels_.gemm({.product = product_,
                     .pixels = pixels,
                     .pixel_count = rows.size() * width,
                     .offsets = offsets.data(),
                     .words = std::ssize(offsets),
                     .weights = weights_.data() + slot(first) * std::ssize(offsets) * 4,
                     .out = terms_.destination(task, (image * out.height + rows.begin) * width,
                                               {first, first + channels.size()}, slot(first)),
                     .panel = panel});
    }
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  int64_t block_;
  int64_t group_slots_;
  std::vector<Word> words_;
  Tensor weights_;
  ChannelTerms terms_;
  Product product_ = Product::Floats;
};

}  // namespace

std::unique_ptr<PackedConv> pack_direct(const ConvLayer& layer, const Kernels& kernels) {
  return std::make_unique<DirectConv>(layer, kernels);
}

}  // namespace qatc::runtime
