#include "runtime/kernels/sparse_conv.h"

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

int most_listed(const Kernels& kernels) {
  return runtime::most_listed(kernels.has_dot_product, kernels.input_offset);
}

/// The outputs along one axis for which one tap is not on the padding.
struct TapReach {
  int64_t offset;  ///< An output reads the input at the stride times its index, plus this.
  Range outputs;
};

/// A layer's images as the kernel sees them, and their cut into tasks.
struct Layout {
  Window window;
  Image in, out;
  int64_t image_bytes;
  Pair pixel_step;
  /// If all pixels are taken as one row, a band is a part of that. Otherwise it is some rows.
  bool is_one_row;
  Split channels{0, 1}, bands{0, 1};

  Layout(const ConvLayer& layer, const ConvProblem& problem, const Kernels& kernels)
      : window(layer.window),
        in(problem.in),
        out(problem.out),
        image_bytes(in.plane()),
        pixel_step{in.row(), in.channels},
        is_one_row(is_pointwise(window)) {
    if (window.taps() == 1 && window.padding == Pair{0, 0}) {  // It lists only what it reads.
      if (is_one_row) out = {1, 1, out.pixels(), out.channels};
      in = {out.batch, out.height, out.width, in.channels};
      pixel_step = {pixel_step[0] * window.stride[0], pixel_step[1] * window.stride[1]};
      window = {};
    }
    // A band's sums and lists stay in the second-level cache.
    constexpr int64_t kBandPixels = 256;
    const bool by_channel = splits_channels(layer, layer.weight.size(), problem);
    channels = {out.channels, by_channel ? problem.threads : 1,
                std::max(panel_outputs(kernels.lanes), kCacheLine)};
    bands = {is_one_row ? out.width : out.height,
             balance(ceil_div(out.height * out.width, kBandPixels), out.batch * channels.parts(),
                     problem.threads)};
  }

  int64_t tasks() const { return out.batch * bands.parts() * channels.parts(); }

  /// The input pixels of the largest band.
  int64_t listed_pixels() const {
    const int64_t rows = (bands.largest() - 1) * window.stride[0] + window.reach(0);
    return is_one_row ? bands.largest() : std::min(rows, in.height) * in.width;
  }

  int64_t scratch(int64_t lanes, int largest_value) const {
    const int64_t outputs = bands.largest() * (is_one_row ? 1 : out.width);
    return SparseScratch(listed_pixels(), in.channels, outputs, lanes, largest_value, nullptr)
        .bytes();
  }

  TapReach reach(int axis, int64_t tap) const {
    const int64_t offset = tap * window.dilation[axis] - window.padding[axis];
    const auto first_from = [&](int64_t input) {
      return std::min(ceil_div(std::max<int64_t>(input - offset, 0), window.stride[axis]),
                      axis == 0 ? out.height : out.width);
    };
    return {offset, {first_from(0), first_from(axis == 0 ? in.height : in.width)}};
  }

  /// The taps that are not on the padding, over all output pixels.
  int64_t taps_inside() const {
    Pair along{};
    for (const int axis : {0, 1}) {
      for (int64_t tap = 0; tap < window.kernel[axis]; ++tap)
        along[axis] += reach(axis, tap).outputs.size();
    }
    return out.batch * along[0] * along[1];
  }
};

std::vector<SparseSweep> sweeps_of(const Layout& layout, const WeightWords& weights) {
  std::vector<SparseSweep> sweeps;
  for (int64_t tap = 0; tap < layout.window.taps(); ++tap) {
    const auto [row, column] = std::div(tap, layout.window.kernel[1]);
    const TapReach y = layout.reach(0, row);
    const TapReach x = layout.reach(1, column);
    const int64_t entry = row * weights.tap_step[0] + column * weights.tap_step[1];
    for (int64_t part = 0; part * kPanelInputs < layout.in.channels; ++part) {
      sweeps.push_back({.tap = entry,
                        .entry = entry + part * kPanelInputs / 4 * weights.word_step,
                        .part = part,
                        .first = {y.outputs.begin, x.outputs.begin},
                        .end = {y.outputs.end, x.outputs.end},
                        .offset = {y.offset, x.offset}});
    }
  }
  std::ranges::sort(sweeps, {}, &SparseSweep::entry);
  return sweeps;
}

