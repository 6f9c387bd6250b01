#include "runtime/kernels/inverted_residual.h"

#include <cstring>

#include "runtime/kernels/depthwise_3x3_weights.h"
#include "runtime/kernels/quad_weights.h"

namespace qatc::runtime {
namespace {

/// With more inputs, the pipelined product expands faster by as much as the quads save.
constexpr int64_t kMostInputs = 48;

int64_t words_of(const ConvLayer& layer) { return ceil_div(layer.depth(), 4); }

bool is_plain_pointwise(const ConvLayer& layer) {
  return is_pointwise(layer.window) && layer.groups == 1 && !layer.is_float();
}

bool is_stem(const ConvLayer& layer, const Image& in) {
  const Window& window = layer.window;
  return in.channels == 3 && in.height % 2 == 0 && in.width % 2 == 0 && layer.groups == 1 &&
         window.kernel == Pair{3, 3} && window.stride == Pair{2, 2} &&
         window.padding == Pair{1, 1} && window.dilation == Pair{1, 1};
}

Image expanded_image(const InvertedResidual::Layers& layers, const Image& in) {
  const int64_t stride = layers.expansion.window.stride[0];
  return {in.batch, in.height / stride, in.width / stride, layers.expansion.outputs()};
}

/// Neighbouring bands both expand the rows between them, so they are as few as can be.
Split bands_of(const ConvProblem& problem) {
  return {problem.out.height, balance(1, problem.out.batch, problem.threads)};
}

/// Only the pipelined product reads quads quickly.
bool projects_quads(const ConvLayer& projection, const Kernels& kernels) {
  const Epilogue& epilogue = projection.epilogue;
  const bool adds = epilogue.has_residual();
  return kernels.has_wide_dot_product() && kernels.has_spare_adders &&
         epilogue.kind == Epilogue::Kind::Quantized &&
         std::ssize(epilogue.post_ops) == (adds ? 1 : 0) && projection.shrinks() &&
         words_of(projection) >= pipeline_lead(adds, /*is_in_quads=*/true) &&
         words_of(projection) <= kMostPipelinedWords && projection.outputs() <= kMostQuadOutputs;
}

}  // namespace

/// A task's scratch memory has three parts: a ring of three expanded rows with a quad of padding
/// before it, the depthwise results of a *run* of rows, and a row of the stem's windows. All sizes
/// and places are in bytes.
struct InvertedResidual::Layout {
  Layout(const Layers& layers, const ConvProblem& problem, const Kernels& kernels)
      : in(problem.in),
        expanded(expanded_image(layers, in)),
        out(problem.out),
        bands(bands_of(problem)),
        stem_rows(layers.expansion, in),
        quads(expanded.width / kQuadPixels),
        blocks(quad_blocks(layers.expansion, kernels)),
        quad(kQuadPixels * kernels.lanes),
        ring_row(blocks * (quads + 1) * quad),
        run_row(blocks * kernels.lanes * out.width),
        run_rows(std::clamp<int64_t>(kRunBytes / run_row, 1, bands.largest())),
        word_step(layers.quantization ? round_up(4 * expanded.width, quad) : 4) {}

  /// A run stays in the second-level cache. It should be long: a projection pushes the ring out of
  /// the first.
  static constexpr int64_t kRunBytes = 192 << 10;

  // Where the second and the third part start.
  int64_t run() const { return round_up(quad + 3 * ring_row, kCacheLine); }
  int64_t windows() const { return run() + run_rows * run_row; }

  int64_t scratch(const Layers& layers) const {
    if (layers.quantization) return windows() + kStemWords * word_step;
    if (is_pointwise(layers.expansion.window)) return windows();
    return windows() + stem_rows.bytes(1) + expanded.width * layers.expansion.depth() +
           kMostIm2colBytes;
  }

