#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

constexpr std::string_view kSoftmax =
    "\n%p = softmax(%scores) {axis=3}\n%y = matmul(%p, %v)\noutput(%y)";

/// `body` goes on from the product `%qk`, and from `%hide`, which is a mask.
ir::Graph with_product(const std::string& body, std::string_view end = kSoftmax) {
  return graph_of(R"ir(%q = input() {name="q"} : float32[?,2,?,4]
                       %k = input() {name="k"} : float32[?,2,?,4]
                       %v = input() {name="v"} : float32[?,2,?,5]
                       %b = input() {name="b"} : float32[?,1,?,?]
                       %two = constant() {value=float32[](2)}
                       %low = constant() {value=float32[](-1e9)}
                       %hide = compare(%b, %two) {function="gt"}
                       %t = permute(%k) {order=[0,1,3,2]}
                       %qk = matmul(%q, %t)
                    )ir" +
                  body + std::string(end));
}

bool fuses(const ir::Graph& graph, const QConfigMapping& config = {}) {
  const ir::Graph result = after(graph, "fuse-attention", config);
  CHECK(closeness(graph, result) > 110);
  CHECK(closeness(graph, after(result, "split-attention")) > 110);
  const bool has_softmax = ops_of(result).find("softmax") != std::string::npos;
  CHECK(has_softmax != ops_of(result).ends_with("attention"));
  return !has_softmax;
}

TEST_CASE("fuse-attention takes factors, terms and masks, in that order") {
  CHECK(fuses(with_product(R"(%scores = binary(%qk, %two) {function="div"})")));
  CHECK(fuses(with_product(
      R"ir(%s = pointwise(%qk) {call="aten::div.Scalar($0, 3)", function="divide", a=3.0}
                                %m = binary(%two, %s) {function="mul"}
                                %a = binary(%b, %m) {function="add"}
                                %w = where(%hide, %low, %a)
                                %scores = binary(%w, %b) {function="add"})ir")));
  CHECK_FALSE(fuses(with_product(R"(%a = binary(%qk, %b) {function="add"}
                                    %scores = binary(%a, %two) {function="mul"})")));
}

TEST_CASE("fuse-attention leaves scores that are more than that") {
  CHECK_FALSE(fuses(with_product(R"(%scores = binary(%qk, %b) {function="mul"})")));
  CHECK_FALSE(fuses(with_product(R"(%scores = binary(%two, %qk) {function="div"})")));
  CHECK_FALSE(fuses(with_product("%scores = where(%hide, %two, %qk)")));
  CHECK_FALSE(fuses(with_product(R"(%scores = binary_relu(%qk, %b) {function="add"})")));
}

TEST_CASE("fuse-attention needs a softmax over the keys that nothing else reads") {
  CHECK(fuses(with_product("%p = softmax(%qk) {axis=3}\n%d = dropout(%p) {p=0.1}",
                           "\n%y = matmul(%d, %v)\noutput(%y)")));
  for (const char* softmax : {"{axis=2}", "{axis=3, log=1}"})
    CHECK_FALSE(fuses(with_product(std::string("%p = softmax(%qk) ") + softmax,
                                   "\n%y = matmul(%p, %v)\noutput(%y)")));
  CHECK_FALSE(
      fuses(with_product("%p = softmax(%qk) {axis=3}", "\n%y = matmul(%p, %v)\noutput(%y, %p)")));
}

TEST_CASE("fuse-attention makes a flag of the causal mask, and of no other") {
  const auto causal = [](const std::string& function, const std::string& rows) {
    const ir::Graph graph = with_product(R"(%0 = size::constant() {value=0}
        %1 = size::constant() {value=1}
        %queries = size::of(%q) {axis=2}
        %keys = size::of(%qk) {axis=3}
        %i = arange(%0, )" + rows + R"(, %1)
        %j = arange(%0, %keys, %1)
        %column = reshape(%i, )" + rows + R"(, %1)
        %seen = compare(%j, %column) {function=")" +
                                         function + R"("}
        %zero = constant() {value=float32[](0)}
        %never = constant() {value=float32[](-inf)}
        %mask = where(%seen, %zero, %never)
        %scores = binary(%qk, %mask) {function="add"})");
    CHECK(fuses(graph));
    return find(after(graph, "fuse-attention"), "attention").get(&attrs::Attention::causal);
  };
  CHECK(causal("le", "%queries"));
  CHECK_FALSE(causal("ge", "%queries"));
  CHECK_FALSE(causal("le", "%1"));
}

TEST_CASE("fuse-attention follows the settings of its products") {
  const ir::Graph graph = with_product(R"(%scores = binary(%qk, %two) {function="mul"})");
  CHECK_FALSE(fuses(graph, QConfig{.activations = Activations::Static}));
  CHECK_FALSE(fuses(graph, QConfig{.activation_bits = 7}));
  CHECK_FALSE(fuses(graph, QConfigMapping().set_op("matmul", {.keep_float = true})));
}

}  // namespace
}  // namespace qatc::test
