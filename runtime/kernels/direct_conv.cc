// Any convolution, as a matrix product that reads the input in place or from a padded band.
#include <cstring>
#include <numeric>

#include "runtime/kernels/bundles.h"
#include "runtime/kernels/conv_parts.h"
#include "runtime/kernels/sparse_conv.h"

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
      const int64_t passed = std::max<int64_t>(first, 0) / inputs;
      Word word{tap / width,
                tap % width + passed,
                (first - passed * inputs) * 4 / per_word,
                {-1, -1, -1, -1}};
      for (int64_t i = std::max<int64_t>(first, 0); i < std::min(first + per_word, length); ++i) {
        word.weights[i - first] =
            static_cast<int32_t>(i % inputs * height * width + tap + i / inputs);
      }
      words.push_back(word);
    }
  }
  return words;
}

/// The words whose taps are in these ranges, as runs. `place` gives a word's offset in the input.
/// With bundles, each run is one of their spans.
std::vector<Segment> segments_of(std::span<const Word> words, const Bundles& bundles, Range taps_y,
                                 Range taps_x, const std::function<int32_t(const Word&)>& place) {
  std::vector<Segment> segments;
  for (int32_t index = 0; index < std::ssize(words); ++index) {
    const Word& word = words[index];
    if (!taps_y.contains(word.tap_y) || !taps_x.contains(word.tap_x)) continue;
    Segment* last = segments.empty() ? nullptr : &segments.back();
    if (bundles && index % bundles.span_words() == 0) {
      const int64_t entry = index / bundles.span_words() * bundles.span_entries();
      segments.push_back({place(word), index, 1, static_cast<int32_t>(entry)});
    } else if (last && last->first_word + last->words == index &&
               last->offset + 4 * last->words == place(word)) {
      ++last->words;
    } else {
      segments.push_back({place(word), index, 1});
    }
  }
  return segments;
}

/// Neighbouring outputs along one axis, whose windows have the same taps inside the image.
struct Stretch {
  Range outputs, taps;
};

