#include "tests/passes/formula_graph.h"

namespace qatc::test {
namespace {

TEST_CASE("recognize-activations finds GELU and SiLU, however they are spelled") {
  using enum ops::Unary;
  for (const auto& [formula, function] :
       {std::pair{"x *0.5 x x x mul x mul *0.044715 + *0.7978845608 tanh +1.0 *",
                  GeluTanhPolynomial},
        {"x *0.79788456 x square *0.044715 +1.0 * tanh +1.0 x * *0.5", GeluTanhPolynomial},
        {"x 0.5 mul 1 x 1.41421 div erf add *", GeluPolynomial},
        {"x *0.70710678 erf x * x + 2 div", GeluPolynomial},
        {"x sigmoid x *", SiluPolynomial}}) {
    INFO(formula);
    const ir::Graph graph = graph_of_formula(formula);
    const ir::Graph found = after(graph, "recognize-activations");
    REQUIRE(ops_of(found) == "pointwise");
    CHECK(find(found, "pointwise").get(&attrs::Pointwise::function) == function);
    CHECK(closeness(graph, found) > 100);
  }
}

TEST_CASE("recognize-activations leaves other formulas alone") {
  for (const char* formula :
       {"x *1.702 sigmoid x *", "x sigmoid y *", "x tanh x *", "x sigmoid x div",
        "x *0.707 erf +1.0 x * *0.5", "x *0.70710678 +0.001 erf +1.0 x * *0.5",
        "x *0.70710678 erf +1.0 x *", "x *0.70710678 erf x * x add_relu *0.5",
        "x *0.7978845608 tanh +1.0 x * *0.5", "2 x *0.70710678 erf x * x + div"}) {
    INFO(formula);
    const ir::Graph graph = graph_of_formula(formula);
    CHECK(ops_of(after(graph, "recognize-activations")) == ops_of(graph));
  }
}

}  // namespace
}  // namespace qatc::test
