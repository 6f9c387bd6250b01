#include "passes/place_quantize.h"

#include "compiler/ir/rounding.h"
#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using rewrite::op;
using rewrite::Rewriter;

void split_fake_quant(Node& node, Rewriter& rewriter) {
  if (!node.is(Op::FakeQuant)) return;
  if (!ir::range_of(node)) return rewriter.refuse("it has no range yet");
  Node* integers = rewriter.create({.op = Op::Quantize,
                                    .operands = {&node.input()},
                                    .attributes = node.as<attrs::Symmetry>(),
                                    .type = {DType::U8, {}, ir::quantization_of(node)},
                                    .source = node.source()});
  rewriter.replace({.op = Op::Dequantize, .operands = {integers}, .source = node.source()});
}

void sink_dequantize(Node& node, Rewriter& rewriter) {
  if (!rewrite::any().of(op(Op::Dequantize)).matches(node)) return;
  Node& integers = node.input().input();
  if (node.is(Op::SizeOf)) return rewriter.set_operand(0, integers);
  if (node.def().rule != ir::QuantRule::Inherited || !integers.type().is_quantized_activation())
    return;
  ir::NodeSpec spec = node.spec();
  spec.operands[0] = &integers;
  rewriter.replace({.op = Op::Dequantize,
                    .operands = {rewriter.create(std::move(spec))},
                    .source = node.source()});
}

}  // namespace

void place_quantize(ir::Graph& graph) {
  rewrite::apply_once(graph, {split_fake_quant, sink_dequantize});
}

}  // namespace qatc::passes
