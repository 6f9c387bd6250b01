#include "passes/expose_fusions.h"

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

void hoist_function(ir::Graph& graph, Node& function) {
  Node* reader = &function;
  const auto rearranges = [](const Node& node) {
    return node.is(Op::Permute) || node.is(Op::Reshape) || node.is(Op::Flatten);
  };
  while (rearranges(reader->input()) && reader->input().has_one_reader()) reader = &reader->input();
  Node& layer = reader->input();
  if (reader == &function || !layer.is(Op::Linear) || !layer.input().type().is_per_token() ||
      !layer.has_one_reader())
    return;
  ir::NodeSpec early = function.spec();
  early.operands = {&layer};
  Node& hoisted = *graph.insert_before(*std::next(layer.getIterator()), std::move(early));
  for (Node* user : llvm::to_vector(layer.users())) {
    if (user != &hoisted) graph.set_operand(*user, 0, hoisted);
  }
  graph.replace_uses(function, function.input());
  graph.erase(function);
}

void measure_before_norm(Node& size, rewrite::Rewriter& rewriter) {
  const auto makes_tokens = [](const Node* user) { return user->type().is_per_token(); };
  if (size.is(Op::SizeOf) && size.input().is(Op::LayerNorm) &&
      llvm::any_of(size.input().users(), makes_tokens))
    rewriter.set_operand(0, size.input().input());
}

}  // namespace

void expose_fusions(ir::Graph& graph) {
  for (Node& node : llvm::make_early_inc_range(graph)) {
    if (rewrite::op(Op::Pointwise).matches(node)) hoist_function(graph, node);
  }
  rewrite::apply_once(graph, {measure_before_norm});
}

}  // namespace qatc::passes
