#pragma once

#include "tests/support/graphs.h"

namespace qatc::test {

/// A graph of a formula in postfix, on the inputs `x` and `y`, a constant row `g`, and numbers.
/// `*0.5` and `+1` are pointwise ops, and `mean1` is along axis 1.
inline ir::Graph graph_of_formula(const std::string& formula) {
  std::string text = R"(%x = input() {name="x"} : float32[?,9]
                        %y = input() {name="y"} : float32[?,9]
                        %g = constant() : float32[9]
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
    if (word.starts_with("mean")) {
      return sformat(R"(reduce({0}) {{function="mean", first={1}, last={1}}} : float32[{2}])", last,
                     word.back(), word == "mean0" ? "1,9" : "?,1");
    }
    if (std::isalpha(word[0]))
      return sformat(R"ir(pointwise({0}) {{call="aten::{1}($0)", function="{1}"}})ir", last, word);
    const bool scales = word[0] == '*';
    return sformat(
        R"ir(pointwise({0}) {{call="aten::{1}.Scalar($0, {2})", function="line", {3}={2}}})ir",
        last, scales ? "mul" : "add", word.substr(1), scales ? "a" : "a=1.0, b");
  };
  std::istringstream words(formula);
  for (std::string word; words >> word;) {
    const bool is_input = word == "x" || word == "y" || word == "g";
    const std::string name = is_input ? "%" + word : sformat("%{}", text.size());
    if (!is_input) text += sformat("{} = {}\n", name, make(word));
    stack.push_back(name);
  }
  return graph_of(text + sformat("output({})", pop()));
}

}  // namespace qatc::test
