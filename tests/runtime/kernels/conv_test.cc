#include "tests/runtime/kernels/conv_case.h"

namespace qatc::runtime {
namespace {

using test::Random;

Activation any_activation(Random& random) {
  return random.pick({Activation::None, Activation::Relu, Activation::Relu6});
}

void add_residual(Case& each, Random& random) {
  Epilogue& epilogue = each.layer.epilogue;
  epilogue.post_ops = {Addition{epilogue.stage.zero_point, 100, 0.6F, 0.4F, random_stage(random)}};
}

/// With spare adders, which get the pipelined product, and without.
void check_direct_on_any_cpu(const Case& each) {
  INFO(each.describe());
  const Tensor expected = each.run(kReferenceConv, scalar_kernels());
  for (const Kernels* kernels : kernels_under_test()) {
    INFO(kernels->isa);
    for (const bool pipelines : {false, true})
      CHECK(each.run(kDirectConv, with_spare_adders(*kernels, pipelines)) == expected);
  }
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
  CHECK(sweep(Family::Depthwise, 30, true).contains("depthwise_float"));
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

TEST_CASE("3x3 depthwise convolution has the reference's bits, also where its blocks overlap") {
  Random random(11);
  for (int i = 0; i < 40; ++i) {
    const Window window{.kernel = {3, 3},
                        .stride = {1 + i % 2, 1 + i % 2},
                        .padding = {random.integer(0, 4), random.integer(0, 4)}};
    const auto channels = random.pick<int64_t>({64, 65, 96, 127, 144});
    Case each = plain_case(random, images_for(random, window, channels, {32, 4}), channels, window,
                           channels);
    if (i % 3 == 0) each.give_floats(any_activation(random));
    CHECK(check_all(each, kernels_under_test()).contains("depthwise_3x3") == any_kernels(false));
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
    const int64_t channels = stride == 1 ? random.pick({4, 24, 32, 64, 96, 144, 192})
                                         : random.pick({64, 68, 96, 116, 144});
    Case each = plain_case(random, images_for(random, window, channels, {i % 4 < 2 ? 34 : 3, 9}),
                           channels, window, channels, 127);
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
    CHECK(check_all(each, kernels_under_test()).contains("depthwise_3x3") ==
          (tap % 2 == 1 && any_kernels(false)));
  }
}

TEST_CASE(
    "layers of few words have the reference's bits, in bytes, with a residual, and in float") {
  Random random(13);
  for (int i = 0; i < 120; ++i) {
    const Window window =
        i % 4 == 0 ? Window{.kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}} : Window{};
    const int64_t inputs =
        i % 4 == 0 ? 3 : random.pick({4, 8, 12, 16, 22, 24, 32, 40, 48, 56, 64, 256, 260});
    Case each = plain_case(random, images_for(random, window, inputs, {3, 70}),
                           random.pick({16, 24, 32, 48, 75}), window);
    if (i % 3 == 0) each.give_floats(any_activation(random));
    if (i % 3 == 1) add_residual(each, random);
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
  for (int i = 0; i < 96; ++i) {
    const bool leaves_one = i >= 48;  // 49 pixels do, after tiles of any height.
    const int64_t side = i % 5 == 0 && !leaves_one ? 3 : 1;
    const int64_t stride = leaves_one ? 1 : random.integer(1, 2);
    const Window window{
        .kernel = {side, side}, .stride = {stride, stride}, .padding = {side / 2, side / 2}};
    const int64_t inputs = side == 3 ? random.pick({3, 8}) : random.pick({16, 22, 28, 64, 72, 512});
    const Shape in = {1, inputs, leaves_one ? 7 : random.integer(3, 12),
                      leaves_one ? 7 : stride * random.pick({8, 13, 25, 28})};
    const int64_t outputs = i / 24 % 2 * 64 + i % 8 * 8 + random.pick({3, 8});
    Case each = plain_case(random, in, outputs, window, 1, 127);
    if (leaves_one) each.problem.threads = 1;
    if (i % 3 == 1) each.layer.epilogue.post_ops = {random_table(random)};
    if (i % 3 == 2) add_residual(each, random);
    check_direct_on_any_cpu(each);
  }
}

TEST_CASE("a pipelined product has the reference's bits, for any lead and any pixels left over") {
  Random random(24);
  for (int i = 0; i < 120; ++i) {
    // With a stride, the rows of pixels are apart.
    const int64_t stride = i % 4 == 0 ? 2 : 1;
    const int64_t words = random.pick({4, 5, 6, 15, 16, 17, 18, 31, 32, 34, 144, 145});
    const Shape in = {1, 4 * words, stride == 2 ? 5 : 1,
                      stride == 2 ? random.pick({31, 32, 36}) : 24 + i % 17};
    Case each = plain_case(random, in, random.pick({16, 20, 24, 32, 88}),
                           {.stride = {stride, stride}}, 1, 127);
    each.problem.threads = 1;
    if (random.chance(0.5F)) add_residual(each, random);
    check_direct_on_any_cpu(each);
  }
}

TEST_CASE("im2col gives the reference's bits, in images of any width") {
  const auto sets = kernels_under_test();
  Random random(25);
  for (int i = 0; i < 40; ++i) {
    const int64_t channels = random.pick({1, 2, 3, 3, 3, 4});
    const Window window{.kernel = {random.pick({1, 3, 5, 7}), random.pick({1, 3, 3, 7, 8})},
                        .stride = {random.integer(1, 3), random.integer(1, 2)},
                        .padding = {random.integer(0, 3), random.integer(0, 3)}};
    Case each = plain_case(random, images_for(random, window, channels, {6, 34}),
                           random.pick({16, 24, 32, 70}), window, 1, random.pick({64, 127}));
    if (i % 5 == 0) each.give_floats(any_activation(random));
    if (i % 5 == 1)
      each.layer.epilogue.post_ops = random_post_ops(random, each.layer.epilogue.stage.zero_point);
    CHECK(check_all(each, sets).contains("direct_im2col"));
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

TEST_CASE("a row of a shallow layer may have any length") {
  Random random(18);
  for (const int64_t width : {1, 2, 3, 64, 65, 66, 67, 129})
    CHECK(check_all(plain_case(random, {1, 16, 1, width}, 48, {}), kernels_under_test())
              .contains("direct"));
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
