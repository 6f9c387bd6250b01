#include "passes/recognize_rms_norms.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/fixed_number.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using ops::Binary;
using ops::Unary;

bool is_plain_float(const Node& node, Op op) {
  return node.is(op) && node.type().is_float() && !node.is_quantized() &&
         node.activation() == Activation::None;
}

bool is(const Node& node, Unary function) {
  return is_plain_float(node, Op::Pointwise) && node.get(&attrs::Pointwise::function) == function;
}

bool is(const Node& node, Binary function) {
  if (is_plain_float(node, Op::Binary)) return node.get(&attrs::Binary::function) == function;
  return function == Binary::Mul && is_plain_float(node, Op::Mul);
}

/// Whether it is the mean square of each row of `x`.
bool is_power_of(const Node& node, const Node& x) {
  if (!is_plain_float(node, Op::Reduce)) return false;
  const auto [function, first, last] = node.as<attrs::Reduce>();
  const Node& squares = node.input();
  const bool is_square = is(squares, Unary::Square) ||
                         (is(squares, Binary::Mul) && squares.operand(1) == &squares.input());
  return function == ops::Reduction::Mean && first == x.type().rank() - 1 && is_square &&
         &squares.input() == &x;
}

/// If `node` is that power plus a number, the number.
std::optional<double> eps_in(const Node& node, const Node& x) {
  if (is(node, Unary::Line) && node.get(&attrs::Pointwise::a) == 1 && is_power_of(node.input(), x))
    return node.get(&attrs::Pointwise::b);
  if (is(node, Binary::Add) && is_power_of(node.input(), x)) return fixed_number(*node.operand(1));
  return std::nullopt;
}

void recognize(Node& root, rewrite::Rewriter& rewriter) {
  const auto attempt = [&](Node& x, const Node& factor, Unary function) {
    if (!is(factor, function) || root.type() != x.type()) return;
    if (const std::optional<double> eps = eps_in(factor.input(), x)) {
      rewriter.replace({.op = Op::LayerNorm,
                        .operands = {&x},
                        .attributes = attrs::LayerNorm{x.type().rank() - 1, *eps, /*rms=*/true},
                        .source = root.source()});
    }
  };
  if (is(root, Binary::Div)) return attempt(root.input(), *root.operand(1), Unary::Sqrt);
  if (!is(root, Binary::Mul)) return;
  const bool is_factor_first = is(root.input(), Unary::Rsqrt);
  attempt(*root.operand(is_factor_first ? 1 : 0), *root.operand(is_factor_first ? 0 : 1),
          Unary::Rsqrt);
}

void take_gamma(Node& product, rewrite::Rewriter& rewriter) {
  if (!is(product, Binary::Mul)) return;
  const bool is_gamma_first = product.input().is(Op::Constant);
  const Node& norm = *product.operand(is_gamma_first ? 1 : 0);
  Node& gamma = *product.operand(is_gamma_first ? 0 : 1);
  if (!norm.is(Op::LayerNorm) || !norm.get(&attrs::LayerNorm::rms) || norm.operand(1) ||
      !norm.has_one_reader() || !gamma.is(Op::Constant) || !gamma.type().is_float() ||
      gamma.type().shape != Shape{norm.type().shape.back()})
    return;
  ir::NodeSpec scaled = norm.spec();
  scaled.operands = {&norm.input(), &gamma};
  rewriter.replace(std::move(scaled));
}

}  // namespace

void recognize_rms_norms(ir::Graph& graph) { rewrite::apply_once(graph, {recognize, take_gamma}); }

}  // namespace qatc::passes
