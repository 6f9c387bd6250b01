#include "tests/support/catch.h"
#include "tests/support/graphs.h"
#include "tests/support/random.h"

namespace qatc::test {
namespace {

ir::Graph transposed(int64_t kernel, int64_t stride, int64_t padding, int64_t extra,
                     int64_t dilation, int64_t groups) {
  return graph_of(sformat(R"(
    %x = input() {{name="x"}} : float32[?,4,?,?]
    %w = constant() : float32[6,{},{},2]
    %b = constant() : float32[6]
    %y = conv2d(%x, %w, %b) {{transposed=1, stride=[{},2], padding=[{},0], output_padding=[{},0], dilation=[{},1], groups={}}}
    output(%y))",
                          4 / groups, kernel, stride, padding, extra, dilation, groups));
}

TEST_CASE("an upsampling by 2 becomes a 1x1 conv with four times the channels") {
  const ir::Graph graph = after(transposed(2, 2, 0, 0, 1, 1), "split-transposed");
  CHECK(find(graph, "conv2d").operand(1)->type().shape == Shape{24, 4, 1, 1});
  CHECK(ops_of(graph).find("slice") == std::string::npos);
}

TEST_CASE("a split conv keeps the numbers, whatever its options") {
  Random random(4);
  for (int i = 0; i < 200; ++i) {
    const int64_t stride = random.integer(1, 4);
    const int64_t dilation = random.integer(1, 3);
    const ir::Graph graph = transposed(random.integer(1, 5), stride, random.integer(0, 4),
                                       random.integer(0, std::max(stride, dilation) - 1), dilation,
                                       random.integer(1, 2));
    INFO(i);
    REQUIRE(closeness(graph, after(graph, "split-transposed")) > 110);
  }
}

}  // namespace
}  // namespace qatc::test
