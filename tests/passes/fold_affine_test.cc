#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

constexpr std::string_view kStart = R"(
  %x = input() {name="x"} : float32[?,4,?,4]
  %w = constant() : float32[4,4,3,1]
  %m = constant() : float32[4,4]
  %g = constant() : float32[4]
  %s = constant() : float32[4]
)";

ir::Graph graph_with(std::string_view rest) { return graph_of(std::string(kStart).append(rest)); }

TEST_CASE("gains and shifts after a conv go into its weights") {
  const ir::Graph graph = graph_with(R"(
    %c = conv2d(%x, %w) at ["conv"]
    %a = affine(%c, %g, %s) at ["scale"]
    %b = affine_relu(%a, %s, %g)
    output(%b))");
  const ir::Graph folded = after(graph, "fold-affine,fold-constants");
  CHECK(ops_of(folded) == "conv2d_relu");
  CHECK(find(folded, "conv2d_relu").source().modules == std::vector<std::string>{"conv", "scale"});
  CHECK(closeness(graph, folded) > 120);
}

TEST_CASE("an affine stays behind a clamp, a shared result, or another axis") {
  for (const char* rest : {"%c = conv2d_relu(%x, %w)\n%a = affine(%c, %g, %s)\noutput(%a)",
                           "%c = conv2d(%x, %w)\n%a = affine(%c, %g, %s)\noutput(%a, %c)",
                           "%c = linear(%x, %m)\n%a = affine(%c, %g, %s)\noutput(%a)"}) {
    CHECK(ops_of(after(graph_with(rest), "fold-affine")) == ops_of(graph_with(rest)));
  }
}

}  // namespace
}  // namespace qatc::test
