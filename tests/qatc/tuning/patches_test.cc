#include "qatc/tuning/patches.h"

#include <numeric>

#include "compiler/eval/evaluator.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

void require_patches_give_the_result(const std::string& op, const Shape& input, const Shape& weight,
                                     const std::string& attributes) {
  INFO(attributes);
  const ir::Graph graph =
      graph_of(sformat("%x = input() {{name=\"x\"}} : float32{}\n%w = constant() : float32{}\n%y = "
                       "{}(%x, %w) {}\noutput(%y)",
                       to_string(input), to_string(weight), op, attributes));
  const ir::Node& layer = find(graph, op);
  const tuning::Patches patches(layer);
  std::vector<int64_t> places(patches.places(input));
  std::iota(places.rbegin(), places.rend(), 0);
  const Tensor rows = patches.at(inputs_for(graph)[0], places);
  REQUIRE(sqnr(patches.results_at(eval::evaluate(graph, inputs_for(graph))[0], places),
               tuning::times_patches(layer.operand(1)->value(), rows)) > 100);
}

TEST_CASE("patches times weights are the layer's result, for any geometry") {
  Random random(1);
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = random.integer(1, 3);
    const Shape weight{groups * random.integer(1, 3), random.integer(1, 3), random.integer(1, 3),
                       random.integer(1, 3)};
    const auto pair = [&](int64_t least, int64_t most) {
      return to_string({random.integer(least, most), random.integer(least, most)});
    };
    require_patches_give_the_result(
        "conv2d", {2, groups * weight[1], 7, 8}, weight,
        sformat("{{groups={}, stride={}, padding={}, dilation={}, {}}}", groups, pair(1, 3),
                pair(0, 2), pair(1, 2),
                i % 2 ? "transposed=1, output_padding=[0,0]" : "transposed=0"));
  }
  require_patches_give_the_result("linear", {2, 5, 3}, {4, 3}, "");
}

}  // namespace
}  // namespace qatc::test
