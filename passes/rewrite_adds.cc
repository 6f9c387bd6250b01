#include "passes/rewrite_adds.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/int8_form.h"

namespace qatc::passes {
namespace {

using ir::Op;
using rewrite::op;

void rewrite_add(ir::Node& quantize, rewrite::Rewriter& rewriter) {
  ir::Node* sum = nullptr;
  if (static_quantize().of(op(Op::Add).of_all(op(Op::Dequantize)).as(sum)).matches(quantize)) {
    rewriter.replace(int8_form(*sum, quantize.type()));
  }
}

}  // namespace

void rewrite_adds(ir::Graph& graph) { rewrite::apply_once(graph, {rewrite_add}); }

}  // namespace qatc::passes
