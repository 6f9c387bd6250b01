#include "passes/remove_rounding.h"

#include "compiler/ir/rounding.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

void remove(ir::Node& node, rewrite::Rewriter& rewriter) {
  if (node.is(ir::Op::FakeQuant) || node.is(ir::Op::Observe)) return rewriter.replace(node.input());
  if (!node.has(&attrs::WeightScheme::bits) && !ir::rounds_tokens(node)) return;
  ir::NodeSpec spec = without_weight_scheme(node);
  spec.attributes.erase<attrs::TokenScheme>();
  rewriter.replace(std::move(spec));
}

}  // namespace

void remove_rounding(ir::Graph& graph) { rewrite::apply_once(graph, {remove}); }

std::vector<std::string> remove_unobserved(ir::Graph& graph) {
  std::vector<std::string> places;
  const auto remove_if_unobserved = [&](ir::Node& node, rewrite::Rewriter& rewriter) {
    if (node.is(ir::Op::FakeQuant) && !ir::range_of(node)) {
      places.push_back(node.input().describe());
      return rewriter.replace(node.input());
    }
    if (!node.has(&attrs::WeightScheme::bits) || !node.def().accumulates() ||
        ir::marker_of(node.input()) || ir::rounds_tokens(node))
      return;
    ir::NodeSpec spec = without_weight_scheme(node);
    spec.attributes.set(&attrs::KeptFloat::reason, "training never reached its input");
    rewriter.replace(std::move(spec));
  };
  rewrite::apply_once(graph, {remove_if_unobserved});
  return places;
}

}  // namespace qatc::passes
