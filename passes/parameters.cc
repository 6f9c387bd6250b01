#include "passes/parameters.h"

#include <llvm/ADT/STLExtras.h>

namespace qatc::passes {

bool has_own_parameters(const ir::Node& node) {
  const auto is_constant = [](const ir::Node* operand) {
    return !operand || operand->is(ir::Op::Constant);
  };
  return node.operand(1) && node.operand(1)->users().size() == 1 &&
         llvm::all_of(node.operands().drop_front(), is_constant);
}

void set_parameter(ir::Graph& graph, ir::Node& node, size_t operand, const Tensor& value) {
  ir::Node* old = node.operand(operand);
  graph.set_operand(node, operand, *graph.insert_before(node, ir::NodeSpec::constant(value)));
  if (old) graph.erase_if_dead(*old);
}

void set_range(ir::Graph& graph, ir::Node& marker, Interval range) {
  set_parameter(graph, marker, 1, Tensor::of<float>({2}, {range.low, range.high}));
}

}  // namespace qatc::passes
