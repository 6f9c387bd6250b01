#include "passes/shrink_masks.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SetVector.h>

#include "passes/fixed_number.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

constexpr size_t kBias = 4;

bool is_elementwise(const Node& node) {
  return llvm::is_contained({Op::Binary, Op::Cast, Op::Compare, Op::Pointwise, Op::Where},
                            node.op());
}

bool is_never_negative(const Node& node) {
  if (node.is(Op::Reshape)) return is_never_negative(node.input());
  if (node.is(Op::Arange))
    return fixed_number(node.input()) >= 0.0 && fixed_number(*node.operand(2)) > 0.0;
  if (node.is(Op::Binary) && node.get(&attrs::Binary::function) == ops::Binary::Add)
    return is_never_negative(node.input()) && is_never_negative(*node.operand(1));
  return fixed_number(node) >= 0.0;
}

bool is_always_true(const Node& node) {
  return node.is(Op::Compare) && node.get(&attrs::Compare::function) == ops::Comparison::Ge &&
         fixed_number(*node.operand(1)) == 0.0 && is_never_negative(node.input());
}

/// The `expand` of which `bias` is an elementwise function, with nothing else but scalars; or null.
const Node* expansion_behind(const Node& bias) {
  const Node* expansion = nullptr;
  llvm::SetVector<const Node*> seen;
  seen.insert(&bias);
  for (size_t i = 0; i < seen.size(); ++i) {
    const Node& node = *seen[i];
    if (node.type().rank() == 0) continue;
    if (is_elementwise(node)) {
      seen.insert(node.operands().begin(), node.operands().end());
    } else if (node.is(Op::Expand) && !expansion) {
      expansion = &node;
    } else {
      return nullptr;
    }
  }
  return expansion;
}

class Shrinker {
 public:
  explicit Shrinker(ir::Graph& graph) : graph_(graph) {}

  /// A value that broadcasts to `node`. Layers that share a mask share its small form too.
  Node& shrunk(Node& node) {
    if (Node* known = shrunk_.lookup(&node)) return *known;
    Node& small = shrink(node);
    return *(shrunk_[&node] = &small);
  }

 private:
  Node& shrink(Node& node) {
    if (node.is(Op::Expand)) return shrunk(node.input());
    if (is_always_true(node))
      return *graph_.insert_before(
          node, NodeSpec::constant(Tensor::of<uint8_t>({}, {1}).cast(DType::Bool)));
    if (!is_elementwise(node)) return node;
    NodeSpec spec = node.spec();
    spec.origins.clear();
    for (Node*& operand : spec.operands) operand = &shrunk(*operand);
    return llvm::equal(spec.operands, node.operands())
               ? node
               : *graph_.insert_before(node, std::move(spec));
  }

  ir::Graph& graph_;
  llvm::DenseMap<const Node*, Node*> shrunk_;
};

}  // namespace

void shrink_masks(ir::Graph& graph) {
  Shrinker shrinker(graph);
  for (Node& node : graph) {
    Node* bias = node.is(Op::Attention) ? node.operand(kBias) : nullptr;
    const Node* expansion = bias ? expansion_behind(*bias) : nullptr;
    if (!expansion) continue;
    NodeSpec spec{
        .op = Op::Expand, .operands = expansion->spec().operands, .source = bias->source()};
    spec.operands[0] = &shrinker.shrunk(*bias);
    graph.set_operand(node, kBias, *graph.insert_before(node, std::move(spec)));
  }
  graph.erase_dead_nodes();
}

}  // namespace qatc::passes