  Image in, expanded, out;
  Split bands;
  Band stem_rows;  ///< If the stem reads bytes, the padded copy of those under one row of windows.
  int64_t quads, blocks;  ///< Of an expanded row.
  int64_t quad, ring_row, run_row;
  int64_t run_rows;
  int64_t word_step;  ///< Of the expansion's input.
};

/// Computes the depthwise layer's rows from the top down, and expands the rows that they read.
class InvertedResidual::DepthwiseRows {
 public:
  DepthwiseRows(const InvertedResidual& block, const Layout& layout, const Task& task,
                int64_t image, int64_t first)
      : block_(block),
        layout_(layout),
        task_(task),
        image_(image),
        stride_(block.layers_.depthwise.window.stride[0]),
        middle_(first * stride_),
        next_(middle_ - 1) {
    for (int64_t i = 0; i <= 3 * layout.blocks; ++i)
      std::memset(task.scratch + i * (layout.quads + 1) * layout.quad, 0, layout.quad);
    if (!block.layers_.quantization) return;
    std::memset(task.scratch + layout.windows(), block.layers_.expansion.input_zero_point,
                kStemWords * layout.word_step);
    if (next_ > 0) windows_of_floats(next_ - 1);
  }

  void compute_next(std::byte* out) {
    for (; next_ <= middle_ + 1; ++next_) {
      std::ranges::rotate(ring_, ring_.begin() + 1);
      expand(next_, ring_[2]);
    }
    block_.kernels_.quad_depthwise({.rows = {ring_[0], ring_[1], ring_[2]},
                                    .quads = layout_.quads,
                                    .blocks = layout_.blocks,
                                    .stride = stride_,
                                    .weights = block_.depthwise_weights_.get(),
                                    .out = out,
                                    .writes_quads = block_.projects_quads_});
    middle_ += stride_;
  }

 private:
  std::byte* ring_row(int64_t index) const {
    return task_.scratch + layout_.quad + index * layout_.ring_row;
  }

  void expand(int64_t y, std::byte* out) const {
    if (y < 0 || y >= layout_.expanded.height) {
      std::memset(out, 0, layout_.ring_row);
      return;
    }
    const ConvLayer& layer = block_.layers_.expansion;
    const bool reads_floats = block_.layers_.quantization.has_value();
    block_.kernels_.quad_expansion(
        {.input = reads_floats ? windows_of_floats(y) : windows_of_bytes(y),
         .pixel_step = reads_floats ? 4 : layer.depth(),
         .word_step = layout_.word_step,
         .words = words_of(layer),
         .quads = layout_.quads,
         .blocks = layout_.blocks,
         .weights = block_.expansion_weights_.get(),
         .out = out});
  }

  const std::byte* windows_of_bytes(int64_t y) const {
    const Image& in = layout_.in;
    if (is_pointwise(block_.layers_.expansion.window))
      return task_.inputs[0] + image_ * in.plane() + y * in.row();
    std::byte* const rows = task_.scratch + layout_.windows();
    std::byte* const windows = rows + layout_.stem_rows.bytes(1);
    layout_.stem_rows.copy(task_.inputs[0], image_, {y, y + 1}, rows);
    block_.kernels_.im2col(layout_.stem_rows.windows(rows, 1, layout_.expanded.width, windows));
    return windows;
  }

  const std::byte* windows_of_floats(int64_t y) const {
    const Image& in = layout_.in;
    const auto [inverse_scale, stage] = *block_.layers_.quantization;
    std::byte* const words = task_.scratch + layout_.windows();
    require_finite(block_.kernels_.stem_windows(
        {.input = task_.in<float>() + image_ * in.plane() + 2 * y * in.width,
         .width = in.width,
         .plane = in.height * in.width,
         .inverse_scale = inverse_scale,
         .stage = stage,
         .words = words,
         .word_step = layout_.word_step}));
    return words;
  }

