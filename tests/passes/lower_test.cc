#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

constexpr std::string_view kBefore =
    "choose-ranges,freeze-bn,fold-bn,place-quantize,quantize-weights";

TEST_CASE("lower leaves one quantize, and a last layer that gives float") {
  const ir::Graph graph = after(calibrated(graph_of(kResidualNet)), kBefore);
  const ir::Graph result = after(graph, "rewrite-adds,lower");
  CHECK(ops_of(result) ==
        "quantize quantized::conv2d_relu quantized::conv2d quantized::add_relu "
        "quantized::adaptive_avg_pool2d flatten "
        "quantized::linear");
  CHECK(find(result, "quantized::linear").type().is_float());
  CHECK(closeness(graph, result) > 60);
}

TEST_CASE("a conv that feeds an output and a conv runs once") {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,4,?,?]
                                      %w = constant() : float32[4,4,1,1]
                                      %a = conv2d(%x, %w)
                                      %b = conv2d(%a, %w)
                                      output(%a, %b))");
  CHECK(ops_of(after(after(calibrated(graph), kBefore), "lower")) ==
        "quantize quantized::conv2d quantize quantized::conv2d");
}

TEST_CASE("a layer whose weights are still float is not lowered") {
  const ir::Graph graph = after(calibrated(graph_of(kResidualNet)),
                                "choose-ranges,freeze-bn,fold-bn,place-quantize,lower");
  CHECK(ops_of(graph).find("quantized::conv2d") == std::string::npos);
}

}  // namespace
}  // namespace qatc::test
