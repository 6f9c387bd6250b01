#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

ir::Graph rounded_then(const std::string& body, std::string_view range = "-1, 3") {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,2,?,?]
                             %r = constant() {{value=float32[2]({})}}
                             %q = fake_quant(%x, %r) {{bits=4}}
                             {})",
                          range, body));
}

TEST_CASE("place-quantize moves the dequantize past ops that pick elements") {
  const ir::Graph graph = rounded_then(
      "%p = max_pool2d(%q) {kernel=[2,2]}\n%f = flatten(%p) {first=1, last=3}\noutput(%f)");
  const ir::Graph result = after(graph, "place-quantize");
  CHECK(ops_of(result) == "quantize max_pool2d flatten dequantize");
  CHECK(find(result, "flatten").type().quant() == Quantization{{4.0F / 15}, 4, 4});
  CHECK(std::isinf(closeness(graph, result)));
}

TEST_CASE("place-quantize stops at an op that computes, and at a range that is missing") {
  const std::string average = "%p = avg_pool2d(%q) {kernel=[2,2]}\noutput(%p)";
  CHECK(ops_of(after(rounded_then(average), "place-quantize")) == "quantize dequantize avg_pool2d");
  CHECK(ops_of(after(rounded_then(average, "inf, -inf"), "place-quantize")) ==
        "fake_quant avg_pool2d");
}

}  // namespace
}  // namespace qatc::test