  const InvertedResidual& block_;
  const Layout& layout_;
  const Task& task_;
  int64_t image_, stride_;
  int64_t middle_;  ///< Of the next row's windows.
  int64_t next_;    ///< The first row that is not yet expanded.
  std::array<std::byte*, 3> ring_{ring_row(0), ring_row(1), ring_row(2)};  ///< The oldest is first.
};

bool InvertedResidual::can_absorb(const ConvLayer& layer, const Kernels& kernels) {
  return kernels.quad_expansion && !kernels.has_tiles && !layer.is_float() &&
         layer.depth() <= kMostInputs && can_narrow_to_quads(layer) &&
         (kernels.has_dot_product || is_pair_safe(in_window_order(layer).values<int8_t>()));
}

bool InvertedResidual::can_run(const Layers& layers, const ConvProblem& problem,
                               const Kernels& kernels) {
  const auto& [quantization, expansion, depthwise, projection] = layers;
  const bool has_words = is_stem(expansion, problem.in) ||
                         (is_plain_pointwise(expansion) && expansion.depth() % 4 == 0);
  return has_words && words_of(expansion) >= kLeastQuadWords &&
         quad_blocks(expansion, kernels) >= 2 && is_depthwise_3x3(depthwise) &&
         depthwise.window.padding == Pair{1, 1} && is_plain_pointwise(projection) &&
         expanded_image(layers, problem.in).width % (kQuadPixels * depthwise.window.stride[1]) == 0;
}

bool InvertedResidual::pays(const Layers& layers, const ConvProblem& problem,
                            const Kernels& kernels) {
  // A band expands up to two rows that are its neighbours'.
  constexpr int64_t kLeastRows = 7;
  const Split bands = bands_of(problem);
  if (bands.parts() > 1 && bands.largest() < kLeastRows) return false;
  if (FinalTable::takes_from(layers.projection.epilogue, kernels)) return false;
  // `depthwise_3x3` is as fast as the quads, unless a fifth of its lanes are idle.
  const int64_t channels = layers.depthwise.outputs();
  return !kernels.is_avx2_or_older() || 4 * round_up(channels, 4 * kernels.lanes) >= 5 * channels;
}

InvertedResidual::InvertedResidual(const Layers& layers, const Kernels& kernels, WeightPool& pool)
    : layers_{layers.quantization, layers.expansion.without_weights(),
              layers.depthwise.without_weights(), layers.projection.without_weights()},
      kernels_(kernels),
      projects_quads_(projects_quads(layers.projection, kernels)),
      expansion_weights_(
          pack_quad_expansion(layers.expansion, layers.quantization.has_value(), kernels, pool)),
      depthwise_weights_(pack_quad_depthwise(layers.depthwise, kernels, pool)),
      projection_weights_(layers.projection, kernels, pool),
      projection_terms_(layers.projection, kernels.input_offset,
                        round_up(layers.projection.outputs(), kernels.lanes), kernels,
                        std::identity()) {
  const auto words = static_cast<int32_t>(projection_weights_.words);
  if (!projects_quads_) projection_words_.push_back({0, 0, words});
  for (int32_t word = 0; projects_quads_ && word < words; ++word)
    projection_words_.push_back({static_cast<int32_t>(word * 4 * kQuadPixels), word, 1});
}

Job InvertedResidual::plan(const ConvProblem& problem) const {
  const Layout layout(layers_, problem, kernels_);
  const auto run = [layout, this](const Task& task) {
    const int64_t image = task.index / layout.bands.parts();
    const Range band = layout.bands[task.index % layout.bands.parts()];
    const Split runs(band.size(), ceil_div(band.size(), layout.run_rows));
    DepthwiseRows rows(*this, layout, task, image, band.begin);
    for (int64_t i = 0; i < runs.parts(); ++i) {
      const auto [begin, end] = runs[i];
      for (int64_t row = 0; row < end - begin; ++row)
        rows.compute_next(task.scratch + layout.run() + row * layout.run_row);
      project(layout, task, image, {band.begin + begin, band.begin + end});
    }
  };
  const int64_t words =
      layout.expanded.pixels() * words_of(layers_.expansion) + layout.out.pixels() * 3;
  return {"inverted_residual",
          layout.out.batch * layout.bands.parts(),
          layout.scratch(layers_),
          run,
          {projection_weights_.product,
           words * layout.blocks * layout.quad + layout.out.size() * layers_.projection.depth()}};
}

void InvertedResidual::project(const Layout& layout, const Task& task, int64_t image,
                               Range rows) const {
  const Image& out = layout.out;
  const int64_t pixels = rows.size() * out.width;
  const int64_t columns = projects_quads_ ? kQuadPixels : pixels;
  const Region region{.rows = pixels / columns,
                      .columns = columns,
                      .segments = projection_words_,
                      .words = projection_weights_.words};
  const int64_t first = (image * out.height + rows.begin) * out.width;
  kernels_.gemm({.product = projection_weights_.product,
                 .input = task.scratch + layout.run(),
                 .regions = {&region, 1},
                 .row_step = layout.blocks * layout.quad,
                 .column_step = projects_quads_ ? 4 : layout.blocks * kernels_.lanes,
                 .out_width = columns,
                 .words = region.words,
                 .weights = projection_weights_.bytes.get(),
                 .out = projection_terms_.destination(task, first, {0, out.channels}, 0),
                 .may_pipeline = kernels_.has_spare_adders,
                 .is_in_quads = projects_quads_});
}

}  // namespace qatc::runtime
