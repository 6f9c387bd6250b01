#include "passes/fold_affine.h"

#include "compiler/rewrite/matcher.h"
#include "passes/bare_layer.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

void fold(Node& affine, rewrite::Rewriter& rewriter) {
  const Node* layer =
      rewrite::op(Op::Affine).matches(affine) ? bare_layer_before(affine, rewriter) : nullptr;
  if (!layer) return;

  const auto binary = [&](ops::Binary function, Node* a, Node* b) {
    return rewriter.create({Op::Binary, {a, b}, attrs::Binary{function}});
  };
  Node* gain = affine.operand(1);
  Node* shift = affine.operand(2);
  Node* weight = layer->operand(1);
  NodeSpec by_row{Op::Reshape, {gain, rewriter.create(NodeSpec::size(weight->type().shape[0]))}};
  by_row.operands.resize(weight->type().rank() + 1, rewriter.create(NodeSpec::size(1)));

  NodeSpec spec = layer->spec();
  spec.operands = {
      &layer->input(), binary(ops::Binary::Mul, weight, rewriter.create(std::move(by_row))),
      layer->operand(2)
          ? binary(ops::Binary::Add, binary(ops::Binary::Mul, layer->operand(2), gain), shift)
          : shift};
  spec.activation = affine.activation();
  spec.absorb(affine);
  rewriter.replace(std::move(spec));
}

}  // namespace

void fold_affine(ir::Graph& graph) { rewrite::apply_once(graph, {fold}); }

}  // namespace qatc::passes
