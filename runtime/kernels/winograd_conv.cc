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

template <int M>
class WinogradConv final : public PackedConv {
 public:
  WinogradConv(const ConvLayer& layer, const Kernels& kernels)
      : layer_(layer),
        kernels_(kernels),
        block_(2 * kernels.lanes),
        depth_(winograd_depth(layer.group_inputs())),
        slots_(round_up(layer.outputs(), block_)),
        weights_(allocate(weight_bytes())),
        padding_(layer.group_inputs(), layer.input_zero_point),
        terms_(layer, 0, slots_, [](int64_t c) { return c; }) {
    const int64_t plane = depth_ * block_;
    std::vector<int16_t> taps(9 * plane);
    std::vector<int16_t> columns(3 * plane);
    int16_t* to = as<int16_t>(weights_.get());
    for (int64_t first = 0; first < slots_; first += block_) {
      gather_taps(first, taps);
      for (const auto& horizontal : kWeightTransform<M>) {
        for (int64_t y = 0; y < 3; ++y) {
          combine(horizontal, &taps[3 * y * plane], plane, plane, &columns[y * plane]);
        }
        for (const auto& vertical : kWeightTransform<M>) {
          combine(vertical, columns.data(), plane, plane, to);
          to += plane;
        }
      }
    }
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
    const int64_t tile_bytes = kCoefficients * depth_ * 2;
    const int64_t longest = std::clamp<int64_t>(kRunBytes / tile_bytes, 30, 36);
    const bool by_channel = count <= longest * (threads - 1) && slots_ > count;
    const Split channels(out.channels, by_channel ? threads : 1, kCacheLine);
    const Split runs(count, balance(ceil_div(count, longest), channels.parts(), threads));
    // An odd number of cache lines apart, the planes do not compete for the sets of the cache.
    const int64_t plane_bytes =
        (ceil_div(runs.largest() * depth_ * 2, kCacheLine) | 1) * kCacheLine;
    const int64_t product_bytes = runs.largest() * kCoefficients * block_ * 4;

    const auto run = [=, this, tiles = std::move(tiles)](const Task& task) {
      const Range range = runs[task.index % runs.parts()];
      const Range slice = channels[task.index / runs.parts()];
      kernels_.winograd(
          {.m = M,
           .tiles = &tiles[range.begin],
           .tile_count = range.size(),
           .input = task.in<uint8_t>(),
           .padding = padding_.data(),
           .height = in.height,
           .width = in.width,
           .channels = in.channels,
           .pad_top = layer_.window.padding[0],
           .pad_left = layer_.window.padding[1],
           .out_height = out.height,
           .out_width = out.width,
           .weights = as<int16_t>(weights_.get()) + slice.begin * kCoefficients * depth_,
           .coefficients = as<int16_t>(task.scratch + product_bytes),
           .plane = plane_bytes / 2,
           .products = as<int32_t>(task.scratch),
           .out = terms_.destination(task, 0, slice, slice.begin)});
    };
    return {sformat("winograd{}", M), runs.parts() * channels.parts(),
            product_bytes + kCoefficients * plane_bytes, run};
  }

 private:
  static constexpr int64_t kCoefficients = int64_t{M + 2} * (M + 2);

  int64_t weight_bytes() const { return slots_ * kCoefficients * depth_ * 2; }

  /// One block's weights as [tap][input pair][channel][2].
  void gather_taps(int64_t first, std::vector<int16_t>& taps) const {
    const int64_t inputs = layer_.group_inputs();
    const int64_t channels = std::min(block_, layer_.outputs() - first);
    const int64_t plane = depth_ * block_;
    const int8_t* weights = layer_.weight.values<int8_t>().data() + first * inputs * 9;
    if (channels < block_) std::ranges::fill(taps, 0);
    for (int64_t i = 0; i < inputs; i += 2) {
      for (int64_t t = 0; t < 9; ++t) {
        const int8_t* from = weights + i * 9 + t;
        int16_t* to = &taps[t * plane + i * block_];
        for (int64_t c = 0; c < channels; ++c, from += inputs * 9) {
          to[2 * c] = int16_t{from[0]};
          to[2 * c + 1] = i + 1 < inputs ? int16_t{from[9]} : int16_t{0};
        }
      }
    }
  }

  const ConvLayer& layer_;
  const Kernels& kernels_;
  int64_t block_;
  int64_t depth_;
  int64_t slots_;
  Buffer weights_;
  std::vector<uint8_t> padding_;
  ChannelTerms terms_;
};

}  // namespace

std::unique_ptr<PackedConv> pack_winograd(const ConvLayer& layer, const Kernels& kernels, int m) {
  if (m == 4) return std::make_unique<WinogradConv<4>>(layer, kernels);
  return std::make_unique<WinogradConv<2>>(layer, kernels);
}

}  // namespace qatc::runtime
