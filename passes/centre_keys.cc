#include "passes/centre_keys.h"

#include "compiler/ir/rounding.h"
#include "passes/parameters.h"
#include "passes/symbolic_shapes.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

/// The layer whose result only these keys are, if each key has the same channels of it.
Node* key_projection(const Node& attention, const SymbolicShapes& shapes) {
  Node* value = attention.operand(attrs::Attention::kKey);
  int64_t axis_of_keys = value->type().rank() - 2;
  while (value->has_one_reader() && value->def().access == ir::Access::Rearranging) {
    const auto behind = shapes.parallel_axes(*value, axis_of_keys);
    if (!behind) return nullptr;
    axis_of_keys = behind->front().axis;
    value = &value->input();
  }
  const bool fits = value->is(Op::Linear) && value->has_one_reader() &&
                    value->activation() == Activation::None && has_own_parameters(*value) &&
                    axis_of_keys < value->type().rank() - 1;
  return fits ? value : nullptr;
}

}  // namespace

void centre_keys(ir::Graph& graph) {
  const SymbolicShapes shapes(graph);
  for (const Node& node : graph) {
    if (!node.is(Op::Attention) || !ir::rounds_tokens(node)) continue;
    Node* layer = key_projection(node, shapes);
    if (!layer || !layer->has(&attrs::TokenScheme::centre)) continue;
    const Tensor bias = bias_of(*layer).clone();
    const Tensor mean = result_at_centre(*layer);
    for (auto [term, shift] : llvm::zip_equal(bias.values<float>(), mean.values<float>()))
      term -= shift;
    set_parameter(graph, *layer, 2, bias);
  }
}

}  // namespace qatc::passes
