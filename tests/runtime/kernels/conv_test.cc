#include "runtime/kernels/conv.h"

#include <set>
#include <utility>

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using test::Random;

struct Case {
  ConvLayer layer;
  ConvProblem problem;
  Tensor input, residual;

  std::string describe() const {
    const auto& [in, out, threads] = problem;
    const Window& w = layer.window;
    return sformat(
        "input {}x{}x{}x{}, weight {}, stride {}, padding {}, dilation {}, groups {}, epilogue {}, "
        "post-ops [{}], threads {}",
        in.batch, in.height, in.width, in.channels, to_string(layer.weight.shape()),
        join(w.stride, ","), join(w.padding, ","), join(w.dilation, ","), layer.groups,
        static_cast<int>(layer.epilogue.kind),
        join(layer.epilogue.post_ops, ",", [](const PostOp& op) { return op.index(); }), threads);
  }

  /// Runs the tasks backwards, on scratch memory full of rubbish.
  Tensor run(const ConvAlgorithm& algorithm, const Kernels& kernels,
             std::string* name = nullptr) const {
    WeightPool pool;
    const auto packed = algorithm.pack(layer, kernels, pool);
    if (algorithm.unpack && layer.groups == 1 && !layer.is_float())
      REQUIRE(algorithm.unpack(*packed) == layer.weight);
    const Job job = packed->plan(problem);
    if (name) *name = job.kernel;
    const DType dtype = layer.epilogue.kind == Epilogue::Kind::Float ? DType::F32 : DType::U8;
    Tensor output =
        fenced(Tensor(dtype, {(problem.out.pixels() - 1) * layer.stride() + layer.outputs()}));
    const Tensor scratch = fenced(Tensor(DType::U8, {round_up(job.scratch, kCacheLine)}));
    std::ranges::fill(scratch.values<uint8_t>(), 0xA5);
    const std::byte* inputs[] = {input.data(), residual.data()};
    for (int64_t task = job.tasks - 1; task >= 0; --task)
      job.run({task, inputs, output.data(), scratch.data()});
    return output;
  }

  /// Sets the multipliers from the accumulators, so that few results are hidden by the clamp.
  void fit_multipliers(Random& random) {
    const Epilogue wanted = std::exchange(layer.epilogue, {.kind = Epilogue::Kind::Float});
    const int64_t stride = std::exchange(layer.output_stride, 0);
    layer.multipliers.assign(layer.outputs(), 1);
    const Tensor sums = run(kReferenceConv, scalar_kernels());
    std::vector<float> largest(layer.outputs(), 1);
    for (int64_t i = 0; const float sum : sums.values<float>()) {
      float& most = largest[i++ % layer.outputs()];
      most = std::max(most, std::abs(sum));
    }
    for (int64_t c = 0; c < layer.outputs(); ++c) {
      layer.multipliers[c] =
          random.real(0.4F, 0.7F) * static_cast<float>(wanted.stage.high) / largest[c];
      if (random.chance(0.1F))
        layer.multipliers[c] = std::exp2(std::round(std::log2(layer.multipliers[c])));  // Ties.
      if (random.chance(0.02F)) layer.multipliers[c] = 0x1p80F;
    }
    layer.epilogue = wanted;
    layer.output_stride = stride;
  }
};

/// Up to three, of which one at most is an addition.
std::vector<PostOp> random_post_ops(Random& random, int32_t zero_point) {
  const auto any_byte = [&] { return static_cast<int32_t>(random.integer(0, 255)); };
  std::vector<PostOp> ops;
  if (random.chance(0.3F))
    ops.emplace_back(random.chance(0.5F) ? random_table(random) : silu_table(random));
  if (random.chance(0.4F)) {
    ops.emplace_back(Addition{ops.empty() ? zero_point : any_byte(), any_byte(),
                              random.real(0.1F, 1), random.real(-0.5F, 0.5F),
                              random_stage(random)});
  }
  if (random.chance(0.2F)) {
    const Rescale rescale{any_byte(), random.real(0.3F, 2), random_stage(random)};
    const auto fixed_point = FixedPointRescale::of(rescale);
    ops.push_back(fixed_point ? PostOp(*fixed_point) : rescale);
  }
  return ops;
}

