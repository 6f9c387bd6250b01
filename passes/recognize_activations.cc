#include "passes/recognize_activations.h"

#include <llvm/ADT/SetVector.h>

#include <cmath>
#include <map>
#include <numbers>

#include "compiler/rewrite/rewriter.h"
#include "passes/fixed_number.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using ops::Unary;

/// A coefficient for each power of x and of s, where s is the value of an S-shaped curve.
using Polynomial = std::map<std::pair<int, int>, double>;

/// `function` of x is `outer`, for s = `curve` of `inner`.
struct Formula {
  Unary function;
  const char* call;
  Unary curve;
  Polynomial inner, outer;
};

std::vector<Formula> known_formulas() {
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Polynomial half_x_plus_half_xs = {{{1, 0}, 0.5}, {{1, 1}, 0.5}};
  return {{Unary::GeluPolynomial, "aten::gelu($0)", Unary::Erf,
           Polynomial{{{1, 0}, 1 / std::numbers::sqrt2}}, half_x_plus_half_xs},
          {Unary::GeluTanhPolynomial, R"(aten::gelu($0, approximate="tanh"))", Unary::Tanh,
           Polynomial{{{1, 0}, slope}, {{3, 0}, 0.044715 * slope}}, half_x_plus_half_xs},
          {Unary::SiluPolynomial, "aten::silu($0)", Unary::Sigmoid, Polynomial{{{1, 0}, 1}},
           Polynomial{{{1, 1}, 1}}}};
}

Polynomial number(double value) { return {{{0, 0}, value}}; }

Polynomial operator+(Polynomial sum, const Polynomial& other) {
  for (const auto& [powers, coefficient] : other) sum[powers] += coefficient;
  return sum;
}

Polynomial operator*(const Polynomial& left, const Polynomial& right) {
  Polynomial product;
  for (const auto& [i, a] : left) {
    for (const auto& [j, b] : right) product[{i.first + j.first, i.second + j.second}] += a * b;
  }
  return product;
}

/// Models write these constants with five digits or more.
bool is_about(const std::optional<Polynomial>& found, Polynomial expected) {
  constexpr double kTolerance = 2e-5;
  return found && llvm::all_of(*found + expected * number(-1), [&](const auto& error) {
           return std::abs(error.second) <= kTolerance * expected[error.first];
         });
}

bool is_float_arithmetic(const Node& node) {
  return (node.is(Op::Pointwise) || node.is(Op::Add) || node.is(Op::Mul) || node.is(Op::Binary)) &&
         node.type().dtype == DType::F32 && !node.is_quantized() &&
         node.activation() == Activation::None;
}

/// No spelling has more ops in a row, before its curve or after it.
constexpr int kMostSteps = 6;

struct Unknowns {
  const Node* x;
  const Node* s = nullptr;

  /// Nothing if the node is no polynomial of them.
  std::optional<Polynomial> expand(const Node& node, int steps = kMostSteps) const {
    if (&node == x || &node == s) return Polynomial{{{&node == x, &node == s}, 1}};
    if (const auto value = fixed_number(node)) return number(*value);
    if (steps == 0 || !is_float_arithmetic(node)) return std::nullopt;
    const auto left = expand(node.input(), steps - 1);
    if (!left) return std::nullopt;
    if (node.is(Op::Pointwise)) {
      const auto [function, a, b, table] = node.as<attrs::Pointwise>();
      if (function == Unary::Line) return *left * number(a) + number(b);
      if (function == Unary::Divide) return *left * number(1 / a);
      return function == Unary::Square ? std::optional(*left * *left) : std::nullopt;
    }
    const auto right = expand(*node.operand(1), steps - 1);
    if (!right) return std::nullopt;
    if (node.is(Op::Add)) return *left + *right * number(node.get(&attrs::Add::alpha));
    const auto function = node.is(Op::Mul) ? ops::Binary::Mul : node.get(&attrs::Binary::function);
    if (function == ops::Binary::Add) return *left + *right;
    if (function == ops::Binary::Mul) return *left * *right;
    const auto divisor =
        function == ops::Binary::Div ? fixed_number(*node.operand(1)) : std::nullopt;
    return divisor ? std::optional(*left * number(1 / *divisor)) : std::nullopt;
  }
};

/// The node, and what it is made of by a few steps of arithmetic.
llvm::SmallSetVector<Node*, 16> sources_of(Node& node) {
  llvm::SmallSetVector<Node*, 16> found;
  found.insert(&node);
  for (size_t next = 0, step = 0; step < kMostSteps; ++step) {
    for (const size_t end = found.size(); next < end; ++next) {
      const Node& each = *found[next];
      if (is_float_arithmetic(each)) found.insert(each.operands().begin(), each.operands().end());
    }
  }
  return found;
}

void recognize(const Formula& formula, Node& root, rewrite::Rewriter& rewriter) {
  for (Node* curve : sources_of(root)) {
    if (!curve->is(Op::Pointwise) || !is_float_arithmetic(*curve) ||
        curve->get(&attrs::Pointwise::function) != formula.curve)
      continue;
    for (Node* x : sources_of(curve->input())) {
      if (!is_about(Unknowns{x}.expand(curve->input()), formula.inner) ||
          !is_about(Unknowns{x, curve}.expand(root), formula.outer))
        continue;
      Attributes attributes = attrs::Call{formula.call};
      attributes.set(attrs::Pointwise{formula.function});
      attributes.set(root.as<attrs::KeptFloat>());
      return rewriter.replace({.op = Op::Pointwise,
                               .operands = {x},
                               .attributes = std::move(attributes),
                               .source = root.source()});
    }
  }
}

}  // namespace

void recognize_activations(ir::Graph& graph) {
  for (const Formula& formula : known_formulas())
    rewrite::apply_once(graph, {std::bind_front(recognize, formula)});
}

}  // namespace qatc::passes
