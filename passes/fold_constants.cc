#include "passes/fold_constants.h"

#include "compiler/eval/evaluator.h"
#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

bool is_constant(const Node* node) {
  return !node || node->is(Op::Constant) || node->is(Op::SizeConstant);
}

void fold(Node& node, rewrite::Rewriter& rewriter) {
  if (is_constant(&node) || node.def().has_effect || !llvm::all_of(node.operands(), is_constant))
    return;
  if (node.is(Op::Dequantize)) return rewriter.refuse("it is how a weight is kept in 8 bits");
  if (node.is(Op::FakeQuant)) return rewriter.refuse("an int8 op needs its range");
  std::vector<Tensor> operands;
  for (const Node* operand : node.operands())
    operands.push_back(operand ? eval::evaluate(*operand, {}) : Tensor());
  const Tensor value = eval::evaluate(node, operands);
  rewriter.replace(value.dtype() == DType::Size
                       ? ir::NodeSpec::size(value.values<int64_t>()[0])
                       : ir::NodeSpec::constant(value, node.type().quantization));
}

}  // namespace

void fold_constants(ir::Graph& graph) { rewrite::apply_once(graph, {fold}); }

}  // namespace qatc::passes
