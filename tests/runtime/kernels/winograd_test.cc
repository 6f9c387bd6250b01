#include "tests/runtime/kernels/conv_case.h"

namespace qatc::runtime {
namespace {

using test::Random;

/// Those that can transform the weights online.
std::vector<const Kernels*> online_kernels() {
  auto sets = kernels_under_test();
  std::erase_if(sets, [](const Kernels* each) {
    return !each->is_avx2_or_older() && !each->has_wide_dot_product();
  });
  return sets;
}

TEST_CASE("Winograd convolution has the reference's bits") {
  const auto names = sweep(Family::ThreeByThree, 60);
  for (const char* name : {"winograd2", "winograd3", "winograd4"}) CHECK(names.contains(name));
  CHECK(names.contains("winograd4_online") == !online_kernels().empty());
}

TEST_CASE(
    "F(4,3) has the reference's bits, online where it can be, whichever of its tiles are cropped") {
  Random random(21);
  const auto online = online_kernels();
  for (const int64_t height : {3, 7, 8, 10}) {
    for (const int64_t width : {4, 5, 7, 8, 14}) {
      const Case each =
          plain_case(random, {random.integer(1, 2), 64, height, width}, random.pick({16, 40, 70}),
                     {.kernel = {3, 3}, .padding = {1, 1}}, 1, 127);
      INFO(each.describe());
      const Tensor expected = each.run(kReferenceConv, scalar_kernels());
      for (const Kernels* kernels : kernels_under_test()) {
        INFO(kernels->isa);
        const bool is_online = std::ranges::count(online, kernels) > 0;
        CHECK(each.run(is_online ? kOnlineWinograd4Conv : kWinograd4Conv, *kernels) == expected);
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

TEST_CASE("Winograd leaves out the multiplications that no output needs") {
  Random random(22);
  const Kernels& kernels = *kernels_under_test().front();
  const auto products = [&](const ConvAlgorithm& algorithm, const Shape& in, const Window& window) {
    const Case each = plain_case(random, in, 1, window);
    WeightPool pool;
    return algorithm.pack(each.layer, kernels, pool)->plan(each.problem).products.count;
  };
  const Window same{.kernel = {3, 3}, .padding = {1, 1}};
  CHECK(products(kWinograd4Conv, {1, 64, 14, 16}, same) == 64 * (6 + 6 + 5 + 5) * (4 * 6));
  CHECK(products(kWinograd4Conv, {1, 64, 7, 5}, same) == 64 * (6 + 5) * (5 + 5));
  CHECK(products(kWinograd3Conv, {1, 64, 7, 1}, same) == 64 * (5 + 4 + 4) * 4);
  // One tile each.
  CHECK(products(kWinogradStemConv, {1, 3, 12, 12}, {.kernel = {8, 8}, .stride = {2, 2}}) ==
        36 * 12);
  CHECK(products(kWinogradStemConv, {1, 3, 12, 12}, {.kernel = {7, 7}, .stride = {2, 2}}) ==
        25 * 12 + 5 * 6 + 5 * 8 + 4);
}

}  // namespace
}  // namespace qatc::runtime
