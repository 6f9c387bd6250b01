#include "runtime/kernels/sparse_conv.h"
#include "tests/runtime/kernels/conv_case.h"

namespace qatc::runtime {
namespace {

using test::Random;

Case after_relu(Random& random, const Shape& in, int64_t outputs, const Window& window,
                float density, int largest_weight = 127) {
  Case made = plain_case(random, in, outputs, window, 1, largest_weight);
  made.layer.input_zero_point = 0;
  made.thin_out(random, density);
  made.fit_multipliers(random);
  return made;
}

TEST_CASE("skipping zeros keeps the reference's bits, with several panels along either side") {
  const auto sets = kernels_under_test();
  Random random(31);
  for (int i = 0; i < 30; ++i) {
    Window window;
    for (const int axis : {0, 1}) {
      window.stride[axis] = random.pick({1, 1, 2});
      if (i % 2 == 0) continue;
      window.kernel[axis] = random.integer(1, 3);
      window.padding[axis] = random.integer(0, 3);
      window.dilation[axis] = random.pick({1, 1, 3});
    }
    const Shape in = images_for(random, window, random.pick({4, 100, 256, 260, 580}), {2, 4});
    Case each = after_relu(random, in, random.pick({9, 64, 80, 128, 150, 272}), window,
                           random.pick({0.0F, 0.01F, 0.1F, 0.5F, 1.0F}));
    each.layer.epilogue.post_ops = random_post_ops(random, each.layer.epilogue.stage.zero_point);
    CHECK(check_all(each, sets).contains("sparse on direct"));
  }
}

TEST_CASE("the sparse kernel reads the taps of online Winograd too") {
  const auto sets = kernels_under_test();
  Random random(32);
  const Window window{.kernel = {3, 3}, .padding = {1, 1}};
  for (const auto [inputs, outputs] : {Pair{32, 17}, Pair{288, 150}}) {
    const Case each = after_relu(random, {1, inputs, 3, 4}, outputs, window, 0.3F);
    for (const Kernels* kernels : sets) {
      INFO(kernels->isa);
      CHECK(check_all(each, {kernels}).contains("sparse on winograd4_online") ==
            (kernels->is_avx2_or_older() || kernels->has_wide_dot_product()));
    }
  }
}

TEST_CASE("the sparse kernel finds the words that bundles have moved") {
  const auto sets = kernels_under_test();
  const bool any_bundles = std::ranges::any_of(sets, &Kernels::is_avx2_or_older);
  Random random(35);
  // A span is the whole layer, a row of the window, or a tap.
  for (const Window& window :
       {Window{}, Window{.kernel = {2, 3}}, Window{.kernel = {3, 3}, .padding = {1, 1}}}) {
    Case each = after_relu(random, {1, 292, 3, 4}, 150, window, 0.4F, 45);
    each.problem.threads = 2;
    const auto is_bundled = [](const std::string& name) { return name.ends_with("_bundled"); };
    const std::set<std::string> names = check_all(each, sets);
    CHECK(std::ranges::any_of(names, is_bundled) == any_bundles);
    CHECK(names.contains("sparse on direct"));
  }
}

TEST_CASE("the sparse kernel is exact where the largest inputs meet the largest weights") {
  Random random(36);
  for (const int8_t weight : {INT8_MIN, INT8_MAX}) {
    for (const uint8_t input : {127, 128, 254, 255}) {
      Case each = after_relu(random, {1, 260, 2, 3}, 20, {}, 1);
      std::ranges::fill(each.layer.weight.values<int8_t>(), weight);
      std::ranges::fill(each.input.values<uint8_t>(), input);
      each.give_floats();
      CHECK(check_all(each, kernels_under_test()).contains("sparse on direct"));
    }
  }
}

TEST_CASE("the sparse kernel cuts a large image into bands without a seam") {
  const auto sets = kernels_under_test();
  Random random(33);
  for (const Window& window : {Window{}, Window{.stride = {2, 2}},
                               Window{.kernel = {3, 2}, .stride = {2, 1}, .padding = {5, 1}}}) {
    const Case each = after_relu(random, {2, 8, 41, 37}, 20, window, 0.4F);
    CHECK(check_all(each, sets).contains("sparse on direct"));
  }
}

TEST_CASE("each run takes the sparse job or the dense one, and each of its tasks once") {
  Random random(34);
  for (int i = 0; i < 40; ++i) {
    const bool is_sparse = i % 2 == 0;
    const Case each = after_relu(random, {1, 256, 7, 7}, 1, {}, is_sparse ? 0.25F : 0.35F);
    std::vector<int> runs[] = {std::vector<int>(random.integer(1, 9)),
                               std::vector<int>(random.integer(1, 9))};
    const auto counting = [](std::vector<int>& counts) {
      return Job{.tasks = std::ssize(counts),
                 .run = [&counts](const Task& task) { ++counts.at(task.index); },
                 .products = {Product::AnyBytes, 1000}};
    };
    // A value that is listed in two parts counts twice.
    const bool splits = i % 4 < 2;
    const Kernels kernels{.has_dot_product = !splits};
    for (uint8_t& value : each.input.values<uint8_t>()) value = value == 0 ? 0 : 200;
    const Job job = sparse_up_to(splits ? 0.6 : 0.3, counting(runs[1]), counting(runs[0]),
                                 each.input.size(), kernels);
    each.run(job);
    CHECK(runs[is_sparse] == std::vector(runs[is_sparse].size(), 1));
    CHECK(runs[!is_sparse] == std::vector(runs[!is_sparse].size(), 0));
    const std::byte* inputs[] = {each.input.data()};
    const std::optional<Products> left = job.sparse_products(inputs);
    REQUIRE(left.has_value() == is_sparse);
    if (left) CHECK(std::abs(left->count / (splits ? 2 : 1) - 250) < 40);
  }
}

TEST_CASE("the cost model offers the sparse kernel where real inputs have zeros enough") {
  const auto density = [](const Kernels& kernels, const Shape& weight, int64_t side,
                          int32_t zero_point = 0) {
    const ConvLayer layer{
        .weight = Tensor(DType::I8, weight),
        .input_zero_point = zero_point,
        .window = {.kernel = {weight[2], weight[3]}, .padding = {weight[2] / 2, weight[3] / 2}}};
    const ConvProblem problem{{1, side, side, weight[1]}, {1, side, side, weight[0]}, 1};
    const auto& dense =
        choose_algorithm(algorithms_for(layer, kernels), layer, problem.out, kernels);
    return break_even_density(layer, problem, dense, kernels).value_or(0);
  };
  for (const Kernels* kernels : kernels_under_test()) {
    INFO(kernels->isa);
    CHECK(density(with_spare_adders(*kernels, false), {256, 1024, 1, 1}, 14) == 0);
    if (!kernels->sparse || kernels->has_tiles) continue;
    Kernels zen = with_spare_adders(*kernels, true);
    zen.halves_vectors = false;
    if (zen.lanes > 4) CHECK(density(zen, {64, 64, 3, 3}, 56) == 0);
    CHECK(density(zen, {1000, 2048, 1, 1}, 1) == 0);
    CHECK(density(zen, {256, 1024, 1, 1}, 14, 3) == 0);
    if (zen.has_wide_dot_product()) {
      CHECK(std::abs(density(zen, {256, 1024, 1, 1}, 14) - 0.43) < 0.05);
      CHECK(std::abs(density(zen, {512, 512, 3, 3}, 7) - 0.38) < 0.05);
      CHECK(std::abs(density(zen, {256, 256, 3, 3}, 14) - 0.28) < 0.05);
    } else if (zen.isa == "avx2") {
      CHECK(std::abs(density(zen, {256, 1024, 1, 1}, 14) - 0.35) < 0.05);
      CHECK(std::abs(density(zen, {512, 512, 3, 3}, 7) - 0.24) < 0.05);
    }
  }
}

}  // namespace
}  // namespace qatc::runtime