enum class Family : uint8_t { Any, ThreeByThree, Pointwise, Depthwise, Grouped };

/// An image's height or width: up to `most_spare` more than one window needs.
int64_t random_extent(Random& random, const Window& window, int axis, int64_t most_spare) {
  return std::max<int64_t>(window.reach(axis) - 2 * window.padding[axis], 1) +
         random.integer(0, most_spare);
}

Case random_case(Random& random, Family family, bool is_float = false, int64_t most_spare = 13) {
  Window window;
  int64_t groups = 1;
  int64_t inputs = random.pick<int64_t>({1, 2, 3, 4, 5, 8, 16, 19, 32, 35, 64});
  int64_t outputs = random.pick<int64_t>({1, 7, 8, 16, 17, 31, 32, 33, 48, 70, 130});
  for (const int axis : {0, 1}) {
    if (family == Family::Pointwise) break;
    const bool square =
        family == Family::ThreeByThree || (family == Family::Depthwise && outputs % 2 == 0);
    window.kernel[axis] =
        square ? (outputs % 16 == 0 && family == Family::Depthwise ? 5 : 3) : random.integer(1, 5);
    window.padding[axis] = random.integer(0, 2);
    if (family == Family::ThreeByThree) continue;
    window.stride[axis] = random.integer(1, 3);
    window.dilation[axis] = random.pick({1, 1, 2});
  }
  if (family == Family::ThreeByThree)
    inputs = random.pick<int64_t>({16, 17, 18, 32, 33, 35, 48, 64});
  if (family == Family::Any && random.chance(0.3F)) {
    groups = random.integer(2, 4);
    if (random.chance(0.5F)) outputs = random.pick({2, 4, 8});
  }
  if (family == Family::Depthwise) {
    groups = outputs;
    inputs = outputs = 1;
  }
  if (family == Family::Grouped) {
    inputs = outputs = random.pick({4, 8, 16});
    groups = random.integer(2, 144 / inputs);
  }
  const Shape in = {random.pick({1, 1, 2, 3}), inputs * groups,
                    random_extent(random, window, 0, most_spare),
                    random_extent(random, window, 1, most_spare)};
  Shape out = window.slide(in);
  out[1] = outputs * groups;
  const Shape weight = {out[1], inputs, window.kernel[0], window.kernel[1]};

  Case made{.layer = {.window = window, .groups = groups},
            .problem = {Image::of(in), Image::of(out), random.integer(1, 4)}};
  ConvLayer& layer = made.layer;
  const Interval interval =
      interval_of(random.pick({Activation::None, Activation::Relu, Activation::Relu6}));
  if (is_float) {
    layer.weight = random.normal(weight);
    layer.bias = random.normal({out[1]});
    layer.epilogue = {.kind = Epilogue::Kind::Float, .interval = interval};
    made.input = fenced(random.normal(in));
    return made;
  }
  const int64_t reach = random.pick({32, 64, 127});  // Up to 64 is pair-safe, and 32 makes bundles.
  layer.weight = random.integers(DType::I8, weight, reach == 127 ? -128 : -reach, reach);
  layer.bias = random.integers(DType::I32, {out[1]}, -20000, 20000);
  layer.input_zero_point =
      static_cast<int32_t>(random.pick<int64_t>({0, 255, random.integer(0, 255)}));
  layer.epilogue = {random.chance(0.25F) ? Epilogue::Kind::Float : Epilogue::Kind::Quantized,
                    random_stage(random), interval};
  if (layer.epilogue.kind == Epilogue::Kind::Quantized) {
    layer.epilogue.post_ops = random_post_ops(random, layer.epilogue.stage.zero_point);
    if (random.chance(0.2F)) layer.output_stride = out[1] + random.integer(1, 40);
  }
  made.input = fenced(random.integers(DType::U8, in, random.pick({0, 0, 250}), 255));
  made.residual = fenced(random.integers(DType::U8, out, 0, 255));
  made.fit_multipliers(random);
  return made;
}

