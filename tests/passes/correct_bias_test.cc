#include <catch2/generators/catch_generators.hpp>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/rounding.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// An input whose channels are far from 0, through one layer of narrow weights.
ir::Graph biased(std::string_view attributes) {
  return graph_of(sformat(R"ir(%x = input() {{name="x"}} : float32[?,8,?,?]
      %g = constant() {{value=float32[8](0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1)}}
      %s = constant() {{name="variance"}} : float32[8]
      %w = constant() : float32[6,4,1,1]
      %a = affine(%x, %g, %s)
      %y = conv2d(%a, %w) {{groups=2{}}}
      output(%y))ir",
                          attributes));
}

/// `count` 0 leaves the sums as they start.
ir::Graph converted(const ir::Graph& graph, float count) {
  ir::Graph observed = after(calibrated(graph, QConfig{.weight_bits = 3}), "observe-means");
  const ir::Node& means = find(observed, "conv2d").input();
  REQUIRE(ir::observes_channels(means));
  const Tensor sums(DType::F32, {9});
  for (size_t c = 0; const float shift : find(graph, "affine").operand(2)->value().values<float>())
    sums.values<float>()[c++] = shift * count;
  sums.values<float>().back() = count;
  observed.set_attribute(*means.operand(2), &attrs::Constant::value, sums);
  return after(observed, "choose-ranges,correct-bias,place-quantize,quantize-weights");
}

TEST_CASE("observed means take most of the error out of narrow weights") {
  const ir::Graph graph = biased(GENERATE("", ", transposed=1, output_padding=[0,0]"));
  CHECK(closeness(graph, converted(graph, 100)) > closeness(graph, converted(graph, 0)) + 12);
  CHECK(ops_of(converted(graph, 100)).find("observe") == std::string::npos);
}

TEST_CASE("too few values correct nothing") {
  CHECK(closeness(converted(biased(""), 0), converted(biased(""), 3)) == INFINITY);
}

TEST_CASE("low effort observes no means") {
  const QConfigMapping low = QConfigMapping().set_effort(Effort::Low);
  const ir::Graph graph = calibrated(graph_of(kResidualNet));
  CHECK(ops_of(after(graph, "observe-means", low)) == ops_of(graph));
  CHECK(ops_of(after(graph, "observe-means")) != ops_of(graph));
}

}  // namespace
}  // namespace qatc::test
