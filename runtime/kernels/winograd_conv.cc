// A 3x3 convolution of stride 1 by exact integer Winograd; the inner loops are in simd/winograd.h.
#include "runtime/kernels/conv_parts.h"
#include "runtime/kernels/winograd_weights.h"

namespace qatc::runtime {
namespace {

/// A tile's outputs along one axis.
struct Extent {
  int32_t first;
  int16_t size;
};

/// Cuts an axis into tiles that are as equal as they can be. A tile of fewer than M outputs saves
/// one coefficient however small it is, so 4 + 4 + 3 + 3 takes 22 where 4 + 4 + 4 + 2 takes 23.
template <int M>
std::vector<Extent> cut_into_tiles(int64_t outputs) {
  std::vector<Extent> extents;
  for (int64_t first = 0, left = ceil_div(outputs, M); left > 0; --left) {
    const int64_t size = ceil_div(outputs - first, left);
    extents.push_back({static_cast<int32_t>(first), static_cast<int16_t>(size)});
    first += size;
  }
  return extents;
}

/// Returns where the tiles of each Crop start. A whole tile has `m` outputs along each axis.
std::array<int64_t, 4> sort_by_crop(std::span<Tile> tiles, int m) {
  const auto crop = [m](const Tile& tile) {
    if (tile.height < m) return tile.width < m ? Crop::Both : Crop::Below;
    return tile.width < m ? Crop::Right : Crop::None;
  };
  std::ranges::stable_sort(tiles, {}, crop);
  std::array<int64_t, 4> starts{};
  for (size_t i = 0; i < starts.size(); ++i)
    starts[i] = std::ranges::lower_bound(tiles, static_cast<Crop>(i), {}, crop) - tiles.begin();
  return starts;
}

/// The multiplications for one input channel and one output channel.
template <int M>
int64_t products_for(const Image& out) {
  const auto along = [](int64_t outputs) {
    const int64_t tiles = ceil_div(outputs, M);
    return std::max(outputs + 2 * tiles, (M + 1) * tiles);
  };
  return out.batch * along(out.height) * along(out.width);
}

/// If `Online`, the kernel transforms the weights each time that it runs.
template <int M, bool Online = false>
class WinogradConv final : public PackedConv {
 public:
  WinogradConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        words_(winograd_words(layer.group_inputs())),
        weights_(Online ? pack_taps(layer, kernels, pool)
                        : transform_weights<M>(layer, kernels, pool)),
        padding_(layer.group_inputs(), layer.input_zero_point),
        terms_(layer, 0, layer.outputs(), kernels, [](int64_t c) { return c; }) {}

  Tensor unpack() const { return unpack_taps(weights_, layer_, kernels_); }

  std::optional<WeightWords> weight_words() const override {
    return Online ? std::optional(words_of_taps(weights_, layer_, kernels_)) : std::nullopt;
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    if (std::max({out.batch, out.height, out.width}) > INT32_MAX - M)
      fail("its input is too large");
    const std::vector<Extent> rows = cut_into_tiles<M>(out.height);
    const std::vector<Extent> columns = cut_into_tiles<M>(out.width);
    std::vector<Tile> tiles;
    for (int32_t image = 0; image < out.batch; ++image) {
      for (const auto [y, height] : rows) {
        for (const auto [x, width] : columns) tiles.push_back({image, y, x, height, width});
      }
    }
    // Threads share whichever of the tiles and the weights is smaller.
    const int64_t count = std::ssize(tiles);
    const int64_t vectors = ceil_div(words_, kernels_.lanes);
    const int64_t longest = longest_run(count);
    const bool by_channel = count <= longest * (threads - 1) && out.channels > count;
    const Split channels(out.channels, by_channel ? threads : 1, kCacheLine);
    const Split runs(count, balance(ceil_div(count, longest), channels.parts(), threads));
    // An odd number of cache lines apart, the planes do not compete for the sets of the cache.
    const int64_t plane_bytes =
        (ceil_div(runs.largest() * vectors * kernels_.lanes * 4, kCacheLine) | 1) * kCacheLine;
    const int64_t correction_bytes = round_up(runs.largest() * kMostCoefficients * 4, kCacheLine);
    const int64_t product_bytes = runs.largest() * kMostCoefficients * weights_.block * 4;
    const int64_t column_bytes = kCoefficients * vectors * kernels_.lanes * 4;
    const int64_t common_bytes =
        product_bytes + correction_bytes + kCoefficients * plane_bytes + column_bytes;

    std::vector<std::array<int64_t, 4>> starts(runs.parts());
    for (int64_t i = 0; i < runs.parts(); ++i)
      starts[i] = sort_by_crop(std::span(tiles).subspan(runs[i].begin, runs[i].size()), M);

    const auto run = [=, this, tiles = std::move(tiles)](const Task& task) {
      const Range range = runs[task.index % runs.parts()];
      const Range slice = channels[task.index / runs.parts()];
      kernels_.winograd({.m = M,
                         .product = weights_.product,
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
                         .weights = weights_.bytes.get() + slice.begin * weights_.channel_bytes,
                         .online_weights = Online ? task.scratch + common_bytes : nullptr,
                         .coefficients = task.scratch + product_bytes + correction_bytes,
                         .plane_bytes = plane_bytes,
                         .columns = task.scratch + common_bytes - column_bytes,
                         .corrections = as<int32_t>(task.scratch + product_bytes),
                         .products = as<int32_t>(task.scratch),
                         .out = terms_.destination(task, 0, slice, slice.begin)});
    };
    return {
        sformat("winograd{}{}", M,
                Online ? "_online" : (weights_.product == Product::PairedShorts ? "_paired" : "")),
        runs.parts() * channels.parts(),
        common_bytes + (Online ? online_weight_bytes(kernels_.block) : 0),
        run,
        {weights_.product, products_for<M>(out) * in.channels * out.channels}};
  }

