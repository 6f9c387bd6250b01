#include "runtime/kernels/inverted_residual.h"

#include "tests/runtime/kernels/conv_case.h"

namespace qatc::runtime {
namespace {

using test::Random;

/// Gives the weights of each pair in a window opposite signs. No other two are sure to be safe.
void make_pairs_safe(ConvLayer& layer) {
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    int8_t* const own = &layer.weight.values<int8_t>()[c * layer.depth()];
    for (int64_t i = 1; i < layer.depth(); i += 2) {
      int8_t& second = own[weight_index(layer, i)];
      if (own[weight_index(layer, i - 1)] * second > 0) second = static_cast<int8_t>(-second);
    }
  }
}

struct Block {
  std::optional<ImageQuantization> quantization;
  Tensor image;  ///< Of floats, for a stem.
  Case expansion, depthwise, projection;
  bool has_safe_pairs = true;

  InvertedResidual::Layers layers(const Kernels& kernels) const {
    return {kernels.stem_windows ? quantization : std::nullopt, expansion.layer, depthwise.layer,
            projection.layer};
  }
  ConvProblem problem() const {
    return {expansion.problem.in, projection.problem.out, projection.problem.threads};
  }

  Tensor run(const Kernels& kernels) const {
    REQUIRE(InvertedResidual::can_absorb(expansion.layer, kernels));
    REQUIRE(InvertedResidual::can_absorb(depthwise.layer, kernels));
    REQUIRE(InvertedResidual::can_run(layers(kernels), problem(), kernels));
    WeightPool pool;
    const InvertedResidual packed(layers(kernels), kernels, pool);
    Case whole = projection;
    whole.input = layers(kernels).quantization ? image : expansion.input;
    return whole.run(packed.plan(problem()));
  }

  /// Runs the layers one by one, each on the result of the last.
  Tensor run_reference() {
    depthwise.input = expansion.run(kReferenceConv, scalar_kernels());
    projection.input = depthwise.run(kReferenceConv, scalar_kernels());
    return projection.run(kReferenceConv, scalar_kernels());
  }

