#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

ir::Graph sum_of(std::string_view operands, std::string_view outputs = "%z") {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,50]
                             %y = input() {{name="y"}} : float32[?,50]
                             %p = quantize(%x) : uint8[?,50]<scale=0.031, zero_point=120>
                             %q = quantize(%y) : uint8[?,50]<scale=0.047, zero_point=99>
                             %a = dequantize(%p)
                             %b = dequantize(%q)
                             %sum = add_relu({}) {{alpha=-1.7}}
                             %s = quantize(%sum) : uint8[?,50]<scale=0.0293>
                             %z = dequantize(%s)
                             output({}))",
                          operands, outputs));
}

TEST_CASE("an add between roundings becomes quantized::add") {
  const ir::Graph graph = sum_of("%a, %b");
  CHECK(ops_of(after(graph, "rewrite-adds")) == "quantize quantize quantized::add_relu dequantize");
  CHECK(closeness(graph, after(graph, "rewrite-adds")) > 60);
}

TEST_CASE("an add with a float operand stays") {
  CHECK(ops_of(after(sum_of("%a, %y"), "rewrite-adds")) ==
        "quantize dequantize add_relu quantize dequantize");
}

TEST_CASE("an add that an output reads stays float for the output alone") {
  CHECK(ops_of(after(sum_of("%a, %b", "%z, %sum"), "rewrite-adds")) ==
        "quantize quantize dequantize dequantize add_relu quantized::add_relu dequantize");
}

}  // namespace
}  // namespace qatc::test