/// Checks every algorithm that can run a case on every instruction set, and returns their names.
std::set<std::string> check_all(const Case& each, const std::vector<const Kernels*>& sets) {
  INFO(each.describe());
  const Tensor expected = each.run(kReferenceConv, scalar_kernels());
  std::set<std::string> names;
  for (const Kernels* kernels : sets) {
    for (const ConvAlgorithm* algorithm : algorithms_for(each.layer, *kernels)) {
      std::string name;
      const Tensor actual = each.run(*algorithm, *kernels, &name);
      INFO(kernels->isa << " " << name);
      REQUIRE(actual == expected);
      names.insert(name.substr(0, name.find("_paired")));  // That depends on the CPU's maker.
    }
  }
  return names;
}

std::set<std::string> sweep(Family family, int cases, bool is_float = false) {
  const auto sets = kernels_under_test();
  Random random(static_cast<uint64_t>(family) + 1);
  std::set<std::string> names;
  for (int i = 0; i < cases; ++i)
    names.merge(check_all(random_case(random, family, is_float), sets));
  return names;
}

bool any_kernels(bool with_dot_product) {
  return std::ranges::count(kernels_under_test(), with_dot_product, &Kernels::has_dot_product) > 0;
}

TEST_CASE("direct convolution has the reference's bits") {
  CHECK(sweep(Family::Any, 150).contains("direct_unpadded"));
  CHECK(sweep(Family::Pointwise, 100).contains("direct"));
}

TEST_CASE("float convolution has the reference's bits") {
  CHECK(sweep(Family::Any, 40, true).contains("direct_float"));
}

TEST_CASE("depthwise convolution has the reference's bits") {
  const auto names = sweep(Family::Depthwise, 150);
  CHECK(names.contains("depthwise"));
  CHECK(names.contains("depthwise_widening") == any_kernels(false));
  CHECK(names.contains("depthwise_sliding") == any_kernels(true));
}

TEST_CASE("convolution in narrow groups has the reference's bits") {
  const auto names = sweep(Family::Grouped, 60);
  CHECK(names.contains("grouped"));
  CHECK(names.contains("grouped_widening") == any_kernels(false));
}

TEST_CASE("Winograd convolution has the reference's bits") {
  const auto names = sweep(Family::ThreeByThree, 60);
  for (const char* name : {"winograd2", "winograd3", "winograd4", "winograd4_online"})
    CHECK(names.contains(name));
}

/// Weights up to `reach`, and the commonest epilogue: no post-ops, and multipliers below 1.
Case plain_case(Random& random, const Shape& in, int64_t outputs, const Window& window,
                int64_t groups = 1, int64_t reach = 64) {
  Shape out = window.slide(in);
  out[1] = outputs;
  const Shape weight = {outputs, in[1] / groups, window.kernel[0], window.kernel[1]};
  Case made{.layer = {.weight = random.integers(DType::I8, weight, -reach, reach),
                      .bias = random.integers(DType::I32, {outputs}, -20000, 20000),
                      .input_zero_point = static_cast<int32_t>(random.integer(0, 255)),
                      .window = window,
                      .groups = groups,
                      .epilogue = {.stage = random_stage(random)},
                      .output_stride = random.pick<int64_t>({0, 0, outputs + 5})},
            .problem = {Image::of(in), Image::of(out), random.integer(1, 3)},
            .input = fenced(random.integers(DType::U8, in, random.pick({0, 0, 250}), 255)),
            .residual = fenced(random.integers(DType::U8, out, 0, 255))};
  made.fit_multipliers(random);
  for (float& multiplier : made.layer.multipliers) multiplier = std::min(multiplier, 0.9F);
  return made;
}

