#include "passes/lower.h"

#include <numeric>

#include "compiler/eval/evaluator.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/int8_form.h"

namespace qatc::passes {
namespace {

using ir::Node;
using rewrite::Rewriter;

bool is_weighted(const Node& node) { return node.def().rule == ir::QuantRule::Weighted; }

/// Equation (14): what dequantize, the function and quantize make of each byte.
Tensor table_of(const Node& function, const Node& quantize) {
  Tensor values(DType::U8, {256});
  std::iota(values.values<uint8_t>().begin(), values.values<uint8_t>().end(), 0);
  for (const Node* step : std::array<const Node*, 3>{&function.input(), &function, &quantize}) {
    values = eval::evaluate(*step, {{values}});
  }
  return values;
}

/// The runtime has no float kernels for these functions.
void leave_to_libtorch(Node& node, Rewriter& rewriter) {
  if (!rewrite::op(ir::Op::Pointwise).matches(node)) return;
  ir::NodeSpec spec = node.spec();
  spec.op = ir::Op::Aten;
  rewriter.replace(std::move(spec));
}

void lower_with_quantize(Node& quantize, Rewriter& rewriter) {
  Node* layer = nullptr;
  if (!rewrite::op(ir::Op::Quantize).of(on_dequantized_operands().as(layer)).matches(quantize))
    return;
  if (layer->attributes().has("eps")) return rewriter.refuse("its batch norm is not folded");
  if (is_weighted(*layer) && layer->users().size() > 1) return;  // Too costly to run twice.
  ir::NodeSpec spec = int8_form(*layer, quantize.type());
  if (layer->is(ir::Op::Pointwise)) spec.attributes.set("table", table_of(*layer, quantize));
  rewriter.replace(std::move(spec));
}

void lower_to_float(Node& layer, Rewriter& rewriter) {
  if (on_dequantized_operands().where(is_weighted).matches(layer))
    rewriter.replace(int8_form(layer, layer.type()));
}

}  // namespace

void lower(ir::Graph& graph) {
  rewrite::apply_once(graph, {lower_with_quantize});
  rewrite::apply_once(graph, {lower_to_float, leave_to_libtorch});
}

}  // namespace qatc::passes