std::vector<Stretch> stretches_of(const Window& window, int axis, int64_t in, int64_t out) {
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < out; ++i) {
    const int64_t start = i * window.stride[axis] - window.padding[axis];
    const Range taps{ceil_div(std::max<int64_t>(-start, 0), window.dilation[axis]),
                     std::min(ceil_div(std::max<int64_t>(in - start, 0), window.dilation[axis]),
                              window.kernel[axis])};
    if (stretches.empty() || stretches.back().taps != taps) stretches.push_back({{i, i}, taps});
    ++stretches.back().outputs.end;
  }
  return stretches;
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
  DirectConv(const ConvLayer& source, const Kernels& kernels, WeightPool& pool)
      : layer_(with_wide_groups(source, 2 * kernels.lanes)),
        kernels_(kernels),
        final_table_(layer_, kernels),
        group_slots_(round_up(layer_.group_outputs(), kernels.lanes)),
        words_(std::ssize(words_of(layer_))),
        weights_(
            pool.take(weight_bytes() + (kernels.has_tiles ? kTileWords * kernels.block * 4 : 0))),
        terms_(layer_, kernels.input_offset, layer_.groups * group_slots_, kernels,
               [this](int64_t c) { return slot(c); }) {
    if (layer_.is_float()) {
      pack<float>();
    } else {
      pack<int8_t>();
      product_ =
          product_for({as<int8_t>(weights_.get()), static_cast<size_t>(weight_bytes())}, kernels);
      if (may_skip_padding()) sum_taps();
      if (product_ == Product::PairSafeBytes && kernels.is_avx2_or_older() && layer_.groups == 1)
        bundle();
    }
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    auto [in, out, threads] = problem;
    const Window& window = layer_.window;
    const bool padded = window.padding != Pair{0, 0};
    if (is_pointwise(window)) {
      in = {1, in.pixels(), 1, in.channels};  // No pixel needs another: any run of them will do.
      out = {1, out.pixels(), 1, out.channels};
    }
    const Band band(layer_, in);

    // A band's input and output stay in the second-level cache while the weights pass by.
    constexpr int64_t kBandBytes = 192 << 10;
    constexpr int64_t kLeastPixels = 48;
    const int64_t row_cost =
        window.stride[0] * band.row_bytes() + out.row() * layer_.epilogue.element_size();
    const int64_t band_rows = std::max(kBandBytes / row_cost, ceil_div(kLeastPixels, out.width));
    const bool by_channel = splits_channels(layer_, weight_bytes(), problem);
    const Split channels(layer_.group_outputs(), by_channel ? threads : 1, kCacheLine);
    const int64_t repeats = out.batch * channels.parts();
    const Split rows(out.height, balance(ceil_div(out.height, band_rows), repeats, threads));

    const auto layout =
        std::make_shared<Layout>(in, out, band, rows, channels, is_pointwise(window));
    if (!padded || !skip_padding(*layout)) {
      layout->copies = padded || reads_past_runs();
      const Range taps_y{0, window.kernel[0]};
      const Range taps_x{0, window.kernel[1]};
      layout->areas = {
          {{{0, out.height}, taps_y},
           {{0, out.width}, taps_x},
           words_,
           segments_of(words_of(layer_), bundles_, taps_y, taps_x, [&](const Word& word) {
             return band.offset(word.tap_y, word.tap_x, word.byte);
           })}};
    }
    int64_t products = 0;
    for (const Area& area : layout->areas)
      products += area.y.outputs.size() * area.x.outputs.size() * area.words;
    std::string name = layout->bias.empty() ? "direct" : "direct_unpadded";
    if (bundles_) name += "_bundled";
    if (widens(product_, kernels_)) name = "direct_widening";
    if (layer_.is_float()) name = "direct_float";
    return {name,
            repeats * rows.parts(),
            layout->band_bytes() + panel_size(),
            [this, layout](const Task& task) { run(*layout, task); },
            {product_, products * out.batch * out.channels * (layer_.is_float() ? 1 : 4)}};
  }

  std::optional<WeightWords> weight_words() const override {
    const int64_t tap_words = layer_.group_inputs() / 4;
    return WeightWords{
        .data = weights_.get(),
        .interleaved = kernels_.block / kernels_.lanes,
        .word_step = 1,
        .tap_step = {layer_.window.kernel[1] * tap_words, tap_words},
        .moves = {moves_.empty() ? nullptr : moves_.data(), moves_.empty() ? 0 : words_}};
  }

  Tensor unpack() const {
    Tensor weight(DType::I8, layer_.weight.shape());
    for_each_weight<int8_t>([&](const int8_t* packed, int64_t index, int64_t count) {
      std::memcpy(weight.data() + index, packed, count);
    });
    return weight;
  }

 private:
  /// A Region, in any image and before the rows are shared out.
  struct Area {
    Stretch y, x;
    int64_t words;
    std::vector<Segment> segments;
  };

  static constexpr size_t kMostAreas = 25;

  struct Layout {
    Image in, out;
    Band band;
    Split rows, channels;
    bool is_pointwise;
    bool copies = false;
    std::vector<Area> areas;
    AlignedVector<int32_t> bias;  ///< If the padding is skipped: ChannelTerms' bias for each area.

    int64_t band_bytes() const { return copies ? band.bytes(rows.largest()) : 0; }
  };

  int64_t weight_bytes() const { return layer_.groups * group_slots_ * words_ * 4; }
  int64_t panel_size() const { return kernels_.has_tiles ? panel_bytes(words_) : 0; }
  bool reads_past_runs() const {
    return 4 * words_ != layer_.depth() * size_of(layer_.weight.dtype());
  }

  int64_t slot(int64_t channel) const {
    return channel / layer_.group_outputs() * group_slots_ + channel % layer_.group_outputs();
  }

  /// Calls `action(packed elements, their index in the layer's weight, their number)`.
  template <class T, class Action>
  void for_each_weight(const Action& action) const {
    constexpr int64_t kPerWord = 4 / sizeof(T);
    const std::vector<Word> words = words_of(layer_);
    const int64_t outputs = layer_.group_outputs();
    const int64_t depth = layer_.depth();
    for (int64_t group = 0; group < layer_.groups; ++group) {
      for (int64_t block = 0; block < outputs; block += kernels_.block) {
        const int64_t width = kernels_.block_width(block, outputs);
        const int64_t first = group * outputs + block;
        const int64_t count = std::min(width, outputs - block);
        T* packed = as<T>(weights_.get()) + slot(first) * words_ * kPerWord;
        for (int64_t place = 0; place < words_; ++place, packed += width * kPerWord) {
          const auto indices = words[bundles_.word_at(block / kernels_.block, place)].weights;
          const auto take = [&](int64_t i, int64_t elements) {
            for (int64_t c = 0; c < count; ++c)
              action(packed + c * kPerWord + i, (first + c) * depth + indices[i], elements);
          };
          if (layer_.window.taps() == 1 && indices[kPerWord - 1] >= 0) {
            take(0, kPerWord);
            continue;
          }
          for (int64_t i = 0; i < kPerWord; ++i) {
            if (indices[i] >= 0) take(i, 1);
          }
        }
      }
    }
  }

  template <class T>
  void pack() {
    const T* from = layer_.weight.values<T>().data();
    for_each_weight<T>([from](T* packed, int64_t index, int64_t count) {
      std::memcpy(packed, from + index, count * sizeof(T));
    });
  }

  /// A span is a row of the window if no tap of it is ever left out, or else one tap.
  void bundle() {
    const Window& window = layer_.window;
    const bool by_row = window.dilation[1] == 1 && !may_skip_padding();
    const int64_t spans = by_row ? window.kernel[0] : window.taps();
    bundles_ =
        Bundles::arrange(as<int8_t>(weights_.get()),
                         {group_slots_ / kernels_.block, kernels_.block, spans, words_ / spans});
    if (!bundles_) return;
    product_ = Product::BundledBytes;
    if (can_run_sparse(layer_, kernels_))
      moves_ = bundles_.moves(ceil_div(group_slots_, kernels_.block));
  }

  /// Skipping needs words that keep to one tap, and pays where a tap is long. Floats do not skip:
  /// an infinite weight makes NaN of a zero.
  bool may_skip_padding() const {
    return layer_.window.padding != Pair{0, 0} && !layer_.is_float() && !kernels_.has_tiles &&
           layer_.group_inputs() % 4 == 0 && layer_.group_inputs() >= 32;
  }

  /// What each tap adds to each channel where it lies on the padding.
  void sum_taps() {
    const int64_t taps = layer_.window.taps();
    const auto padding = static_cast<uint32_t>(layer_.input_zero_point - kernels_.input_offset);
    const int8_t* weight = layer_.weight.values<int8_t>().data();
    tap_sums_.resize(taps * terms_.bias().size());
    std::vector<uint32_t> sums(taps);
    for (int64_t c = 0; padding != 0 && c < layer_.outputs(); ++c) {
      std::ranges::fill(sums, 0);
      for (int64_t input = 0; input < layer_.group_inputs(); ++input) {
        for (uint32_t& sum : sums) sum += *weight++;
      }
      for (int64_t tap = 0; tap < taps; ++tap)
        tap_sums_[tap * terms_.bias().size() + slot(c)] = padding * sums[tap];
    }
  }

  /// Cuts the image into areas that leave out their taps on the padding, if that saves enough.
  bool skip_padding(Layout& layout) const {
    if (!may_skip_padding()) return false;
    const Window& window = layer_.window;
    const auto along_y = stretches_of(window, 0, layout.in.height, layout.out.height);
    const auto along_x = stretches_of(window, 1, layout.in.width, layout.out.width);
    if (along_y.size() * along_x.size() > kMostAreas) return false;
    double share = 1;
    for (const auto* stretches : {&along_y, &along_x}) {
      int64_t taps = 0;
      for (const Stretch& each : *stretches) {
        if (each.taps.size() <= 0) return false;
        taps += each.outputs.size() * each.taps.size();
      }
      share *= static_cast<double>(taps) / static_cast<double>(stretches->back().outputs.end);
    }
    constexpr double kMostShare = 0.96;  // The narrow areas at the edges fill their tiles badly.
    if (share > kMostShare * static_cast<double>(window.taps())) return false;

    const std::vector<Word> words = words_of(layer_);
    const int64_t pixel_bytes = layout.band.pixel_bytes();
    for (const Stretch& y : along_y) {
      for (const Stretch& x : along_x) {
        const auto place = [&](const Word& word) {
          const int64_t pixel = (word.tap_y - y.taps.begin) * window.dilation[0] * layout.in.width +
                                (word.tap_x - x.taps.begin) * window.dilation[1];
          return static_cast<int32_t>(pixel * pixel_bytes + word.byte);
        };
        layout.areas.push_back({y, x, y.taps.size() * x.taps.size() * layer_.group_inputs() / 4,
                                segments_of(words, bundles_, y.taps, x.taps, place)});
        append_bias(y.taps, x.taps, layout.bias);
      }
    }
    return true;
  }

  void append_bias(Range taps_y, Range taps_x, AlignedVector<int32_t>& all) const {
    const Window& window = layer_.window;
    const size_t slots = terms_.bias().size();
    int32_t* bias = &*all.insert(all.end(), terms_.bias().begin(), terms_.bias().end());
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      if (taps_y.contains(tap / window.kernel[1]) && taps_x.contains(tap % window.kernel[1]))
        continue;
      for (size_t i = 0; i < slots; ++i)
        bias[i] = static_cast<int32_t>(bias[i] + tap_sums_[tap * slots + i]);
    }
  }

  void run(const Layout& layout, const Task& task) const {
    const Image& in = layout.in;
    const Image& out = layout.out;
    const int64_t bands = out.batch * layout.rows.parts();
    const Range channels = layout.channels[task.index / bands];
    const Range rows = layout.rows[task.index % layout.rows.parts()];
    const int64_t image = task.index % bands / layout.rows.parts();
    const Window& window = layer_.window;
    const int64_t pixel_bytes = layout.band.pixel_bytes();
    const int64_t row_bytes = layout.copies ? layout.band.row_bytes() : in.width * pixel_bytes;
    if (layout.copies) layout.band.copy(task.inputs[0], image, rows, task.scratch);
    const std::byte* input =
        layout.copies ? task.scratch : task.inputs[0] + image * in.height * row_bytes;
    // The row and the column of `input` at which the first window of the image starts.
    const Pair corner = layout.copies ? Pair{-rows.begin * window.stride[0], 0}
                                      : Pair{-window.padding[0], -window.padding[1]};

    Region regions[kMostAreas];
    size_t count = 0;
    for (int64_t bias = 0; const auto& [y, x, words, segments] : layout.areas) {
      const int64_t top = std::max(y.outputs.begin, rows.begin);
      const int64_t height = std::min(y.outputs.end, rows.end) - top;
      const int64_t in_y = corner[0] + top * window.stride[0] + y.taps.begin * window.dilation[0];
      const int64_t in_x =
          corner[1] + x.outputs.begin * window.stride[1] + x.taps.begin * window.dilation[1];
      if (height > 0) {
        regions[count++] = {in_y * row_bytes + in_x * pixel_bytes,
                            top * out.width + x.outputs.begin,
                            height,
                            x.outputs.size(),
                            segments,
                            words,
                            bias};
      }
      bias += std::ssize(terms_.bias());
    }
    if (layout.is_pointwise) std::swap(regions[0].rows, regions[0].columns);

    for (int64_t group = 0; group < layer_.groups; ++group) {
      const int64_t first = group * layer_.group_outputs() + channels.begin;
      Destination to = terms_.destination(task, image * out.height * out.width,
                                          {first, first + channels.size()}, slot(first));
      if (!layout.bias.empty()) to.bias = &layout.bias[slot(first)];
      kernels_.gemm({.product = product_,
                     .input = input + group * pixel_bytes / layer_.groups,
                     .regions = {regions, count},
                     .row_step = window.stride[0] * row_bytes,
                     .column_step = window.stride[1] * pixel_bytes,
                     .out_width = out.width,
                     .words = words_,
                     .weights = weights_.get() + slot(first) * words_ * 4,
                     .out = to,
                     .panel = task.scratch + layout.band_bytes(),
                     .bundles = bundles_.index_from(first / kernels_.block),
                     .may_pipeline = kernels_.has_spare_adders});
      final_table_.apply(to, {rows.begin * out.width, rows.end * out.width});
    }
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  int64_t group_slots_;
  int64_t words_;
  Buffer weights_;
  Bundles bundles_;
  std::vector<int16_t> moves_;
  ChannelTerms terms_;
  std::vector<uint32_t> tap_sums_;  // [tap][slot]
  Product product_ = Product::Floats;
};

double direct_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  // Narrow groups are joined until they fill two vectors. Alone in one, they are no faster.
  const int64_t least = (layer.groups > 1 ? 2 : 1) * kernels.lanes;
  const int64_t slots = std::max(round_up(layer.group_outputs(), kernels.lanes), least);
  const auto weights = static_cast<double>(layer.groups * slots * 4 * std::ssize(words_of(layer)));
  return weights * std::max(static_cast<double>(out.pixels()), cost_of_reading(1, kernels));
}

}  // namespace

constexpr ConvAlgorithm kDirectConv = {
    "direct", [](const ConvLayer&, const Kernels&) { return true; }, direct_cost,
    pack_as<DirectConv>,
    [](const PackedConv& packed) { return static_cast<const DirectConv&>(packed).unpack(); }};

}  // namespace qatc::runtime
