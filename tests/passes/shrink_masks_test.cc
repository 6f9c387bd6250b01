#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// `body` makes `%bias` from `%seen`, which has one row of keys, or from the positions of the
/// `%keys` and of `rows` `%queries`. Those start at `first`.
ir::Graph with_bias(const std::string& body, int first = 0, const std::string& rows = "%n") {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,1,?,4]
      %padding = input() {{name="padding"}} : float32[?,1,1,?]
      %zero = constant() {{value=float32[](0)}}
      %half = constant() {{value=float32[](0.5)}}
      %low = constant() {{value=float32[](-1e9)}}
      %never = constant() {{value=float32[](-inf)}}
      %first = constant() {{value=int64[]({0})}}
      %0 = size::constant() {{value=0}}
      %1 = size::constant() {{value=1}}
      %batch = size::of(%x) {{axis=0}}
      %n = size::of(%x) {{axis=2}}
      %keys = arange(%0, %n, %1)
      %counted = arange(%0, {1}, %1)
      %shifted = binary(%counted, %first) {{function="add"}}
      %queries = reshape(%shifted, {1}, %1)
      %seen = compare(%padding, %zero) {{function="gt"}}
      {2}
      %y = attention(%x, %x, %x, %half, %bias)
      output(%y))",
                          first, rows, body));
}

/// What the attention has after the pass: its flag, and the shape of its bias.
std::string mask_of(const ir::Graph& graph) {
  const ir::Graph result = after(graph, "shrink-masks");
  CHECK(closeness(graph, result) > 120);
  CHECK(closeness(graph, after(result, "split-attention")) > 110);
  const ir::Node& attention = find(result, "attention");
  const ir::Node* bias = attention.operand(attrs::Attention::kBias);
  return (attention.get(&attrs::Attention::causal) ? "causal" : "") +
         (bias ? to_string(bias->type().shape) : "");
}

std::string comparing(const std::string& function,
                      const std::string& operands = "%keys, %queries") {
  return sformat("%test = compare({}) {{function=\"{}\"}}\n", operands, function);
}

TEST_CASE("shrink-masks expands nothing") {
  const std::string expanded = R"(%all = expand(%padding, %batch, %1, %n, %n)
                                  %hidden = compare(%all, %zero) {function="lt"}
                               )";
  CHECK(mask_of(with_bias(expanded + "%bias = where(%hidden, %low, %all)")) == "[?,1,1,?]");
  CHECK(mask_of(with_bias(expanded + R"(%rows = cast(%queries) : float32[?,1]
                                        %bias = where(%hidden, %low, %rows))")) == "[?,1,?,?]");
}

TEST_CASE("shrink-masks keeps the number of heads where only the bias tells it") {
  for (const auto& [row, expected] : {std::pair{"%padding", "[?,3,1,?]"}, {"%zero", "[1,3,1,1]"}}) {
    const ir::Graph graph = graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,3,?,4]
        %padding = input() {{name="padding"}} : float32[?,1,1,?]
        %zero = constant() {{value=float32[](0)}}
        %half = constant() {{value=float32[](0.5)}}
        %rest = size::constant() {{value=-1}}
        %3 = size::constant() {{value=3}}
        %4 = size::constant() {{value=4}}
        %batch = size::of(%x) {{axis=0}}
        %n = size::of(%x) {{axis=2}}
        %heads = reshape(%x, %batch, %rest, %n, %4)
        %bias = expand({}, %batch, %3, %n, %n)
        %y = attention(%heads, %heads, %heads, %half, %bias)
        output(%y))",
                                             row));
    CHECK(mask_of(graph) == expected);
  }
}

TEST_CASE("shrink-masks drops a condition on the queries only if it always holds") {
  const auto with_condition = [](const std::string& function, int first) {
    return with_bias("%origin = constant() {value=int64[](0)}\n" +
                         comparing(function, "%queries, %origin") +
                         R"(%both = where(%test, %seen, %test)
                            %bias = where(%both, %zero, %never))",
                     first);
  };
  CHECK(mask_of(with_condition("ge", 0)) == "[?,1,1,?]");
  CHECK(mask_of(with_condition("ge", -2)) == "[?,1,?,?]");
  CHECK(mask_of(with_condition("gt", 0)) == "[?,1,?,?]");
}

TEST_CASE("shrink-masks makes a flag of each spelling of the causal mask, and of no other") {
  const std::string shows = "%bias = where(%test, %zero, %never)";
  const std::string hides = "%bias = where(%test, %low, %zero)";
  CHECK(mask_of(with_bias(comparing("le") + shows)) == "causal");
  CHECK(mask_of(with_bias(comparing("lt") + shows, 1)) == "causal");
  CHECK(mask_of(with_bias(comparing("ge", "%queries, %keys") + shows)) == "causal");
  CHECK(mask_of(with_bias(comparing("gt") + hides)) == "causal");
  CHECK(mask_of(with_bias(comparing("ge") + hides, 1)) == "causal");
  CHECK(mask_of(with_bias(comparing("le") + R"(%square = where(%test, %zero, %never)
                                     %bias = reshape(%square, %1, %1, %n, %n))")) == "causal");

  CHECK(mask_of(with_bias(comparing("ge") + shows)) == "[?,?]");
  CHECK(mask_of(with_bias(comparing("le") + shows, 1)) == "[?,?]");
  CHECK(mask_of(with_bias(comparing("le") + shows, 0, "%1")) == "[?]");
  CHECK(mask_of(with_bias(comparing("lt") + shows)) == "causal[?,?]");
  CHECK(mask_of(with_bias(comparing("le") + "%bias = where(%test, %zero, %half)")) == "[?,?]");
}

TEST_CASE("shrink-masks takes the causal mask out of a padding mask, unless its fill is finite") {
  const std::string both = comparing("le") + R"(%a = cast(%test) : int64[?,?]
                                                %b = cast(%seen) : int64[?,1,1,?]
                                                %least = binary(%a, %b) {function="min"}
                                                %both = cast(%least) : bool[?,1,?,?]
                                             )";
  CHECK(mask_of(with_bias(both + "%bias = where(%both, %zero, %never)")) == "causal[?,1,1,?]");
  CHECK(mask_of(with_bias(both + "%bias = where(%both, %zero, %low)")) == "[?,1,?,?]");
  CHECK(mask_of(with_bias(comparing("le") + R"(%square = where(%test, %zero, %never)
        %bias = binary(%padding, %square) {function="add"})")) == "causal[?,1,1,?]");
}

}  // namespace
}  // namespace qatc::test