/// A batch with room for at least one window.
Shape images_for(Random& random, const Window& window, int64_t channels, Pair most_spare) {
  return {random.integer(1, 2), channels, random_extent(random, window, 0, most_spare[0]),
          random_extent(random, window, 1, most_spare[1])};
}

TEST_CASE("3x3 depthwise convolution has the reference's bits, also where its blocks overlap") {
  Random random(11);
  for (int i = 0; i < 40; ++i) {
    const Window window{.kernel = {3, 3},
                        .stride = {1 + i % 2, 1 + i % 2},
                        .padding = {random.integer(0, 4), random.integer(0, 4)}};
    const auto channels = random.pick<int64_t>({64, 65, 96, 127, 144});
    const Case each = plain_case(random, images_for(random, window, channels, {32, 4}), channels,
                                 window, channels);
    CHECK(check_all(each, kernels_under_test()).contains("depthwise_3x3"));
  }
}

TEST_CASE("flat depthwise convolution has the reference's bits, in rows of any length") {
  const auto sets = kernels_under_test();
  Random random(19);
  for (int i = 0; i < 40; ++i) {
    const int64_t stride = 1 + i % 2;
    const Window window{.kernel = {3, 3},
                        .stride = {stride, stride},
                        .padding = {random.integer(0, 4), random.integer(0, 4)}};
    const int64_t channels =
        stride == 1 ? random.pick({8, 24, 32, 64, 96, 144}) : random.pick({64, 65, 96, 144});
    Case each = plain_case(random, images_for(random, window, channels, {20, 9}), channels, window,
                           channels, 127);
    each.layer.output_stride = 0;
    const bool has_table = random.chance(0.3F);
    if (has_table) each.layer.epilogue.post_ops = {random_table(random)};
    CHECK(check_all(each, sets).contains("depthwise_flat") ==
          std::ranges::any_of(sets, [&](const Kernels* kernels) {
            return kernels->has_wide_dot_product() && (!has_table || kernels->has_byte_permute);
          }));
  }
}

TEST_CASE("3x3 depthwise convolution saturates on no weights that it accepts") {
  Random random(12);
  const Window window{.kernel = {3, 3}};
  for (int tap = 0; tap < 8; ++tap) {
    Case each = plain_case(random, {1, 64, 4, 4}, 64, window, 64, 0);
    std::ranges::fill(each.input.values<uint8_t>(), 255);
    each.layer.input_zero_point = 0;
    each.layer.multipliers.assign(64, 1e-3F);
    each.layer.epilogue.stage = {};
    std::ranges::fill(each.layer.weight.values<int8_t>().subspan(9 * 63 + tap, 2), 127);
    INFO(tap);
    // Only taps 2i and 2i + 1 are a pair.
    CHECK(check_all(each, kernels_under_test()).contains("depthwise_3x3") == (tap % 2 == 1));
  }
}

TEST_CASE("layers of few words have the reference's bits, with and without a residual") {
  Random random(13);
  for (int i = 0; i < 80; ++i) {
    const Window window =
        i % 4 == 0 ? Window{.kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}} : Window{};
    const int64_t inputs =
        i % 4 == 0 ? 3 : random.pick({4, 8, 12, 16, 22, 24, 32, 40, 48, 56, 64, 256, 260});
    Case each = plain_case(random, images_for(random, window, inputs, {3, 70}),
                           random.pick({16, 24, 32, 48, 75}), window);
    if (random.chance(0.5F)) {
      each.layer.epilogue.post_ops = {
          Addition{each.layer.epilogue.stage.zero_point, 100, 0.6F, 0.4F, random_stage(random)}};
    }
    CHECK(check_all(each, kernels_under_test()).contains("direct"));
  }
}

