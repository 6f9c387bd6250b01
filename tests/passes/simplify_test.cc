#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

ir::Graph with_input(const std::string& body) {
  return graph_of("%x = input() {name=\"x\"} : float32[?,4,?,?]\n" + body);
}

TEST_CASE("simplify folds known sizes and the checks on them") {
  const ir::Graph graph = with_input(R"(
    %c = size::of(%x) {axis=1}
    %two = size::constant() {value=2}
    %half = size::arithmetic(%c, %two) {function="floordiv"}
    %check = size::check(%half) {value=2}
    %rest = size::constant() {value=-1}
    %y = reshape(%x, %rest, %half)
    output(%y))");
  CHECK(ops_of(after(graph, "simplify")) == "size::constant size::constant reshape");
  CHECK(std::isinf(closeness(graph, after(graph, "simplify"))));
}

TEST_CASE("simplify keeps a check on a dynamic size") {
  const ir::Graph graph =
      with_input("%h = size::of(%x) {axis=2}\n%c = size::check(%h) {value=9}\noutput(%x)");
  CHECK(ops_of(after(graph, "simplify")) == "size::of size::check");
}

TEST_CASE("view(x.size(0), -1) is a flatten, and view(x.size(2), -1) is not") {
  const auto view = [](int axis) {
    return with_input(
        sformat("%n = size::of(%x) {{axis={}}}\n%r = size::constant() {{value=-1}}\n%y = "
                "reshape(%x, %n, %r)\noutput(%y)",
                axis));
  };
  CHECK(ops_of(after(view(0), "simplify")) == "flatten");
  CHECK(std::isinf(closeness(view(0), after(view(0), "simplify"))));
  CHECK(ops_of(after(view(2), "simplify")) == "size::of size::constant reshape");
}

TEST_CASE("simplify drops only what has no effect") {
  const ir::Graph graph = with_input(R"(
    %a = relu(%x)
    %b = relu6(%a)
    %c = relu(%b)
    %d = dropout(%c) {p=0.0}
    %e = dropout(%d) {p=0.5}
    output(%e))");
  CHECK(ops_of(after(graph, "simplify")) == "relu relu6 dropout");
}

}  // namespace
}  // namespace qatc::test
