#include "passes/quantize_tokens.h"

#include "compiler/ir/rounding.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using rewrite::Rewriter;

/// The dequantized tokens of `input`.
Node* rounded(Node& input, const attrs::TokenScheme& scheme, Rewriter& rewriter) {
  const Quantization per_token{.bits = scheme.bits};
  for (Node* user : input.users()) {
    if (!user->is(Op::Quantize) || user->type().quantization != per_token) continue;
    const Node* centre = user->operand(1);
    if ((centre ? std::optional(centre->value()) : std::nullopt) == scheme.centre)
      return rewriter.create({.op = Op::Dequantize, .operands = {user}, .source = input.source()});
  }
  Node* centre = scheme.centre ? rewriter.create(NodeSpec::constant(*scheme.centre)) : nullptr;
  Node* tokens = rewriter.create({.op = Op::Quantize,
                                  .operands = {&input, centre},
                                  .type = {DType::U8, {}, per_token},
                                  .source = input.source()});
  return rewriter.create({.op = Op::Dequantize, .operands = {tokens}, .source = input.source()});
}

void quantize(Node& layer, Rewriter& rewriter) {
  if (!ir::rounds_tokens(layer)) return;
  if (layer.is(Op::Conv2d)) return rewriter.refuse("it is not unfolded");
  const auto scheme = layer.as<attrs::TokenScheme>();
  NodeSpec spec = layer.spec();
  spec.attributes.erase<attrs::TokenScheme>();
  if (layer.is(Op::Attention)) {
    spec.quantized = true;
    spec.attributes.erase(&attrs::Attention::dropout);
    return rewriter.replace(std::move(spec));
  }
  if (layer.is(Op::Recurrent)) return rewriter.replace(std::move(spec));  // Its kernel rounds them.
  spec.operands[0] = rounded(layer.input(), scheme, rewriter);
  if (scheme.centre) {
    spec.operands.resize(3);
    spec.operands[2] = rewriter.create(NodeSpec::constant(result_at_centre(layer)));
  }
  rewriter.replace(std::move(spec));
}

}  // namespace

void quantize_tokens(ir::Graph& graph) { rewrite::apply_once(graph, {quantize}); }

}  // namespace qatc::passes
