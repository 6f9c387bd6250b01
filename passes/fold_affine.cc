#include "passes/fold_affine.h"

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

void fold(Node& affine, rewrite::Rewriter& rewriter) {
  Node* layer = nullptr;
  const auto is_bare_layer = [](const ir::OpDef& def) { return def.with_batch_norm.has_value(); };
  if (!rewrite::op(Op::Affine).of(rewrite::op_where(is_bare_layer).as(layer)).matches(affine))
    return;
  if (layer->activation() != Activation::None) return;
  if (layer->users().size() > 1) return rewriter.refuse("its input has another user");
  if (layer->is(Op::Linear) && layer->type().rank() != 2) {
    return rewriter.refuse("it scales another axis than the one that the linear layer makes");
  }

  const auto binary = [&](const char* function, Node* a, Node* b) {
    return rewriter.create({Op::Binary, {a, b}, {{"function", function}}});
  };
  Node* gain = affine.operand(1);
  Node* shift = affine.operand(2);
  Node* weight = layer->operand(1);
  NodeSpec by_row{Op::Reshape, {gain, rewriter.create(NodeSpec::size(weight->type().shape[0]))}};
  by_row.operands.resize(weight->type().rank() + 1, rewriter.create(NodeSpec::size(1)));

  NodeSpec spec = layer->spec();
  spec.operands = {
      &layer->input(), binary("mul", weight, rewriter.create(std::move(by_row))),
      layer->operand(2) ? binary("add", binary("mul", layer->operand(2), gain), shift) : shift};
  spec.activation = affine.activation();
  spec.source.absorb(affine.source());
  rewriter.replace(std::move(spec));
}

}  // namespace

void fold_affine(ir::Graph& graph) { rewrite::apply_once(graph, {fold}); }

}  // namespace qatc::passes