// It takes minutes, so only `./dev fuzz kernels` runs it.
TEST_CASE("random convolutions have the reference's bits, on any maker's CPU", "[.fuzz]") {
  Random random(23);
  std::vector<Kernels> cpus;
  for (const Kernels* kernels : kernels_under_test()) {
    cpus.push_back(with_spare_adders(*kernels, true));
    if (kernels->word_pairs > 0) cpus.push_back(with_spare_adders(*kernels, false));
  }
  std::vector<const Kernels*> sets;
  for (const Kernels& cpu : cpus) sets.push_back(&cpu);
  for (int i = 0; i < 50000; ++i) {
    using enum Family;
    const Family family = random.pick({Any, Any, Any, ThreeByThree, Pointwise, Depthwise, Grouped});
    Case each = random_case(random, family, false, random.pick({6, 13, 13, 36}));
    each.problem.threads = random.pick({1, 2, 3, 4, 8, 16});
    // As in real layers. One larger multiplier would keep a case from the fastest kernels.
    for (float& multiplier : each.layer.multipliers) multiplier = std::min(multiplier, 0.9F);
    INFO("case " << i);
    check_all(each, sets);
  }
}

TEST_CASE("a pipelined product has the reference's bits, for every width of its last block") {
  Random random(20);
  for (int i = 0; i < 48; ++i) {
    const int64_t side = i % 5 == 0 ? 3 : 1;
    const int64_t stride = random.integer(1, 2);
    const Window window{
        .kernel = {side, side}, .stride = {stride, stride}, .padding = {side / 2, side / 2}};
    const int64_t inputs = side == 3 ? random.pick({3, 8}) : random.pick({16, 22, 64, 72, 512});
    const Shape in = {1, inputs, random.integer(3, 12), stride * random.pick({8, 13, 25, 28})};
    const int64_t outputs = i / 24 * 64 + i % 8 * 8 + random.pick({3, 8});
    Case each = plain_case(random, in, outputs, window, 1, 127);
    Epilogue& epilogue = each.layer.epilogue;
    if (i % 3 == 1) epilogue.post_ops = {random_table(random)};
    if (i % 3 == 2)
      epilogue.post_ops = {
          Addition{epilogue.stage.zero_point, 100, 0.6F, 0.4F, random_stage(random)}};
    INFO(each.describe());
    const Tensor expected = each.run(kReferenceConv, scalar_kernels());
    for (const Kernels* kernels : kernels_under_test()) {
      INFO(kernels->isa);
      for (const bool pipelines : {false, true})
        CHECK(each.run(kDirectConv, with_spare_adders(*kernels, pipelines)) == expected);
    }
  }
}

TEST_CASE("a band that touches no padding has its own bias, when the other bands skip theirs") {
  Random random(22);
  for (const int64_t height : {2, 3, 5}) {
    Case each = plain_case(random, {1, 32, 12, 32}, 64,
                           {.kernel = {height, 1}, .padding = {height / 2, 0}}, 1, 60);
    each.layer.input_zero_point = 200;
    each.problem.threads = 4;
    each.fit_multipliers(random);
    INFO(each.describe());
    const Tensor expected = each.run(kReferenceConv, scalar_kernels());
    for (const Kernels* kernels : kernels_under_test()) {
      INFO(kernels->isa);
      std::string name;
      CHECK(each.run(kDirectConv, with_spare_adders(*kernels, true), &name) == expected);
      CHECK(name.starts_with("direct_unpadded") != kernels->has_tiles);
    }
  }
}

TEST_CASE("online Winograd has the reference's bits, whichever of its tiles are short") {
  Random random(21);
  for (const int64_t height : {3, 7, 8, 10}) {
    for (const int64_t width : {4, 5, 7, 8, 14}) {
      const Case each =
          plain_case(random, {random.integer(1, 2), 64, height, width}, random.pick({16, 40, 70}),
                     {.kernel = {3, 3}, .padding = {1, 1}}, 1, 127);
      INFO(each.describe());
      const Tensor expected = each.run(kReferenceConv, scalar_kernels());
      for (const Kernels* kernels : kernels_under_test()) {
        INFO(kernels->isa);
        CHECK(each.run(kOnlineWinograd4Conv, *kernels) == expected);
      }
    }
  }
}

