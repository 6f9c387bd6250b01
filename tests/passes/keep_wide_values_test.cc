#include "passes/keep_wide_values.h"

#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// The ops that the pass keeps in float. `body` makes %y from %x, and a layer reads that.
std::string kept_of(std::string_view body) {
  const ir::Graph graph = after(graph_of(sformat(R"ir(%x = input() {{name="x"}} : float32[?,16]
      %w = constant() : float32[16,16]
      %bank = constant() {{name="variance"}} : float32[16,16]
      {}
      %z = linear(%y, %w)
      output(%z))ir",
                                                 body)),
                                "keep-wide-values");
  std::vector<std::string> names;
  for (const ir::Node& node : graph) {
    if (passes::holds_wide_values(node)) names.push_back(node.name());
  }
  return join(names, " ");
}

std::string function(std::string_view result, std::string_view name, std::string_view input) {
  return sformat("%{0} = pointwise(%{2}) {{call=\"aten::{1}($0)\", function=\"{1}\"}}\n", result,
                 name, input);
}

TEST_CASE("a transform whose squares are summed stays float, and a squared activation does not") {
  const std::string squared = "%a = linear(%x, %w)\n" + function("s", "square", "a");
  CHECK(kept_of(squared + "%y = add(%s, %s)") == "linear");
  CHECK(kept_of(squared + function("y", "log", "s")) == "linear pointwise");
  CHECK(kept_of(squared + "%y = relu(%s)").empty());
  // As in a norm, which reads the plain values too.
  CHECK(kept_of(squared + "%t = add(%s, %s)\n%y = mul(%t, %a)").empty());
}

TEST_CASE("a filter bank on powers stays float, and no other layer on them") {
  const std::string powers = function("p", "square", "x");
  CHECK(kept_of(powers + "%y = linear(%p, %bank)") == "linear");
  CHECK(kept_of(powers + "%y = matmul(%p, %bank)") == "matmul");
  CHECK(kept_of(powers + "%y = linear(%p, %w)").empty());
  CHECK(kept_of("%p = relu(%x)\n%y = linear(%p, %bank)").empty());
}

TEST_CASE("angles stay float, with the product that makes them if that has few terms") {
  const std::string narrow = R"(%in = constant() : float32[2,16]
      %rates = constant() : float32[16,2]
      %t = linear(%x, %in)
      %a = linear(%t, %rates)
      %b = add(%a, %x)
      )";
  CHECK(kept_of(narrow + function("y", "cos", "b")) == "linear pointwise");
  CHECK(kept_of(narrow + function("y", "tanh", "b")).empty());
  CHECK(kept_of("%a = linear(%x, %w)\n" + function("y", "sin", "a")) == "pointwise");
}

TEST_CASE("what a huge mask is added to stays float, until the mask is out again") {
  const auto masked = [](std::string_view gain) {
    return sformat(
        R"ir(%m = pointwise(%x) {{call="aten::mul.Scalar($0, {0})", function="line", a={0}}}
        %a = linear(%x, %w)
        %b = add(%a, %m)
        %c = relu(%b)
        %y = add(%c, %c))ir",
        gain);
  };
  CHECK(kept_of(masked("-10000.0")) == "pointwise add");
  CHECK(kept_of(masked("32768.0")).empty());
}

}  // namespace
}  // namespace qatc::test
