#include "passes/fuse.h"

#include "compiler/rewrite/matcher.h"
#include "passes/bare_layer.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using ir::OpDef;
using rewrite::op;
using rewrite::op_where;
using rewrite::Rewriter;

bool is_unclamped(const Node& node) { return node.activation() == Activation::None; }

/// The spec of `first`, as a node that does the work of `second` too.
NodeSpec merged(const Node& first, const Node& second) {
  NodeSpec spec = first.spec();
  spec.absorb(second);
  return spec;
}

void fuse_batch_norm(Node& norm, Rewriter& rewriter) {
  const Node* layer = op(Op::BatchNorm).matches(norm) ? bare_layer_before(norm, rewriter) : nullptr;
  if (!layer) return;

  NodeSpec spec = merged(*layer, norm);
  spec.op = layer->def().with_batch_norm.value_or(spec.op);
  spec.operands.resize(layer->def().operands.size());
  llvm::append_range(spec.operands, norm.operands().drop_front());
  for (const auto& [name, value] : norm.attributes()) spec.attributes.set(name, value);
  spec.activation = norm.activation();
  rewriter.replace(std::move(spec));
}

void fuse_activation(Node& clamp, Rewriter& rewriter) {
  Node* layer = nullptr;
  const auto is_activation = [](const OpDef& def) { return def.is_activation != Activation::None; };
  const auto takes_one = [](const OpDef& def) { return def.takes_activation; };
  if (!op_where(is_activation).of(op_where(takes_one).where(is_unclamped).as(layer)).matches(clamp))
    return;
  if (layer->users().size() > 1) return rewriter.refuse("its input has another user");
  NodeSpec spec = merged(*layer, clamp);
  spec.activation = clamp.def().is_activation;
  rewriter.replace(std::move(spec));
}

}  // namespace

void fuse(ir::Graph& graph) { rewrite::apply_once(graph, {fuse_batch_norm, fuse_activation}); }

}  // namespace qatc::passes