  void check() {
    INFO(expansion.describe() << "\n" << depthwise.describe() << "\n" << projection.describe());
    const Tensor expected = run_reference();
    for (const Kernels* kernels : kernels_under_test()) {
      INFO(kernels->isa);
      if (kernels->has_tiles || (!has_safe_pairs && !kernels->has_dot_product)) {
        CHECK(!InvertedResidual::can_absorb(expansion.layer, *kernels));
        CHECK(!InvertedResidual::can_absorb(depthwise.layer, *kernels));
        continue;
      }
      for (const bool has_them : {true, false})
        REQUIRE(run(with_spare_adders(*kernels, has_them)) == expected);
    }
  }
};

Shape shape_of(const Image& image) {
  return {image.batch, image.channels, image.height, image.width};
}

/// Makes the multipliers suit the case's present input and epilogue.
void refit(Case& each, Random& random) {
  each.fit_multipliers(random);
  for (float& multiplier : each.layer.multipliers) multiplier = std::min(2 * multiplier, 0.5F);
}

struct Sizes {
  Shape in;  ///< Three channels make a stem.
  int64_t expanded, stride, outputs;
  bool has_safe_pairs = true;
  bool quantizes = true;  ///< A stem, where the instruction set can.
};

Block random_block(Random& random, const Sizes& sizes) {
  const bool is_stem = sizes.in[1] == 3;
  const Window stem{{3, 3}, {2, 2}, {1, 1}};
  Block block{
      .expansion = plain_case(random, sizes.in, sizes.expanded, is_stem ? stem : Window(), 1, 127),
      .has_safe_pairs = sizes.has_safe_pairs};
  Case& first = block.expansion;
  if (is_stem) {
    const OutputStage stage = random_stage(random);
    block.quantization = {static_cast<float>(stage.high) / 4, stage};
    block.image = fenced(random.normal(sizes.in));
    f32(block.image)[random.integer(0, block.image.size() - 1)] = random.pick({3e38F, -3e38F});
    first.layer.input_zero_point = stage.zero_point;
    const Image& in = first.problem.in;
    for (int64_t at = 0; at < in.size(); at += in.plane()) {
      scalar_kernels().quantize_rgb(f32(block.image) + at, in.plane() / 3, in.plane() / 3,
                                    block.quantization->inverse_scale, stage, u8(first.input) + at);
    }
  }
  const auto give_relu = [&](Case& each) {
    each.layer.epilogue.stage = {};
    each.layer.output_stride = 0;
    if (sizes.has_safe_pairs) make_pairs_safe(each.layer);
    refit(each, random);
  };
  const auto after = [&](const Case& last, int64_t outputs, const Window& window, int64_t groups) {
    Case next = plain_case(random, shape_of(last.problem.out), outputs, window, groups, 127);
    next.input = last.run(kReferenceConv, scalar_kernels());
    next.layer.input_zero_point = 0;
    return next;
  };
  give_relu(first);
  if (is_stem && !sizes.quantizes) block.quantization.reset();
  block.depthwise =
      after(first, sizes.expanded, {{3, 3}, {sizes.stride, sizes.stride}, {1, 1}}, sizes.expanded);
  give_relu(block.depthwise);
  block.projection = after(block.depthwise, sizes.outputs, {}, 1);
  if (random.chance(0.7F)) make_pairs_safe(block.projection.layer);
  Epilogue& epilogue = block.projection.layer.epilogue;
  if (random.chance(0.5F))
    epilogue.post_ops = {Addition{epilogue.stage.zero_point, 99, 0.7F, 0.4F, random_stage(random)}};
  if (random.chance(0.1F)) epilogue.post_ops = random_post_ops(random, epilogue.stage.zero_point);
  refit(block.projection, random);
  return block;
}

TEST_CASE("an inverted residual has the bits of its layers one by one") {
  Random random(1);
  for (int i = 0; i < 150; ++i) {
    const auto inputs = random.pick<int64_t>({3, 3, 16, 20, 24, 32, 48});
    const int64_t stride = random.integer(1, 2);
    const int64_t pixel = inputs == 3 ? 2 : 1;
    const Shape in = {random.integer(1, 2), inputs, pixel * random.integer(1, 9),
                      pixel * 4 * stride * random.integer(1, 5)};
    random_block(random, {in, random.pick<int64_t>({17, 32, 48, 62, 72, 96, 112, 144}), stride,
                          random.pick<int64_t>({5, 16, 20, 24, 32, 40, 48, 56, 64, 88}), i % 4 != 0,
                          i % 3 != 0})
        .check();
  }
}

TEST_CASE("an inverted residual projects a large image in several runs") {
  Random random(2);
  Block block = random_block(random, {{1, 16, 115, 128}, 32, 1, 8});
  block.projection.problem.threads = 1;
  block.check();
}

TEST_CASE("an inverted residual projects to 24 channels at every depth, with and without gaps") {
  Random random(5);
  for (const int64_t expanded : {32, 48, 64, 112, 128, 144}) {
    Block block = random_block(random, {{1, 24, 5, 12}, expanded, 1, 24});
    ConvLayer& projection = block.projection.layer;
    const Addition sum{projection.epilogue.stage.zero_point, 99, 0.7F, 0.4F, random_stage(random)};
    for (const std::vector<PostOp>& post_ops : {std::vector<PostOp>{}, {sum}}) {
      projection.epilogue.post_ops = post_ops;
      for (const int64_t stride : {24, 32}) {
        projection.output_stride = stride;
        block.check();
      }
    }
  }
}

TEST_CASE("the sums on quads are exact up to 2^23, and past it a channel must be constant") {
  Random random(3);
  Block block = random_block(random, {{1, 16, 4, 8}, 32, 1, 16});
  ConvLayer& layer = block.expansion.layer;
  layer.input_zero_point = 0;
  std::ranges::fill(block.expansion.input.values<uint8_t>().first(16 * 16), 255);
  const auto set = [&](int64_t channel, int32_t bias, float multiplier) {
    std::ranges::fill(layer.weight.values<int8_t>().subspan(16 * channel, 16), 64);
    layer.bias.values<int32_t>()[channel] = bias;
    layer.multipliers[channel] = multiplier;
  };
  constexpr int32_t kReach = 16 * 255 * 64;
  set(0, (1 << 23) - 1 - kReach, 2e-5F);
  set(1, INT32_MAX - kReach, 5.6e-8F);
  set(2, INT32_MIN, 1e-3F);
  set(3, -kReach / 2, 1e-3F);
  block.check();

  const auto absorbs = [&] {
    return InvertedResidual::can_absorb(layer, *kernels_under_test()[0]);
  };
  set(0, (1 << 23) - kReach, 2e-5F);
  CHECK(!absorbs());
  set(0, -kReach, -1e-3F);
  CHECK(!absorbs());
}

TEST_CASE("a stem tells of one value that is not finite, wherever it is") {
  const auto sets = kernels_under_test();
  const auto kernels = std::ranges::find_if(sets, &Kernels::stem_windows);
  if (kernels == sets.end()) SKIP("it needs AVX-512 VNNI");
  Random random(4);
  const Block block = random_block(random, {{1, 3, 4, 48}, 32, 2, 16});
  for (float& value : block.image.values<float>()) {
    const float before = std::exchange(value, random.pick({NAN, INFINITY, -INFINITY}));
    CHECK_ERROR(block.run(**kernels), "NaN or infinity");
    value = before;
  }
}

}  // namespace
}  // namespace qatc::runtime
