#include "passes/split_at_inputs.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using Nodes = llvm::DenseSet<const Node*>;

/// `found` with all that is computed from it.
Nodes with_dependents(const ir::Graph& graph, Nodes found) {
  for (const Node& node : graph) {
    if (llvm::any_of(node.operands(), [&](const Node* operand) { return found.contains(operand); }))
      found.insert(&node);
  }
  return found;
}

/// Sizes and tokens cannot be inputs, and views are better made anew than copied.
bool can_be_handed_over(const Node& node) {
  return node.type().dtype != DType::Size && !node.type().is_per_token() &&
         node.def().rule != ir::QuantRule::Inherited;
}

class Copier {
 public:
  Node* copy(const Node& node) {
    ir::NodeSpec spec = node.spec();
    for (Node*& operand : spec.operands) operand = twins.lookup(operand);
    return twins[&node] = graph.append(std::move(spec));
  }

  ir::Graph graph;
  llvm::DenseMap<const Node*, Node*> twins;
};

}  // namespace

SplitGraph split_at_inputs(const ir::Graph& graph, std::span<const int64_t> fixed) {
  Nodes fixed_inputs, other_inputs;
  for (const auto [index, input] : llvm::enumerate(graph.inputs()))
    (llvm::is_contained(fixed, static_cast<int64_t>(index)) ? fixed_inputs : other_inputs)
        .insert(input);
  if (fixed_inputs.empty() || other_inputs.empty()) fail("some inputs must be fixed, and not all");
  const Nodes from_fixed = with_dependents(graph, fixed_inputs);
  Nodes varying = with_dependents(graph, other_inputs);
  varying.insert(&graph.output());
  const auto is_handed_over = [&](const Node& node) {
    return from_fixed.contains(&node) && !varying.contains(&node) && can_be_handed_over(node);
  };
  Nodes needed = varying;
  for (const Node& node : llvm::reverse(graph)) {
    if (needed.contains(&node) && !is_handed_over(node)) needed.insert_range(node.operands());
  }

  Copier first, second;
  ir::NodeSpec results{Op::Output};
  for (const Node* input : graph.inputs()) {
    if (other_inputs.contains(input)) second.copy(*input);
  }
  for (const Node& node : graph) {
    if (!varying.contains(&node)) first.copy(node);
    if (!needed.contains(&node) || other_inputs.contains(&node)) continue;
    if (!is_handed_over(node)) {
      second.copy(node);
      continue;
    }
    const attrs::Input input{sformat("qatc_result{}", results.operands.size())};
    second.twins[&node] = second.graph.append({Op::Input, {}, input, node.type()});
    results.operands.push_back(first.twins.at(&node));
  }
  first.graph.append(std::move(results));
  first.graph.erase_dead_nodes();
  return {std::move(first.graph), std::move(second.graph)};
}

}  // namespace qatc::passes
