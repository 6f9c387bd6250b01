#include "compiler/eval/evaluator.h"
#include "runtime/base/geometry.h"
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
  // Regrouped heads get their own shape back behind the attention.
  const ir::Node& last = result.output().input();
  const bool regroups = last.is(ir::Op::Reshape) && find(graph, "matmul").type().rank() == 3;
  CHECK(has_softmax != (regroups ? last.input() : last).is(ir::Op::Attention));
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

TEST_CASE("fuse-attention gives the query a factor for each head, and no other") {
  const auto times = [](const std::string& shape) {
    return with_product("%g = constant() : float32" + shape + R"(
                         %scores = binary(%qk, %g) {function="div"})");
  };
  CHECK(fuses(times("[2,1,1]")));
  CHECK_FALSE(fuses(times("[2,1,9]")));
  CHECK(fuses(with_product(R"(%g = constant() : float32[2]
                              %s = affine(%qk, %g, %g)
                              %scores = where(%hide, %low, %s))")));
}

TEST_CASE("fuse-attention takes a fill or a floor that is very low, however it was computed") {
  const auto with_number = [](const std::string& number, const std::string& use) {
    return with_product("%n = " + number + R"(
                         %f = binary(%n, %two) {function="mul"}
                         %masked = where(%hide, %low, %qk)
                         %scores = )" +
                        use);
  };
  for (const char* use : {"where(%hide, %masked, %f)", R"(binary(%f, %masked) {function="max"})"}) {
    CHECK(fuses(with_number("constant() {value=float32[](-1e20)}", use)));
    CHECK_FALSE(fuses(with_number("constant() {value=float32[](-1)}", use)));
    CHECK_FALSE(
        fuses(with_number(R"(constant() {name="n", trainable=1, value=float32[](-1e20)})", use)));
  }
  const auto clamped = [](const std::string& low) {
    return with_product(sformat(R"ir(%masked = where(%hide, %low, %qk)
        %scores = pointwise(%masked) {{a={0}, b=inf, call="aten::clamp($0, {0}, inf)", function="clamp"}})ir",
                                low));
  };
  CHECK(fuses(clamped("-1e+30")));
  CHECK_FALSE(fuses(clamped("-1.0")));
}

TEST_CASE("a mask that is expanded to the scores is fused") {
  const ir::Graph graph = with_product(R"(%batch = size::of(%qk) {axis=0}
                                          %heads = size::of(%qk) {axis=1}
                                          %queries = size::of(%qk) {axis=2}
                                          %keys = size::of(%qk) {axis=3}
                                          %all = expand(%hide, %batch, %heads, %queries, %keys)
                                          %scores = where(%all, %low, %qk))");
  CHECK(fuses(graph));
}

TEST_CASE("fuse-attention leaves scores that are more than that") {
  CHECK_FALSE(fuses(with_product(R"(%scores = binary(%qk, %b) {function="mul"})")));
  CHECK_FALSE(fuses(with_product(R"(%scores = binary(%two, %qk) {function="div"})")));
  CHECK_FALSE(fuses(with_product("%scores = where(%hide, %two, %qk)")));
  CHECK_FALSE(fuses(with_product(R"(%scores = binary_relu(%qk, %b) {function="add"})")));
}

