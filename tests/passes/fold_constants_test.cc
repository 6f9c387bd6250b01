#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

TEST_CASE("fold-constants computes a weight, and leaves what depends on the input") {
  const ir::Graph graph = graph_of(R"ir(
    %x = input() {name="x"} : float32[?,3]
    %w = constant() : float32[3,5]
    %t = aten(%w) {call="aten::t(aten::neg($0))"} : float32[5,3]
    %y = linear(%x, %t)
    %z = aten(%y) {call="aten::neg($0)"} : float32[?,?]
    output(%z))ir");
  CHECK(ops_of(after(graph, "fold-constants")) == "linear aten");
  CHECK(closeness(graph, after(graph, "fold-constants")) > 120);
}

TEST_CASE("fold-constants leaves a quantized weight in 8 bits") {
  const ir::Graph graph = graph_of(R"(%w = constant() {value=int8[2](1, 2)} : int8[2]<scale=0.5>
                                      %f = dequantize(%w)
                                      output(%f))");
  CHECK(ops_of(after(graph, "fold-constants")) == "dequantize");
}

}  // namespace
}  // namespace qatc::test
