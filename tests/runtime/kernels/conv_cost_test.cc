#include "runtime/kernels/conv.h"
#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

TEST_CASE("the cost model gives typical layers the algorithm that is fastest on them") {
  const auto chosen = [](const Kernels& kernels, const Shape& weight, int64_t groups, int64_t side,
                         int64_t stride = 1) {
    const ConvLayer layer{.weight = Tensor(DType::I8, weight),
                          .window = {.kernel = {weight[2], weight[3]}, .stride = {stride, stride}},
                          .groups = groups};
    const Image out{1, side, side, weight[0]};
    return choose_algorithm(algorithms_for(layer, kernels), layer, out, kernels).name;
  };
  const auto check = [&](const Kernels& kernels) {
    INFO(kernels.isa << (kernels.has_spare_adders ? " with spare adders" : ""));
    const bool is_zen = kernels.has_wide_dot_product() && kernels.has_spare_adders;
    const bool is_zen4 = is_zen && kernels.halves_vectors;
    CHECK(chosen(kernels, {64, 64, 3, 3}, 1, 56) == (kernels.has_tiles ? "direct" : "winograd4"));
    CHECK(chosen(kernels, {128, 128, 3, 3}, 1, 28) == (kernels.has_tiles ? "direct" : "winograd4"));
    if (kernels.lanes == 16 && !kernels.has_tiles)
      CHECK(chosen(kernels, {256, 256, 3, 3}, 1, 14) ==
            (kernels.halves_vectors ? "winograd4" : "winograd3"));
    if (is_zen && !kernels.has_tiles)
      CHECK(chosen(kernels, {256, 256, 3, 3}, 1, 16) == "winograd4");
    if (kernels.isa == "avx2") CHECK(chosen(kernels, {256, 256, 3, 3}, 1, 14) == "winograd4");
    CHECK(chosen(kernels, {512, 512, 3, 3}, 1, 1) == "direct");
    CHECK(chosen(kernels, {480, 20, 1, 1}, 1, 1) == "direct");
    CHECK(chosen(kernels, {256, 1024, 1, 1}, 1, 14) == "direct");
    CHECK((chosen(kernels, {512, 512, 3, 3}, 1, 7) == "winograd4_online") ==
          (kernels.isa == "avx2" || (is_zen && !kernels.has_tiles)));
    const char* stem = kernels.has_tiles ? "direct" : "direct_im2col";
    CHECK(chosen(kernels, {64, 3, 7, 7}, 1, 112, 2) ==
          (kernels.has_dot_product && (!is_zen4 || kernels.has_tiles) ? stem : "winograd_stem"));
    CHECK(chosen(kernels, {32, 3, 3, 3}, 1, 112, 2) == stem);
    CHECK(chosen(kernels, {128, 4, 3, 3}, 32, 56) == "grouped");
    CHECK(chosen(kernels, {104, 8, 3, 3}, 13, 28) == (kernels.lanes > 4 ? "grouped" : "direct"));
    CHECK(chosen(kernels, {512, 16, 3, 3}, 32, 14) == (kernels.lanes > 8 ? "grouped" : "direct"));
    CHECK(chosen(kernels, {8, 4, 3, 3}, 2, 56) == "direct");
    CHECK(chosen(kernels, {3, 1, 5, 5}, 3, 224).starts_with("depthwise"));
    const char* narrow = kernels.has_dot_product ? "depthwise_sliding" : "depthwise_3x3";
    CHECK(chosen(kernels, {192, 1, 3, 3}, 192, 28) ==
          (kernels.has_wide_dot_product() ? "depthwise_flat" : narrow));
    CHECK(chosen(kernels, {96, 1, 5, 5}, 96, 28) ==
          (kernels.has_dot_product ? "depthwise_sliding" : "depthwise"));
  };
  for (const Kernels* kernels : kernels_under_test()) {
    for (const bool spare : {false, true}) {
      Kernels cpu = with_spare_adders(*kernels, spare);
      for (const bool halves : {false, true}) {
        cpu.halves_vectors = halves && cpu.lanes == 16;
        check(cpu);
      }
    }
  }
}

}  // namespace
}  // namespace qatc::runtime