TEST_CASE("fuse-attention leaves scores that a term broadcasts") {
  CHECK_FALSE(fuses(with_product(R"(%one = constant() : float32[1,2,9,4]
                                    %other = constant() : float32[1,2,4,9]
                                    %shared = matmul(%one, %other)
                                    %three = constant() : float32[3,1,1,9]
                                    %scores = binary(%shared, %three) {function="add"})")));
}

TEST_CASE("fuse-attention tells the scores from a bias that is a product too") {
  const ir::Graph graph = with_product(R"(%rows = flatten(%q) {first=0, last=2}
      %table = constant() : float32[4,9]
      %flat = matmul(%rows, %table)
      %batch = size::of(%q) {axis=0}
      %2 = size::constant() {value=2}
      %9 = size::constant() {value=9}
      %bias = reshape(%flat, %batch, %2, %9, %9)
      %scores = binary(%bias, %qk) {function="add"})");
  CHECK(fuses(graph));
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

TEST_CASE("fuse-attention moves a learned factor of the query into the scale") {
  const ir::Graph graph = graph_of(R"ir(%q = input() {name="q"} : float32[?,2,?,4]
      %gain = constant() {name="gain"} : float32[]
      %scaled = binary(%gain, %q) {function="mul"}
      %t = permute(%q) {order=[0,1,3,2]}
      %qk = matmul(%scaled, %t)
      %p = softmax(%qk) {axis=3}
      %y = matmul(%p, %q)
      output(%y))ir");
  CHECK(fuses(graph));
  CHECK(find(after(graph, "fuse-attention"), "attention").input().is(ir::Op::Input));
}

/// Its heads are folded into the batch, as for `bmm`. `body` leads from the product `%qk` to `%y`.
ir::Graph with_folded_heads(const std::string& body) {
  return graph_of(R"ir(%x = input() {example=[1,2,5,4], name="x"} : float32[?,2,?,4]
      %mask = input() {example=[1,1,1,5], name="mask"} : float32[?,1,1,?]
      %any = size::constant() {value=-1}
      %1 = size::constant() {value=1}
      %2 = size::constant() {value=2}
      %4 = size::constant() {value=4}
      %batch = size::of(%x) {axis=0}
      %n = size::of(%x) {axis=2}
      %q = reshape(%x, %any, %n, %4)
      %k = relu(%q)
      %t = permute(%k) {order=[0,2,1]}
      %qk = matmul(%q, %t)
      )ir" + body +
                  "\noutput(%y)");
}

/// Masks the scores in the shape `sizes`, and folds their heads again.
ir::Graph masked_as(const std::string& sizes) {
  return with_folded_heads("%5 = size::constant() {value=5}\n%apart = reshape(%qk, " + sizes + R"()
      %masked = binary(%apart, %mask) {function="add"}
      %keys = size::of(%masked) {axis=3}
      %scores = reshape(%masked, %any, %n, %keys)
      %p = softmax(%scores) {axis=2}
      %y = matmul(%p, %k))");
}

TEST_CASE("fuse-attention regroups the heads as a mask has them, so that it stays small") {
  const ir::Graph graph = masked_as("%batch, %2, %n, %n");
  CHECK(fuses(graph));
  CHECK(find(after(graph, "fuse-attention"), "attention").operand(4)->is(ir::Op::Input));
  CHECK(fuses(masked_as("%any, %2, %n, %n")));
  CHECK(fuses(masked_as("%batch, %2, %any, %n")));
}

TEST_CASE("fuse-attention takes no reshape that mixes heads and queries, at any length") {
  CHECK_FALSE(fuses(masked_as("%batch, %n, %2, %n")));

  const ir::Graph fused = after(masked_as("%batch, %any, %5, %n"), "fuse-attention");
  const auto at_length = [&](int64_t n) {
    Random random(1);
    return eval::evaluate(fused, {{random.normal({1, 2, n, 4}), random.normal({1, 1, 1, n})}});
  };
  CHECK(at_length(5)[0].shape() == Shape{2, 5, 4});
  CHECK_ERROR(at_length(10), std::string(kOtherSizeMessage));
}

TEST_CASE("fuse-attention takes terms and weights in several orders of heads") {
  const auto with_early_term = [](const std::string& term) {
    return with_folded_heads(term + R"(
        %biased = binary(%qk, %early) {function="add"}
        %apart = reshape(%biased, %any, %2, %n, %n)
        %scores = binary(%apart, %mask) {function="add"}
        %p = softmax(%scores) {axis=3}
        %folded = flatten(%p) {first=0, last=1}
        %y = matmul(%folded, %k))");
  };
  CHECK(fuses(with_early_term("%early = slice(%t, %1, %2) {axis=1, step=1}")));
  CHECK(fuses(with_early_term(R"(%heads = slice(%t, %1, %2) {axis=0, step=1}
                                 %keys = slice(%heads, %1, %2) {axis=1, step=1}
                                 %early = reshape(%keys, %n))")));
  CHECK(fuses(with_folded_heads(R"(%apart = reshape(%qk, %batch, %2, %n, %n)
                                   %p = softmax(%apart) {axis=3}
                                   %y = matmul(%p, %x))")));
}

TEST_CASE("fuse-attention does not regroup a key that the heads share") {
  CHECK_FALSE(fuses(with_folded_heads(R"(%one = slice(%t, %1, %2) {axis=0, step=1}
                                         %shared = matmul(%q, %one)
                                         %apart = reshape(%shared, %batch, %2, %n, %n)
                                         %p = softmax(%apart) {axis=3}
                                         %y = matmul(%p, %x))")));
}

TEST_CASE("fuse-attention follows the settings of its products") {
  const ir::Graph graph = with_product(R"(%scores = binary(%qk, %two) {function="mul"})");
  CHECK_FALSE(fuses(graph, QConfig{.activations = Activations::Static}));
  CHECK_FALSE(fuses(graph, QConfig{.activation_bits = 7}));
  CHECK_FALSE(fuses(graph, QConfigMapping().set_op("matmul", {.keep_float = true})));
}

}  // namespace
}  // namespace qatc::test