constexpr const ConvAlgorithm* kPairedAlgorithms[] = {&kWinograd2Conv, &kWinograd3Conv,
                                                      &kWinograd4Conv};

TEST_CASE("Winograd convolution has the reference's bits, with and without paired words") {
  Random random(16);
  for (int i = 0; i < 16; ++i) {
    const Window window{.kernel = {3, 3}, .padding = {random.integer(0, 2), random.integer(0, 2)}};
    const Shape in = images_for(random, window, random.pick({64, 65, 72, 80, 100}), {8, 24});
    const Case each = plain_case(random, in, random.pick({7, 16, 40, 64}), window, 1, 100);
    INFO(each.describe());
    const Tensor expected = each.run(kReferenceConv, scalar_kernels());
    for (const Kernels* kernels : kernels_under_test()) {
      for (const bool pairs : {false, true}) {
        if (kernels->word_pairs == 0) continue;
        std::string name;
        INFO(kernels->isa);
        CHECK(each.run(*kPairedAlgorithms[i % 3], with_spare_adders(*kernels, pairs), &name) ==
              expected);
        CHECK(name.ends_with("_paired") == pairs);
      }
    }
  }
}

TEST_CASE("the largest coefficients of an input and a weight add up within int16") {
  // Each image has the signs of one row of an input transform along both axes, and each output the
  // signs of one row of a weight transform. All come with their opposites.
  const std::vector<std::array<int, 6>> input_signs = {
      {0, -1, -1, 1, 1, 0}, {0, 1, -1, -1, 1, 0}, {0, -1, -1, 1, 0, 0}, {0, 1, -1, 1, 0, 0}};
  Random random(17);
  Case each = plain_case(random, {8, 64, 6, 6}, 4, {.kernel = {3, 3}});
  each.layer.epilogue = {.kind = Epilogue::Kind::Float};
  each.layer.output_stride = 0;
  for (int64_t i = 0; uint8_t& byte : each.input.values<uint8_t>()) {
    const int64_t pixel = i / 64 % 36;
    const int64_t image = i++ / 64 / 36;
    const auto& signs = input_signs[image / 2];
    byte = signs[pixel / 6] * signs[pixel % 6] == (image % 2 == 0 ? 1 : -1) ? 255 : 0;
  }
  for (int64_t i = 0; int8_t& weight : each.layer.weight.values<int8_t>()) {
    const int64_t tap = i % 9;
    const int64_t output = i++ / 9 / 64;
    weight = (output / 2 * tap + output) % 2 == 0 ? INT8_MIN : INT8_MAX;
  }
  const Tensor expected = each.run(kReferenceConv, scalar_kernels());
  for (const Kernels* kernels : kernels_under_test()) {
    for (const ConvAlgorithm* algorithm : kPairedAlgorithms) {
      INFO(kernels->isa << " " << algorithm->name);
      std::string name;
      CHECK(each.run(*algorithm, with_spare_adders(*kernels, true), &name) == expected);
      CHECK(name.ends_with("_paired") == (kernels->word_pairs > 0));
    }
  }
}

TEST_CASE("a row of a shallow layer may have any length") {
  Random random(18);
  for (const int64_t width : {1, 2, 3, 64, 65, 66, 67, 129})
    CHECK(check_all(plain_case(random, {1, 16, 1, width}, 48, {}), kernels_under_test())
              .contains("direct"));
}

TEST_CASE("a stem by Winograd has the reference's bits") {
  Random random(14);
  for (int i = 0; i < 30; ++i) {
    const Window window{.kernel = {random.pick({1, 6, 7, 8}), random.pick({2, 5, 7, 8})},
                        .stride = {2, 2},
                        .padding = {random.integer(0, 4), random.integer(0, 4)}};
    const Pair most_spare = i % 2 == 0 ? Pair{50, 8} : Pair{8, 90};
    Case each = plain_case(random, images_for(random, window, 3, most_spare),
                           random.pick({1, 8, 17, 64}), window, 1, 127);
    Epilogue& epilogue = each.layer.epilogue;
    epilogue.post_ops = random_post_ops(random, epilogue.stage.zero_point);
    if (i % 5 == 0) epilogue = {.kind = Epilogue::Kind::Float};
    CHECK(check_all(each, kernels_under_test()).contains("winograd_stem"));
  }
}

