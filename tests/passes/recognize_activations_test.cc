#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// A graph of a formula in postfix, on `x`, `y` and numbers. `*0.5` and `+1` are pointwise ops.
ir::Graph graph_of_formula(const std::string& formula) {
  std::string text = R"(%x = input() {name="x"} : float32[?,?]
                        %y = input() {name="y"} : float32[?,?]
                     )";
  std::vector<std::string> stack;
  const auto pop = [&] {
    std::string top = stack.back();
    stack.pop_back();
    return top;
  };
  const auto make = [&](const std::string& word) -> std::string {
    if (std::isdigit(word[0])) return sformat("constant() {{value=float32[]({})}}", word);
    const std::string last = pop();
    if (word == "*" || word == "+")
      return sformat("{}({}, {})", word == "*" ? "mul" : "add", pop(), last);
    if (word == "add_relu") return sformat("add_relu({}, {})", pop(), last);
    if (word == "add" || word == "mul" || word == "div")
      return sformat(R"(binary({}, {}) {{function="{}"}})", pop(), last, word);
    if (std::isalpha(word[0]))
      return sformat(R"ir(pointwise({0}) {{call="aten::{1}($0)", function="{1}"}})ir", last, word);
    const bool scales = word[0] == '*';
    return sformat(
        R"ir(pointwise({0}) {{call="aten::{1}.Scalar($0, {2})", function="line", {3}={2}}})ir",
        last, scales ? "mul" : "add", word.substr(1), scales ? "a" : "a=1.0, b");
  };
  std::istringstream words(formula);
  for (std::string word; words >> word;) {
    const bool is_input = word == "x" || word == "y";
    const std::string name = is_input ? "%" + word : sformat("%{}", text.size());
    if (!is_input) text += sformat("{} = {}\n", name, make(word));
    stack.push_back(name);
  }
  return graph_of(text + sformat("output({})", pop()));
}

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
