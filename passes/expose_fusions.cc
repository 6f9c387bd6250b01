#include "passes/expose_fusions.h"

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/token_layer.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

bool can_take_post_op(const Node& node) { return is_token_layer(node) && node.has_one_reader(); }

void hoist_function(ir::Graph& graph, Node& function) {
  Node* reader = &function;
  while (reader->input().def().access == ir::Access::Rearranging &&
         reader->input().has_one_reader())
    reader = &reader->input();
  Node& layer = reader->input();
  if (reader == &function || !can_take_post_op(layer)) return;
  ir::NodeSpec early = function.spec();
  early.operands = {&layer};
  Node& hoisted = *graph.insert_before(*std::next(layer.getIterator()), std::move(early));
  for (Node* user : llvm::to_vector(layer.users())) {
    if (user != &hoisted) graph.set_operand(*user, 0, hoisted);
  }
  graph.replace_uses(function, function.input());
  graph.erase(function);
}

void hoist_residual_add(Node& add, rewrite::Rewriter& rewriter) {
  if (!rewrite::op(Op::Add).matches(add)) return;
  const auto* const permute = llvm::find_if(add.operands(), [](const Node* operand) {
    return operand->is(Op::Permute) && operand->has_one_reader() &&
           can_take_post_op(operand->input());
  });
  if (permute == add.operands().end()) return;
  const Ints& order = (*permute)->get(&attrs::Permute::order);
  Ints inverse(order.size());
  for (int64_t axis = 0; const int64_t from : order) inverse[from] = axis++;
  ir::NodeSpec early = add.spec();
  for (Node*& operand : early.operands) {
    operand = operand == *permute ? &operand->input()
                                  : rewriter.create({.op = Op::Permute,
                                                     .operands = {operand},
                                                     .attributes = attrs::Permute{inverse},
                                                     .source = add.source()});
  }
  ir::NodeSpec late = (*permute)->spec();
  late.operands = {rewriter.create(std::move(early))};
  rewriter.replace(std::move(late));
}

void measure_before_norm(Node& size, rewrite::Rewriter& rewriter) {
  const auto makes_tokens = [](const Node* user) {
    return user->type().is_per_token() || user->is(Op::Hadamard);
  };
  if (size.is(Op::SizeOf) && size.input().is(Op::LayerNorm) &&
      llvm::any_of(size.input().users(), makes_tokens))
    rewriter.set_operand(0, size.input().input());
}

}  // namespace

void expose_fusions(ir::Graph& graph) {
  for (Node& node : llvm::make_early_inc_range(graph)) {
    if (rewrite::op(Op::Pointwise).matches(node)) hoist_function(graph, node);
  }
  rewrite::apply_once(graph, {hoist_residual_add, measure_before_norm});
}

}  // namespace qatc::passes
