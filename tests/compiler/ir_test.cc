#include "compiler/ir/expr.h"
#include "compiler/ir/verifier.h"
#include "tests/support/graphs.h"

namespace qatc::ir {
namespace {

constexpr std::string_view kInput = "%x = input() {name=\"x\"} : float32[?,4,8,?]\n";

Graph parse_after_input(const std::string& text) { return parse(std::string(kInput) + text); }

TEST_CASE("the text form round-trips at every stage") {
  const Graph imported = test::graph_of(test::kResidualNet);
  const Graph observed = test::calibrated(imported);
  const Graph lowered = test::after(
      observed, "choose-ranges,freeze-bn,fold-bn,place-quantize,quantize-weights,lower");
  for (const Graph* graph : {&imported, &observed, &lowered}) {
    const Graph again = parse(print(*graph));
    CHECK(print(again) == print(*graph));
    CHECK(std::isinf(test::closeness(*graph, again)));
  }
}

TEST_CASE("names and numbers of any kind survive the text form") {
  const std::string text =
      "%0 = constant() {name=\"a \\\"b\\\" \\\\ \\n é #\", value=float32[4](inf, -0, 1e-45, 0.1)} "
      ": float32[4]\n"
      "output(%0)\n";
  CHECK(print(parse(text)) == text);
  CHECK(print(parse("\xEF\xBB\xBF# a comment\r\n" + text)) == text);
}

TEST_CASE("types are inferred, and dynamic extents stay dynamic") {
  const Graph graph = parse_after_input(R"(
    %w = constant() : float32[6,2,3,3]
    %c = conv2d_relu6(%x, %w) {stride=[2,2], groups=2}
    %j = cat(%c, %c) {axis=1}
    output(%j))");
  CHECK(to_string(graph.output().input().type()) == "float32[?,12,3,?]");
}

TEST_CASE("a wrong graph is refused with its line and the rule") {
  CHECK_ERROR(parse_after_input("%y = relu(%z)"), "line 2: %z is not defined");
  CHECK_ERROR(parse_after_input("\n%y = rellu(%x)"),
              "line 3: there is no op 'rellu'; did you mean 'relu'?");
  CHECK_ERROR(parse_after_input("%x = relu(%x)"), "defined twice");
  CHECK_ERROR(parse_after_input("%y = add(%x)"), "'other' is missing");
  CHECK_ERROR(parse_after_input("%y = relu(%x, %x)"), "at most 1");
  CHECK_ERROR(parse_after_input("%y = relu(%x) {slope=2}"), "no attribute 'slope'");
  CHECK_ERROR(parse_after_input("%y = cat(%x) {axis=\"1\"}"), "wrong kind");
  CHECK_ERROR(parse_after_input("%y = relu(%x) : float32[2]"),
              "is float32[?,4,8,?], not float32[2]");
  CHECK_ERROR(parse_after_input("%y = quantized::add(%x, %x) : uint8[]<scale=1>"),
              "cannot be float32");
  CHECK_ERROR(parse_after_input("%y = dequantize(%x)"), "expected a quantized value");
  CHECK_ERROR(parse_after_input("%w = constant() : float32[4,3,1,1]\n%y = conv2d(%x, %w)"),
              "expected 3 channels");
  CHECK_ERROR(parse_after_input("%y = aten(%x) {call=\"aten::neg($1)\"} : float32[]"),
              "names an operand");
  CHECK_ERROR(parse_after_input("%y = relu(%x)"), "does not end with an output");
}

TEST_CASE("no prefix of a graph's text does worse than an Error") {
  const std::string text = print(test::graph_of(test::kResidualNet), Values::Brief);
  for (size_t length = 0; length + 2 < text.size(); ++length)
    REQUIRE_THROWS_AS(parse(text.substr(0, length)), Error);
}

TEST_CASE("use lists follow edits, and the verifier sees a use before its value") {
  Graph graph = parse_after_input("%a = relu(%x)\n%b = add(%a, %a)\noutput(%b)");
  Node& x = *graph.begin();
  Node& a = *std::next(graph.begin());
  Node& b = *std::next(graph.begin(), 2);
  graph.replace_uses(a, x);
  CHECK(x.users().size() == 3);
  verify(graph);
  graph.set_operand(a, 0, b);
  CHECK_ERROR(verify(graph), "before that exists");
}

TEST_CASE("expressions round-trip") {
  const std::string text =
      R"(item(aten::f.x($0, [1, -2], [], none, true, 2.0, -inf, "a", key=device()), 1))";
  CHECK(Expr::parse(text).print() == text);
  CHECK_ERROR(Expr::parse(std::string(100, '[')), "nests");
}

}  // namespace
}  // namespace qatc::ir
