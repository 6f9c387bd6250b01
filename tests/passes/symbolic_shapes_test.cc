#include "passes/symbolic_shapes.h"

#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// The shape of the `%y` that `body` makes. `b` and `n` are the dynamic extents of `%x`, `m` is the
/// length of `%other`, and `?` is any other symbol.
std::string shape_of(const std::string& body) {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,?,4]
                                      %other = input() {name="other"} : float32[1,?,4]
                                      %b = size::of(%x) {axis=0}
                                      %n = size::of(%x) {axis=1}
                                      %m = size::of(%other) {axis=1}
                                      %0 = size::constant() {value=0}
                                      %1 = size::constant() {value=1}
                                      %2 = size::constant() {value=2}
                                      %4 = size::constant() {value=4}
                                      %rest = size::constant() {value=-1}
                                   )" +
                                   body + "\noutput(%y)");
  const passes::SymbolicShapes shapes(graph);
  return join(shapes.of(graph.output().input()), ",", [](passes::Extent extent) {
    return extent.is_symbol ? std::string(1, "bnm?"[std::min<int64_t>(extent.number, 3)])
                            : std::to_string(extent.number);
  });
}

TEST_CASE("a symbol follows its axis") {
  CHECK(shape_of("%y = permute(%x) {order=[1,2,0]}") == "n,4,b");
  CHECK(shape_of("%y = flatten(%x) {first=1, last=2}") == "b,?");
  CHECK(shape_of("%y = slice(%x, %0, %4) {axis=1}") == "b,?,4");
  CHECK(shape_of("%y = arange(%0, %n, %1)") == "n");
  CHECK(shape_of("%y = arange(%1, %n, %1)") == "?");
  CHECK(shape_of("%y = reshape(%x, %rest, %1, %4, %n)") == "b,1,4,n");
  CHECK(shape_of("%y = reshape(%x, %b, %rest, %2, %2)") == "b,n,2,2");
  CHECK(shape_of("%y = reshape(%x, %b, %n, %rest, %2)") == "b,n,2,2");
  CHECK(shape_of("%y = reshape(%x, %b, %rest, %2)") == "b,?,2");
  CHECK(shape_of("%y = reshape(%x, %rest, %4)") == "?,4");
}

TEST_CASE("two symbols are one only where the graph refuses to run otherwise") {
  const auto checked = [](const std::string& function, int value) {
    return shape_of(sformat(R"(%test = size::arithmetic(%m, %n) {{function="{}"}}
                               %check = size::check(%test) {{value={}}}
                               %y = binary(%other, %x) {{function="mul"}})",
                            function, value));
  };
  CHECK(checked("eq", 1) == "b,n,4");
  CHECK(checked("eq", 0) == "b,?,4");
  CHECK(checked("le", 1) == "b,?,4");
  CHECK(shape_of("%y = cat(%other, %x) {axis=0}") == "?,n,4");
}

}  // namespace
}  // namespace qatc::test
