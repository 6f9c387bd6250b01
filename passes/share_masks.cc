#include "passes/share_masks.h"

#include <llvm/ADT/DenseMap.h>

#include <map>

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using enum attrs::Attention::Operand;

bool computes_alike(const Node& a, const Node& b) {
  if (a.type() != b.type() || a.name() != b.name()) return false;
  return a.is(Op::Constant) ? a.value() == b.value() : a.attributes() == b.attributes();
}

/// Value numbering: for each node, the first that has the same value.
llvm::DenseMap<const Node*, Node*> first_equals(ir::Graph& graph) {
  llvm::DenseMap<const Node*, Node*> first;
  std::map<std::pair<Op, std::vector<Node*>>, std::vector<Node*>> by_operands;
  for (Node& node : graph) {
    std::vector<Node*> operands;
    for (const Node* operand : node.operands()) operands.push_back(first.lookup(operand));
    std::vector<Node*>& candidates = by_operands[{node.op(), std::move(operands)}];
    const auto is_equal = [&](const Node* each) { return computes_alike(*each, node); };
    const auto found =
        node.def().has_effect ? candidates.end() : llvm::find_if(candidates, is_equal);
    first[&node] = found != candidates.end() ? *found : candidates.emplace_back(&node);
  }
  return first;
}

}  // namespace

void share_masks(ir::Graph& graph) {
  const auto has_bias = [](const Node& node) {
    return node.is(Op::Attention) && node.operand(kBias);
  };
  if (llvm::count_if(graph, has_bias) < 2) return;
  const auto first = first_equals(graph);
  for (Node& node : llvm::make_filter_range(graph, has_bias))
    graph.set_operand(node, kBias, *first.at(node.operand(kBias)));
  graph.erase_dead_nodes();
}

}  // namespace qatc::passes
