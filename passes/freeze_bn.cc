#include "passes/freeze_bn.h"

#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

void freeze(ir::Node& node, rewrite::Rewriter& rewriter) {
  if (node.is(ir::Op::Dropout) || node.is(ir::Op::Detach)) return rewriter.replace(node.input());
  if (!node.has(&attrs::BatchNorm::momentum)) return;
  ir::NodeSpec spec = node.spec();
  spec.attributes.erase(&attrs::BatchNorm::momentum);
  rewriter.replace(std::move(spec));
}

}  // namespace

void freeze_bn(ir::Graph& graph) { rewrite::apply_once(graph, {freeze}); }

}  // namespace qatc::passes