TEST_CASE("a stem's largest transformed weights fit int16") {
  Random random(15);
  const Window window{.kernel = {8, 8}, .stride = {2, 2}};
  Case each = plain_case(random, {1, 3, 20, 20}, 8, window);
  each.layer.epilogue = {.kind = Epilogue::Kind::Float};
  // The eight outputs have the signs of the points 1 and -1 along each axis, and their opposites.
  for (int64_t i = 0; int8_t& weight : each.layer.weight.values<int8_t>()) {
    const int64_t output = i / 192;
    const int64_t flips =
        (output & 1) * (i % 8 / 2) + (output >> 1 & 1) * (i % 64 / 16) + output / 4;
    weight = flips % 2 == 0 ? INT8_MIN : INT8_MAX;
    ++i;
  }
  CHECK(check_all(each, kernels_under_test()).contains("winograd_stem"));
}

TEST_CASE("large images are cut into bands and runs without a seam") {
  Random random(9);
  for (const int64_t groups : {1, 4, 32}) {
    const Shape shape = {1, 32, 90, 75};
    Case each{.layer = {random.integers(DType::I8, {32, 32 / groups, 3, 3}, -64, 64),
                        Tensor(DType::I32, {32}),
                        {},
                        7,
                        {.kernel = {3, 3}, .padding = {1, 1}},
                        groups},
              .problem = {Image::of(shape), Image::of(shape), 3},
              .input = fenced(random.integers(DType::U8, shape, 0, 255))};
    each.layer.epilogue.stage.zero_point = 128;
    each.fit_multipliers(random);
    CHECK(check_all(each, kernels_under_test()).size() >= 2);
  }
}

bool any_bundles() { return std::ranges::any_of(kernels_under_test(), &Kernels::is_avx2_or_older); }

TEST_CASE("bundled words have the reference's bits, with and without the padding") {
  Random random(10);
  std::set<std::string> names;
  for (int i = 0; i < 24; ++i) {
    const int64_t side = i % 3 == 0 ? 1 : 3;
    const Window window{
        .kernel = {side, side}, .stride = {2, 1}, .padding = {i % 3 / 2, i % 3 / 2}};
    const Shape in = {random.integer(1, 2), random.pick({67, 128, 200}), random.integer(3, 7),
                      random.integer(3, 7)};
    Shape out = window.slide(in);
    out[1] = random.pick({16, 24, 70, 130});
    Case each{.layer = {.weight = random.integers(DType::I8, {out[1], in[1], side, side}, -24, 24),
                        .bias = random.integers(DType::I32, {out[1]}, -20000, 20000),
                        .input_zero_point = static_cast<int32_t>(random.integer(0, 255)),
                        .window = window},
              .problem = {Image::of(in), Image::of(out), random.integer(1, 3)},
              .input = fenced(random.integers(DType::U8, in, random.pick({0, 250}), 255)),
              .residual = fenced(random.integers(DType::U8, out, 0, 255))};
    // A few large weights leave some words in pairs, and some alone.
    for (int8_t& weight : each.layer.weight.values<int8_t>())
      weight = random.chance(0.003F) ? random.pick<int8_t>({-64, 64}) : weight;
    each.layer.epilogue = {random.chance(0.3F) ? Epilogue::Kind::Float : Epilogue::Kind::Quantized,
                           random_stage(random)};
    if (each.layer.epilogue.kind == Epilogue::Kind::Quantized)
      each.layer.epilogue.post_ops = random_post_ops(random, each.layer.epilogue.stage.zero_point);
    each.fit_multipliers(random);
    names.merge(check_all(each, kernels_under_test()));
  }
  CHECK(names.contains("direct_bundled") == any_bundles());
  CHECK(names.contains("direct_unpadded_bundled") == any_bundles());
}

