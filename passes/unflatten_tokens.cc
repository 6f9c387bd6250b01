#include "passes/unflatten_tokens.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/symbolic_shapes.h"
#include "passes/token_layer.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

/// The reshape at the start, if this is the one at the end and nothing between has another use.
Node* flattening_before(const Node& last) {
  if (!last.is(Op::Reshape) || last.type().rank() < 2) return nullptr;
  const Node& layer = last.input();
  if (!is_token_layer(layer) || layer.users().size() > 1 ||
      last.operands().back()->constant_size() != layer.type().shape.back())
    return nullptr;
  const Node& tokens = layer.input();
  if (!tokens.is(Op::Quantize) || tokens.users().size() > 1) return nullptr;
  const Node& floats = tokens.input();
  Node& first =
      floats.is(Op::Hadamard) && floats.users().size() == 1 ? floats.input() : tokens.input();
  return first.is(Op::Reshape) || first.is(Op::Flatten) ? &first : nullptr;
}

bool have_the_same_leading_axes(const Node& a, const Node& b, const SymbolicShapes& shapes) {
  const auto leading = [](const auto& extents) { return llvm::ArrayRef(extents).drop_back(); };
  return a.type().rank() == b.type().rank() && leading(a.type().shape) == leading(b.type().shape) &&
         leading(shapes.of(a)) == leading(shapes.of(b));
}

void unflatten(Node& last, bool needs_reshape, rewrite::Rewriter& rewriter) {
  const auto copy_on = [&](const Node& node, Node* input) {
    ir::NodeSpec spec = node.spec();
    spec.operands[0] = input;
    return rewriter.create(std::move(spec));
  };
  const Node& layer = last.input();
  Node* const first = flattening_before(last);
  Node* x = &first->input();
  if (needs_reshape) {
    ir::NodeSpec reshape = last.spec();
    reshape.operands.front() = first;
    reshape.operands.back() =
        rewriter.create(ir::NodeSpec::size(layer.operand(1)->type().shape[1]));
    x = rewriter.create(std::move(reshape));
  }
  if (const Node& floats = layer.input().input(); &floats != first) x = copy_on(floats, x);
  rewriter.replace(*copy_on(layer, copy_on(layer.input(), x)));
}

}  // namespace

void unflatten_tokens(ir::Graph& graph) {
  const SymbolicShapes shapes(graph);
  llvm::DenseSet<const Node*> restoring;
  for (const Node& last : graph) {
    const Node* first = flattening_before(last);
    if (first && have_the_same_leading_axes(first->input(), last, shapes)) restoring.insert(&last);
  }
  const auto pattern = [&](Node& last, rewrite::Rewriter& rewriter) {
    if (flattening_before(last)) unflatten(last, !restoring.contains(&last), rewriter);
  };
  rewrite::apply_once(graph, {pattern});
}

}  // namespace qatc::passes
