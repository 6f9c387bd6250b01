#include "passes/lower.h"

#include <numeric>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/expr.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/int8_form.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using rewrite::Rewriter;

bool can_give_float(const Node& node) {
  return node.def().accumulates() || node.def().has_weights();
}

/// Equation (14): what dequantize, some pointwise functions and quantize make of each byte.
void lower_to_table(Node& quantize, Rewriter& rewriter) {
  const rewrite::Matcher is_function = rewrite::op(Op::Pointwise);
  if (!static_quantize().of(is_function).matches(quantize)) return;
  std::vector<Node*> chain = {&quantize};
  ir::Expr call = ir::Expr::parse("$0");
  constexpr size_t kLongest = 16;  // An Expr nests only so deep.
  while (is_function.matches(chain.back()->input()) && chain.size() <= kLongest) {
    chain.push_back(&chain.back()->input());
    call = call.applied_to(ir::Expr::parse(chain.back()->get(&attrs::Call::call)));
  }
  Node& source = chain.back()->input();
  if (!source.is(Op::Dequantize) || !source.input().type().is_quantized_activation()) return;

  Tensor values(DType::U8, {256});
  std::iota(values.values<uint8_t>().begin(), values.values<uint8_t>().end(), 0);
  values = eval::evaluate(source, {{values}});
  ir::NodeSpec spec = int8_form(*chain.back(), quantize.type());
  for (const Node* step : llvm::reverse(chain)) {
    values = eval::evaluate(*step, {{values}});
    spec.source.absorb(step->source());
  }
  if (chain.size() > 2) spec.attributes = attrs::Call{call.print()};
  spec.attributes.set(&attrs::Pointwise::table, values);
  rewriter.replace(std::move(spec));
}

/// A module that was prepared before the runtime had float functions does not name them.
void leave_to_libtorch(Node& node, Rewriter& rewriter) {
  if (!rewrite::op(Op::Pointwise).matches(node) || node.has(&attrs::Pointwise::function)) return;
  ir::NodeSpec spec = node.spec();
  spec.op = Op::Aten;
  rewriter.replace(std::move(spec));
}

void lower_with_quantize(Node& quantize, Rewriter& rewriter) {
  Node* layer = nullptr;
  if (!static_quantize().of(on_dequantized_operands().as(layer)).matches(quantize)) return;
  if (layer->has(&attrs::BatchNorm::eps)) return rewriter.refuse("its batch norm is not folded");
  if (layer->def().rule == ir::QuantRule::Stored || reads_tokens(*layer)) return;
  if (layer->def().accumulates() && layer->users().size() > 1)
    return;  // Its other user would need it run again.
  rewriter.replace(int8_form(*layer, quantize.type()));
}

void lower_to_float(Node& layer, Rewriter& rewriter) {
  if (on_dequantized_operands().where(can_give_float).matches(layer))
    rewriter.replace(int8_form(layer, layer.type()));
}

}  // namespace

void lower(ir::Graph& graph) {
  rewrite::apply_once(graph, {lower_to_table, lower_with_quantize});
  rewrite::apply_once(graph, {lower_to_float, leave_to_libtorch});
}

}  // namespace qatc::passes