 private:
  static constexpr int64_t kCoefficients = int64_t{M + 2} * (M + 2);

  /// A run's coefficients stay in the second-level cache while the weights pass by, but a run is
  /// never so short that it waits for them.
  int64_t longest_run(int64_t tiles) const {
    constexpr int64_t kRunBytes = 192 << 10;
    constexpr int64_t kWholeRegisterTiles = 32;
    if (kernels_.is_avx2_or_older()) return kWholeRegisterTiles;
    if (weights_.product != Product::PairedShorts)
      return std::clamp<int64_t>(kRunBytes / (kCoefficients * words_ * 4), 30, 36);
    // Pairs use weights up so fast that half a map of 7x7 tiles would wait.
    return tiles <= 49 ? std::max(tiles, kWholeRegisterTiles) : kWholeRegisterTiles;
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  int64_t words_;
  WinogradWeights weights_;
  std::vector<uint8_t> padding_;
  ChannelTerms terms_;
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

bool fits_online(const ConvLayer& layer, const Kernels& kernels) {
  return (kernels.is_avx2_or_older() || kernels.has_wide_dot_product()) &&
         layer.group_inputs() % (2 * kOnlineWords) == 0 && fits_winograd<4>(layer, kernels);
}

template <int M, bool Online = false>
double winograd_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  if (kernels.has_tiles) return HUGE_VAL;  // Tiles multiply bytes alone, and 8 times as fast.
  // Elsewhere the online transform would take the multipliers' time.
  if (Online && !kernels.is_avx2_or_older() && !kernels.prefers_pairs()) return HUGE_VAL;
  // For each coefficient and channel.
  const double input_transform = kernels.has_dot_product ? 8 : 4;
  const double output_transform = kernels.has_dot_product ? 10 : 5;
  const double product = kernels.has_dot_product ? (kernels.prefers_pairs() ? 1.6 : 2) : 1.25;
  constexpr double kWeightTransform = 3;  // For each coefficient of each weight.
  const auto inputs = static_cast<double>(layer.group_inputs());
  const auto outputs = static_cast<double>(layer.outputs());
  const auto tiles =
      static_cast<double>(out.batch * ceil_div(out.height, M) * ceil_div(out.width, M));
  // With 32 registers, the weights are transformed for every four tiles, and never paired.
  const double four_tiles = kernels.halves_vectors ? 8.5 : 10.5;
  const double online = kernels.has_few_registers() ? tiles * product + kWeightTransform
                                                    : std::ceil(tiles / 4) * four_tiles;
  const double each_weight =
      Online ? online : std::max(tiles * product, cost_of_reading(2, kernels));
  return (M + 2) * (M + 2) *
         (inputs * outputs * each_weight +
          tiles * (inputs * input_transform + outputs * output_transform));
}

}  // namespace

constexpr ConvAlgorithm kWinograd2Conv = {"winograd2", fits_winograd<2>, winograd_cost<2>,
                                          pack_as<WinogradConv<2>>};
constexpr ConvAlgorithm kWinograd3Conv = {"winograd3", fits_winograd<3>, winograd_cost<3>,
                                          pack_as<WinogradConv<3>>};
constexpr ConvAlgorithm kWinograd4Conv = {"winograd4", fits_winograd<4>, winograd_cost<4>,
                                          pack_as<WinogradConv<4>>};
constexpr ConvAlgorithm kOnlineWinograd4Conv = {
    "winograd4_online", fits_online, winograd_cost<4, true>, pack_as<WinogradConv<4, true>>,
    [](const PackedConv& packed) {
      return static_cast<const WinogradConv<4, true>&>(packed).unpack();
    }};

}  // namespace qatc::runtime
