#include "passes/simplify.h"

#include "compiler/ir/specialize.h"
#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"
#include "runtime/base/geometry.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using rewrite::op;
using rewrite::Rewriter;

void fold_size(Node& node, Rewriter& rewriter) {
  if (const auto size = ir::known_size(node.spec())) {
    rewriter.replace(NodeSpec::size(*size));
  } else if (node.is(Op::SizeCheck) &&
             node.operand(0)->constant_size() == node.get(&attrs::Size::value)) {
    rewriter.erase();
  }
}

void reshape_to_rows(Node& node, Rewriter& rewriter) {
  if (!node.is(Op::Reshape) || node.operands().size() != 3 || node.input().type().rank() < 2)
    return;
  const Node& rows = *node.operand(1);
  if (!rows.is(Op::SizeOf) || &rows.input() != &node.input() || rows.get(&attrs::Axis::axis) != 0 ||
      node.operand(2)->constant_size() != -1) {
    return;
  }
  rewriter.replace({.op = Op::Flatten,
                    .operands = {&node.input()},
                    .attributes = attrs::Flatten{1, node.input().type().rank() - 1},
                    .source = node.source(),
                    .origins = node.spec().origins});
}

void no_effect(Node& node, Rewriter& rewriter) {
  const auto is_activation = [](const ir::OpDef& def) {
    return def.is_activation != Activation::None;
  };
  if (op(Op::Relu).of(rewrite::op_where(is_activation)).matches(node) ||
      (node.is(Op::Dropout) && node.get(&attrs::Dropout::p) == 0)) {
    rewriter.replace(node.input());
  }
}

}  // namespace

void simplify(ir::Graph& graph) {
  rewrite::apply_greedily(graph, {fold_size, reshape_to_rows, no_effect});
}

}  // namespace qatc::passes