TEST_CASE("words are bundled only while the worst input fits int16") {
  // Each channel's first lane has `weight` in every word, and a weight of the other sign,
  // which must not be counted as making up for it: the input under that one is 0.
  for (const int weight : {42, 43, 63, 64, 65, -42, -43, -63, -64, -65}) {
    Case each{.layer = {Tensor(DType::I8, {16, 256, 1, 1}), Tensor(DType::I32, {16}),
                        std::vector<float>(16, 1)},
              .problem = {{1, 1, 1, 256}, {1, 1, 1, 16}, 1},
              .input = Tensor(DType::U8, {256})};
    each.layer.epilogue.kind = Epilogue::Kind::Float;
    for (int64_t i = 0; i < each.layer.weight.size(); i += 4) {
      each.layer.weight.values<int8_t>()[i] = static_cast<int8_t>(weight);
      each.layer.weight.values<int8_t>()[i + 1] = static_cast<int8_t>(-weight / 2);
      each.input.values<uint8_t>()[i % 256] = 255;
    }
    INFO(weight);
    CHECK(check_all(each, kernels_under_test()).contains("direct_bundled") ==
          (std::abs(weight) < 64 && any_bundles()));
  }
}

/// One output whose weights have one sign and add up to `sum`, on an image of 255s.
Case brightest(int64_t sum) {
  const Shape in = {1, 128, 6, 6};
  Case each{.layer = {Tensor(DType::I8, {1, 128, 3, 3}),
                      Tensor(DType::I32, {1}),
                      {1},
                      0,
                      {.kernel = {3, 3}}},
            .problem = {Image::of(in), {1, 4, 4, 1}, 1},
            .input = Tensor(DType::U8, in)};
  each.layer.epilogue.kind = Epilogue::Kind::Float;
  each.layer.bias.values<int32_t>()[0] =
      static_cast<int32_t>(-255 * sum + 3);  // So that float holds the result.
  std::ranges::fill(each.input.values<uint8_t>(), 255);
  for (int8_t& weight : each.layer.weight.values<int8_t>()) {
    weight = static_cast<int8_t>(std::clamp<int64_t>(sum, -128, 127));
    sum -= weight;
  }
  return each;
}

TEST_CASE("F(4,3) is exact up to its bound, and refused past it") {
  constexpr int64_t kLargest = ((1 << 25) - 1) / 255;
  const auto sets = kernels_under_test();
  for (const int64_t sign : {1, -1}) {
    CHECK(brightest(sign * kLargest).run(kReferenceConv, scalar_kernels()).values<float>()[0] == 3);
    CHECK(check_all(brightest(sign * kLargest), sets).contains("winograd4"));
    const Case past = brightest(sign * (kLargest + 1));
    CHECK(!check_all(past, sets).contains("winograd4"));
    CHECK(past.run(kWinograd4Conv, *sets[0]) !=
          past.run(kReferenceConv, scalar_kernels()));  // The bound is tight.
  }
}

TEST_CASE("the saturating product is used up to a pair sum of 128, and not past it") {
  for (const int second : {1, 2}) {
    Case each{
        .layer = {Tensor::of<int8_t>({1, 4, 1, 1}, {127, static_cast<int8_t>(second), -64, -64}),
                  Tensor(DType::I32, {1}),
                  {1}},
        .problem = {{1, 1, 1, 4}, {1, 1, 1, 1}, 1},
        .input = Tensor::of<uint8_t>({4}, {255, 255, 255, 255})};
    each.layer.epilogue.kind = Epilogue::Kind::Float;
    CHECK(check_all(each, kernels_under_test()).contains("direct_widening") ==
          (second == 2 && any_kernels(false)));
  }
}

}  // namespace
}  // namespace qatc::runtime