class SparseConv {
 public:
  SparseConv(const ConvLayer& layer, const WeightWords& weights, const Layout& layout,
             const Kernels& kernels)
      : kernels_(kernels),
        layout_(layout),
        terms_(layer, 0, layer.outputs(), kernels, std::identity()),
        weights_(weights),
        depth_(layer.depth()),
        sweeps_(sweeps_of(layout, weights)) {}

  void run(const Task& task) const {
    const Window& window = layout_.window;
    const Image& in = layout_.in;
    const Image& out = layout_.out;
    const int64_t bands = layout_.bands.parts();
    const Range channels = layout_.channels[task.index / (out.batch * bands)];
    const int64_t image = task.index / bands % out.batch;
    const Range band = layout_.bands[task.index % bands];
    const Range rows = layout_.is_one_row ? Range{0, 1} : band;
    const Range columns = layout_.is_one_row ? band : Range{0, out.width};
    const auto in_row = [&](int64_t out_row, int64_t within_window) {
      return std::clamp<int64_t>(out_row * window.stride[0] - window.padding[0] + within_window, 0,
                                 in.height);
    };
    WeightWords weights = weights_;
    weights.data += channels.begin * depth_;
    weights.moves.first = weights.moves[channels.begin / kernels_.block];
    const int64_t first_pixel = (image * out.height + rows.begin) * out.width + columns.begin;
    kernels_.sparse(
        {.input = task.in<uint8_t>() + image * layout_.image_bytes + columns.begin * in.channels,
         .top = in_row(rows.begin, 0),
         .bottom = in_row(rows.end - 1, window.reach(0)),
         .width = layout_.is_one_row ? columns.size() : in.width,
         .channels = in.channels,
         .pixel_step = layout_.pixel_step,
         .stride = window.stride,
         .first_row = rows.begin,
         .end_row = rows.end,
         .out_width = columns.size(),
         .sweeps = sweeps_,
         .weights = weights,
         .entries = depth_ / 4,
         .scratch = task.scratch,
         .out = terms_.destination(task, first_pixel, channels, channels.begin)});
  }

 private:
  const Kernels& kernels_;
  Layout layout_;
  ChannelTerms terms_;
  WeightWords weights_;
  int64_t depth_;
  std::vector<SparseSweep> sweeps_;
};

constexpr int64_t kSamples = 32;

/// The listed values for each byte of that many cache lines, or nothing if they are more than
/// `limit`. The golden ratio spreads those lines over the pixels and over the channels, whatever
/// their numbers are.
std::optional<double> sampled_density(const std::byte* bytes, int64_t count, uint8_t most_listed,
                                      double limit) {
  constexpr uint32_t kGoldenTurn = 0x9E3779B9;
  const int64_t lines = count / kCacheLine;
  double density = 0;
  for (uint32_t i = 0; i < kSamples; ++i) {
    const double share = 0x1p-32 * (i * kGoldenTurn);
    const uint8_t* line =
        as<uint8_t>(bytes) + static_cast<int64_t>(share * static_cast<double>(lines)) * kCacheLine;
    uint8_t in_line = 0;
    for (int at = 0; at < kCacheLine; ++at) in_line += (line[at] != 0) + (line[at] > most_listed);
    density += static_cast<double>(in_line) / (kSamples * kCacheLine);
    if (density > limit) return std::nullopt;
  }
  return density;
}

/// In the unit of ConvAlgorithm::cost, for one of each.
struct Costs {
  double product;
  double list;  ///< Most of it is the mispredicted end of its loop.
  double weight, input, output;
  double dense;  ///< The time that the dense kernel takes for a unit of its cost.
};

/// Measured on Zen 5. A product is cautiously taken to cost more on older cores: a panel fills Zen
/// 4's first-level cache, and those without AVX-512 start fewer instructions in a cycle.
Costs costs_of(const Kernels& kernels) {
  if (kernels.has_wide_dot_product())
    return {kernels.halves_vectors ? 2.6 : 1.82, 4500, 10, 13, 20, 1.05};
  const auto cycle = static_cast<double>(kernels.lanes * (kernels.has_dot_product ? 8 : 4));
  // Without a dot product, bundles and pairs take the dense kernels past the plain peak.
  return {1.7, 14 * cycle, 6, 0.6 * cycle, 0.3 * cycle, kernels.has_dot_product ? 1.05 : 0.73};
}

}  // namespace

