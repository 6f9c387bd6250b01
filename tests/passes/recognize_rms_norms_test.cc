#include "tests/passes/formula_graph.h"

namespace qatc::test {
namespace {

TEST_CASE("recognize-rms-norms finds the norm and its gamma, however they are spelled") {
  for (const char* formula :
       {"x x square mean1 +0.5 rsqrt mul", "x x mul mean1 0.5 add rsqrt x mul g mul",
        "g x x square mean1 +0.5 sqrt div mul"}) {
    INFO(formula);
    const ir::Graph graph = graph_of_formula(formula);
    const ir::Graph found = after(graph, "recognize-rms-norms");
    CHECK(ops_of(found) == "layer_norm");
    CHECK(closeness(graph, found) > 120);
  }
}

TEST_CASE("recognize-rms-norms leaves other formulas alone") {
  for (const char* formula : {"y x square mean1 +0.5 rsqrt mul", "x x y mul mean1 +9.5 rsqrt mul",
                              "x x square mean0 +0.5 rsqrt mul", "x x abs mean1 +0.5 rsqrt mul",
                              "x x square mean1 *2.0 rsqrt mul", "x x square mean1 y add rsqrt mul",
                              "x x square mean1 +0.5 sqrt mul", "x x square mean1 +0.5 rsqrt div",
                              "x square mean1 +0.5 sqrt x div"}) {
    INFO(formula);
    const ir::Graph graph = graph_of_formula(formula);
    CHECK(ops_of(after(graph, "recognize-rms-norms")) == ops_of(graph));
  }
  for (const char* factor : {"y mul", "2 mul", "g div", "g mul g mul"}) {
    const ir::Graph graph = graph_of_formula(sformat("x x square mean1 +0.5 rsqrt mul {}", factor));
    CHECK(ops_of(after(graph, "recognize-rms-norms")) == "layer_norm binary");
  }
}

}  // namespace
}  // namespace qatc::test
