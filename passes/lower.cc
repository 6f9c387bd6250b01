#include "passes/lower.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/int8_form.h"

namespace qatc::passes {
namespace {

using ir::Node;
using rewrite::Rewriter;

bool is_weighted(const Node& node) { return node.def().rule == ir::QuantRule::Weighted; }

void lower_with_quantize(Node& quantize, Rewriter& rewriter) {
  Node* layer = nullptr;
  if (!rewrite::op(ir::Op::Quantize).of(on_dequantized_operands().as(layer)).matches(quantize))
    return;
  if (layer->attributes().has("eps")) return rewriter.refuse("its batch norm is not folded");
  if (is_weighted(*layer) && layer->users().size() > 1) return;  // Too costly to run twice.
  rewriter.replace(int8_form(*layer, quantize.type()));
}

void lower_to_float(Node& layer, Rewriter& rewriter) {
  if (on_dequantized_operands().where(is_weighted).matches(layer))
    rewriter.replace(int8_form(layer, layer.type()));
}

}  // namespace

void lower(ir::Graph& graph) {
  rewrite::apply_once(graph, {lower_with_quantize});
  rewrite::apply_once(graph, {lower_to_float});
}

}  // namespace qatc::passes
