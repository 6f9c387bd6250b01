#include "passes/remove_rounding.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

void remove(ir::Node& node, rewrite::Rewriter& rewriter) {
  if (node.is(ir::Op::FakeQuant) || node.is(ir::Op::Observe)) return rewriter.replace(node.input());
  if (node.attributes().has("weight_bits")) rewriter.replace(without_weight_scheme(node));
}

}  // namespace

void remove_rounding(ir::Graph& graph) { rewrite::apply_once(graph, {remove}); }

}  // namespace qatc::passes