bool can_run_sparse(const ConvLayer& layer, const Kernels& kernels) {
  // Intel's cores have one port for the shuffles, and it is one of the two multipliers.
  return kernels.sparse && kernels.has_spare_adders && !layer.is_float() && layer.groups == 1 &&
         layer.input_zero_point == 0 && layer.group_inputs() % 4 == 0;
}

std::optional<double> break_even_density(const ConvLayer& layer, const ConvProblem& problem,
                                         const ConvAlgorithm& dense, const Kernels& kernels) {
  if (!can_run_sparse(layer, kernels) || kernels.has_tiles) return std::nullopt;
  constexpr int64_t kMostScratch = 1 << 20;  // Of that which is used.
  const Layout layout(layer, problem, kernels);
  if (layout.scratch(kernels.lanes, UINT8_MAX) > kMostScratch ||
      problem.in.size() < kSamples * kCacheLine) {
    return std::nullopt;
  }

  const Costs each = costs_of(kernels);
  const auto times = [](auto... factors) { return (1.0 * ... * static_cast<double>(factors)); };
  const int64_t inputs = layer.group_inputs();
  const int64_t panels = ceil_div(layer.outputs(), panel_outputs(kernels.lanes));
  const double without_products =
      times(each.list, layout.taps_inside(), ceil_div(inputs, kPanelInputs), panels) +
      times(each.weight, layer.weight.size(), layout.out.batch, layout.bands.parts()) +
      times(each.input, layout.listed_pixels(), inputs, layout.tasks()) +
      times(each.output, problem.out.size());
  // A last panel of one vector takes a third longer for each product.
  const int64_t slots = round_up(layer.outputs(), 4 * kernels.lanes);
  const int64_t outputs = slots + slots % panel_outputs(kernels.lanes) / 3;
  const double products = times(layout.taps_inside(), inputs);  // Of each output channel.
  // Direct's own cost counts the padding, and the reading of weights, which both kernels have.
  const double dense_cost = &dense == &kDirectConv ? times(products, layer.outputs())
                                                   : dense.cost(layer, problem.out, kernels);
  const double density =
      (each.dense * dense_cost - without_products) / times(each.product, products, outputs);
  constexpr double kSeldomBelow = 0.15;  // Few real inputs would pay for the sampling.
  return std::isfinite(density) && density > kSeldomBelow ? std::optional(density) : std::nullopt;
}

Job plan_sparse(const ConvLayer& layer, const WeightWords& weights, const ConvProblem& problem,
                const Kernels& kernels) {
  const Layout layout(layer, problem, kernels);
  return {
      "sparse",
      layout.tasks(),
      layout.scratch(kernels.lanes, most_listed(kernels)),
      [conv = SparseConv(layer, weights, layout, kernels)](const Task& task) { conv.run(task); },
      {fastest_product(kernels), layout.taps_inside() * layer.group_inputs() * layer.outputs()}};
}

Job sparse_up_to(double density, Job sparse, Job dense, int64_t input_bytes,
                 const Kernels& kernels) {
  const auto most = static_cast<uint8_t>(most_listed(kernels));
  Job either = dense;
  either.tasks = std::max(sparse.tasks, dense.tasks);
  either.scratch = std::max(sparse.scratch, dense.scratch);
  either.sparse_products = [=, all = sparse.products](const std::byte* const* inputs) {
    const auto found = sampled_density(inputs[0], input_bytes, most, density);
    if (!found) return std::optional<Products>();
    return std::optional(Products{all.kind, std::llround(*found * static_cast<double>(all.count))});
  };
  // Every task takes the same sample, so all choose alike. The job with fewer tasks has them spread
  // over the other's, so that each thread still gets its share.
  either.run = [=, slots = either.tasks, sparse = std::move(sparse),
                dense = std::move(dense)](Task task) {
    const Job& job = sampled_density(task.inputs[0], input_bytes, most, density) ? sparse : dense;
    const int64_t slot = task.index;
    task.index = ceil_div(slot * job.tasks, slots);
    if (task.index < ceil_div((slot + 1) * job.tasks, slots)) job.run(task);
  };
  return either;
}

}  // namespace qatc::runtime
