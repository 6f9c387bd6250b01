// A 3x3 convolution of stride 1 by exact integer Winograd; the inner loops are in simd/winograd.h.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// The weight transforms, scaled to integers: by 2 for F(2,3), and by 24 for F(4,3), but for its
/// last row, whose missing factor of 4 is in the output transform. That keeps the results in int16.
template <int M>
constexpr int16_t kWeightTransform[M + 2][3] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
template <>
constexpr int16_t kWeightTransform<4>[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                               {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

/// out[i] = g[0] * a[i] + g[1] * a[step + i] + g[2] * a[2 * step + i], for i below `count`.
inline void combine(const int16_t (&g)[3], const int16_t* __restrict a, int64_t step, int64_t count,
                    int16_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<int16_t>(g[0] * a[i] + g[1] * a[step + i] + g[2] * a[2 * step + i]);
  }
}

/// The largest |coefficient| of a tile of uint8, with any signs.
template <int M>
constexpr int kLargestInput = (M == 4 ? 68 : 4) * 255;

template <int M>
class WinogradConv final : public PackedConv {
 public:
  WinogradConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        words_(winograd_words(layer.group_inputs())),
        weights_(pool.take(offset_of(round_up(layer.outputs(), kernels.lanes)))),
        padding_(layer.group_inputs(), layer.input_zero_point),
        terms_(layer, 0, layer.outputs(), kernels, [](int64_t c) { return c; }),
        product_(kernels.has_spare_adders ? Product::PairedShorts : Product::Shorts) {
    for (int64_t first = 0; first < layer.outputs(); first += kernels.block)
      pack_block(layer, first);
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    if (std::max({out.batch, out.height, out.width}) > INT32_MAX - M)
      fail("its input is too large");
    std::vector<Tile> tiles;
    for (int32_t image = 0; image < out.batch; ++image) {
      for (int32_t y = 0; y < out.height; y += M) {
        for (int32_t x = 0; x < out.width; x += M) tiles.push_back({image, y, x});
      }
    }
    // A run's coefficients stay in the second-level cache while the weights pass by, but a run is
    // never so short that it waits for them. Threads share whichever of the two is smaller.
    constexpr int64_t kRunBytes = 192 << 10;
    const int64_t count = std::ssize(tiles);
    const int64_t vectors = ceil_div(words_, kernels_.lanes);
    const int64_t longest = std::clamp<int64_t>(kRunBytes / (kCoefficients * words_ * 4), 30, 36);
    const bool by_channel = count <= longest * (threads - 1) && out.channels > count;
    const Split channels(out.channels, by_channel ? threads : 1, kCacheLine);
    const Split runs(count, balance(ceil_div(count, longest), channels.parts(), threads));
    // An odd number of cache lines apart, the planes do not compete for the sets of the cache.
    const int64_t plane_bytes =
        (ceil_div(runs.largest() * vectors * kernels_.lanes * 4, kCacheLine) | 1) * kCacheLine;
    const int64_t correction_bytes = round_up(runs.largest() * kCoefficients * 4, kCacheLine);
    const int64_t product_bytes =
        runs.largest() * kCoefficients * kernels_.block_width(0, out.channels) * 4;

    std::vector<std::array<int64_t, 4>> starts(runs.parts());
    for (int64_t i = 0; i < runs.parts(); ++i)
      starts[i] = sort_by_overhang(std::span(tiles).subspan(runs[i].begin, runs[i].size()), out);

    const auto run = [=, this, tiles = std::move(tiles)](const Task& task) {
      const Range range = runs[task.index % runs.parts()];
      const Range slice = channels[task.index / runs.parts()];
      kernels_.winograd({.m = M,
                         .product = product_,
                         .tiles = &tiles[range.begin],
                         .tile_count = range.size(),
                         .starts = starts[task.index % runs.parts()],
                         .input = task.in<uint8_t>(),
                         .padding = padding_.data(),
                         .height = in.height,
                         .width = in.width,
                         .channels = in.channels,
                         .pad_top = layer_.window.padding[0],
                         .pad_left = layer_.window.padding[1],
                         .out_height = out.height,
                         .out_width = out.width,
                         .weights = weights_.get() + offset_of(slice.begin),
                         .coefficients = task.scratch + product_bytes + correction_bytes,
                         .plane_bytes = plane_bytes,
                         .corrections = as<int32_t>(task.scratch + product_bytes),
                         .products = as<int32_t>(task.scratch),
                         .out = terms_.destination(task, 0, slice, slice.begin)});
    };
    return {
        sformat("winograd{}{}", M, product_ == Product::PairedShorts ? "_paired" : ""),
        runs.parts() * channels.parts(),
        product_bytes + correction_bytes + kCoefficients * plane_bytes,
        run,
        {product_, out.batch * along(out.height) * along(out.width) * in.channels * out.channels}};
  }

 private:
  static constexpr int64_t kCoefficients = int64_t{M + 2} * (M + 2);

  /// The coefficients that the tiles along one axis need.
  static int64_t along(int64_t outputs) {
    return ceil_div(outputs, M) * (M + 2) - (outputs % M != 0 ? 1 : 0);
  }

  /// Returns where the tiles of each Overhang start.
  static std::array<int64_t, 4> sort_by_overhang(std::span<Tile> tiles, const Image& out) {
    const auto overhang = [&](const Tile& tile) {
      const bool right = tile.x + M > out.width;
      if (tile.y + M > out.height) return right ? Overhang::Both : Overhang::Below;
      return right ? Overhang::Right : Overhang::None;
    };
    std::ranges::stable_sort(tiles, {}, overhang);
    std::array<int64_t, 4> starts{};
    for (size_t i = 0; i < starts.size(); ++i)
      starts[i] =
          std::ranges::lower_bound(tiles, static_cast<Overhang>(i), {}, overhang) - tiles.begin();
    return starts;
  }

  int64_t offset_of(int64_t channel) const { return channel * kCoefficients * (1 + words_) * 4; }

  void pack_block(const ConvLayer& layer, int64_t first) {
    const int64_t width = kernels_.block_width(first, layer.outputs());
    const int64_t plane = 2 * words_ * width;
    const std::vector<int16_t> taps = gather_taps(layer, first, width);
    std::vector<int16_t> columns(3 * plane);
    auto* to = as<int16_t>(weights_.get() + offset_of(first));
    for (const auto& horizontal : kWeightTransform<M>) {
      for (int64_t y = 0; y < 3; ++y) {
        combine(horizontal, &taps[3 * y * plane], plane, plane, &columns[y * plane]);
      }
      for (const auto& vertical : kWeightTransform<M>) {
        combine(vertical, columns.data(), plane, plane, to + 2 * width);
        if (product_ == Product::PairedShorts && !pair_up(to, width)) product_ = Product::Shorts;
        to += 2 * width + plane;
      }
    }
  }

  /// One block's weights as [tap][word][channel][2].
  std::vector<int16_t> gather_taps(const ConvLayer& layer, int64_t first, int64_t width) const {
    const int64_t inputs = layer.group_inputs();
    const int64_t channels = std::min(width, layer.outputs() - first);
    const int64_t plane = 2 * words_ * width;
    const int8_t* weights = layer.weight.values<int8_t>().data() + first * inputs * 9;
    std::vector<int16_t> taps(9 * plane);
    for (int64_t i = 0; i < inputs; i += 2) {
      for (int64_t t = 0; t < 9; ++t) {
        const int8_t* from = weights + i * 9 + t;
        int16_t* to = &taps[t * plane + i * width];
        for (int64_t c = 0; c < channels; ++c, from += inputs * 9) {
          to[2 * c] = int16_t{from[0]};
          to[2 * c + 1] = i + 1 < inputs ? int16_t{from[9]} : int16_t{0};
        }
      }
    }
    return taps;
  }

  /// Writes the correction of PairedShorts ahead of one coefficient's words. Says whether each
  /// paired weight can be added to any input within int16.
  bool pair_up(int16_t* packed, int64_t width) const {
    std::vector<uint32_t> halves(2 * width);
    int16_t largest = 0;
    for (int64_t word = 0; word < words_; word += 4) {
      const int16_t* first = packed + (1 + word) * 2 * width;
      const int16_t* last = first + 6 * width;
      for (int64_t i = 0; i < 2 * width; ++i) {
        halves[i] -= static_cast<uint32_t>(first[i] * last[i]);
        largest = std::max<int16_t>(
            largest, static_cast<int16_t>(std::max(std::abs(first[i]), std::abs(last[i]))));
      }
    }
    for (int64_t c = 0; c < width; ++c) {
      const uint32_t correction = halves[2 * c] + halves[2 * c + 1];
      std::memcpy(packed + 2 * c, &correction, sizeof correction);
    }
    return largest + kLargestInput<M> <= INT16_MAX;
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  int64_t words_;
  Buffer weights_;
  std::vector<uint8_t> padding_;
  ChannelTerms terms_;
  Product product_;
};

/// The largest |sum of input * weight| that any uint8 input can give.
int64_t largest_raw_sum(const ConvLayer& layer) {
  const auto weights = layer.weight.values<int8_t>();
  int64_t largest = 0;
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    int32_t sum = 0;
    int32_t magnitude = 0;
    for (const int8_t weight : weights.subspan(c * layer.depth(), layer.depth())) {
      sum += weight;
      magnitude += std::abs(weight);
    }
    largest = std::max(largest, (int64_t{magnitude} + std::abs(sum)) / 2);
  }
  return 255 * largest;
}

template <int M>
bool fits_winograd(const ConvLayer& layer, const Kernels& kernels) {
  // The transforms scale a sum by this power of two times an odd number, and int32 keeps the rest.
  constexpr int64_t kLimit = int64_t{1} << (31 - (M == 4 ? 6 : 2));
  const Window& window = layer.window;
  return !layer.is_float() && layer.groups == 1 && window.kernel == Pair{3, 3} &&
         window.stride == Pair{1, 1} && window.dilation == Pair{1, 1} &&
         layer.group_inputs() >= 2 * kernels.lanes && layer.depth() < (1 << 23) &&
         (layer.depth() * 128 * 255 < kLimit || largest_raw_sum(layer) < kLimit);
}

template <int M>
double winograd_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  if (kernels.has_tiles) return HUGE_VAL;  // Tiles multiply bytes alone, and 8 times as fast.
  // For each coefficient and channel.
  const double input_transform = kernels.has_dot_product ? 8 : 4;
  const double output_transform = kernels.has_dot_product ? 10 : 5;
  const double product = kernels.has_spare_adders ? 1.6 : (kernels.has_dot_product ? 2 : 1.25);
  const auto inputs = static_cast<double>(layer.group_inputs());
  const auto outputs = static_cast<double>(layer.outputs());
  const auto tiles =
      static_cast<double>(out.batch * ceil_div(out.height, M) * ceil_div(out.width, M));
  const double products = inputs * outputs * std::max(tiles * product, cost_of_reading(2, kernels));
  return (M + 2) * (M + 2) *
         (products + tiles * (inputs * input_transform + outputs * output_transform));
}

}  // namespace

constexpr ConvAlgorithm kWinograd2Conv = {"winograd2", fits_winograd<2>, winograd_cost<2>,
                                          pack_as<WinogradConv<2>>};
constexpr ConvAlgorithm kWinograd4Conv = {"winograd4", fits_winograd<4>, winograd_cost<4>,
                                          pack_as<WinogradConv<4>>};

}  // namespace qatc::runtime
