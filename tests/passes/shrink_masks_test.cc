#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// `body` makes `%bias` from `%seen`, which has one row of keys, or from the queries' `%positions`.
ir::Graph with_bias(const std::string& body, const std::string& first_position = "0") {
  return graph_of(R"(%x = input() {name="x"} : float32[?,1,?,4]
      %padding = input() {name="padding"} : float32[?,1,1,?]
      %zero = constant() {value=float32[](0)}
      %low = constant() {value=float32[](-1e9)}
      %first = size::constant() {value=)" +
                  first_position + R"(}
      %1 = size::constant() {value=1}
      %batch = size::of(%x) {axis=0}
      %n = size::of(%x) {axis=2}
      %end = size::arithmetic(%first, %n) {function="add"}
      %counted = arange(%first, %end, %1)
      %positions = reshape(%counted, %n, %1)
      %seen = compare(%padding, %zero) {function="gt"}
      )" + body + R"(
      %y = attention(%x, %x, %x, %zero, %bias)
      output(%y))");
}

/// The shape in which the bias is computed.
std::string stored_bias(const ir::Graph& graph) {
  const ir::Graph result = after(graph, "shrink-masks");
  CHECK(std::isinf(closeness(graph, result)));
  const ir::Node& bias = *find(result, "attention").operand(4);
  return to_string((bias.is(ir::Op::Expand) ? bias.input() : bias).type().shape);
}

TEST_CASE("shrink-masks expands last, unless the bias has more than the mask") {
  const std::string expanded = R"(%all = expand(%padding, %batch, %1, %n, %n)
                                  %hidden = compare(%all, %zero) {function="lt"}
                               )";
  CHECK(stored_bias(with_bias(expanded + "%bias = where(%hidden, %low, %all)")) == "[?,1,1,?]");
  CHECK(stored_bias(with_bias(expanded + R"(%rows = cast(%positions) : float32[?,1]
                                            %bias = where(%hidden, %low, %rows))")) == "[?,1,?,?]");
}

TEST_CASE("shrink-masks drops a condition on the queries only if it always holds") {
  const auto with_condition = [](const std::string& function, const std::string& first_position) {
    return with_bias(R"(%origin = constant() {value=int64[](0)}
        %asks = compare(%positions, %origin) {function=")" +
                         function + R"("}
        %both = where(%asks, %seen, %asks)
        %all = expand(%both, %batch, %1, %n, %n)
        %bias = where(%all, %zero, %low))",
                     first_position);
  };
  CHECK(stored_bias(with_condition("ge", "0")) == "[?,1,1,?]");
  CHECK(stored_bias(with_condition("ge", "-2")) == "[?,1,?,?]");
  CHECK(stored_bias(with_condition("gt", "0")) == "[?,1,?,?]");
}

}  // namespace
}  // namespace qatc::test
