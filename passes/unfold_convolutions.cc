#include "passes/unfold_convolutions.h"

#include "compiler/eval/math.h"
#include "compiler/ir/rounding.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

void unfold(Node& conv, rewrite::Rewriter& rewriter) {
  if (!conv.is(Op::Conv2d) || !ir::rounds_tokens(conv)) return;
  const auto create = [&](Op op, llvm::ArrayRef<Node*> operands, Attributes attributes = {}) {
    return rewriter.create({.op = op,
                            .operands = {operands.begin(), operands.end()},
                            .attributes = std::move(attributes),
                            .source = conv.source()});
  };
  const auto size = [&](int64_t value) { return rewriter.create(NodeSpec::size(value)); };
  const Tensor& weight = conv.operand(1)->value();
  const Window window = conv.as<attrs::Conv>().window(weight.shape());

  // With the channels last, each row of a window is one run of memory.
  Node* x = create(Op::Permute, {&conv.input()}, attrs::Permute{{0, 2, 3, 1}});
  for (const int side : {0, 1}) {
    const int64_t axis = 1 + side;
    if (const int64_t padding = window.padding[side]) {
      x = create(Op::Pad, {x, size(padding), size(padding)},
                 attrs::Pad{axis, ops::PadMode::Constant});
    }
  }
  for (const int side : {0, 1}) {
    x = create(Op::Unfold, {x}, attrs::Unfold{1 + side, window.reach(side), window.stride[side]});
    if (const int64_t step = window.dilation[side]; step > 1)
      x = create(Op::Slice, {x, size(0), size(INT64_MAX)}, attrs::Slice{4 + side, step});
  }
  x = create(Op::Flatten, {create(Op::Permute, {x}, attrs::Permute{{0, 1, 2, 4, 5, 3}})},
             attrs::Flatten{3, 5});

  NodeSpec linear = conv.spec();
  linear.op = Op::Linear;
  linear.operands[0] = x;
  linear.operands[1] = rewriter.create(
      NodeSpec::constant(math::permuted(weight, {0, 2, 3, 1})
                             .dense()
                             .reshaped({weight.shape()[0], weight.size() / weight.shape()[0]})));
  linear.attributes.erase<attrs::Conv>();
  // Training and tuning have used the convolution's scales, which keep more pairs safe.
  const std::vector<float> scales = weight_quantization(conv).scales;
  linear.attributes.set(&attrs::FittedScales::scales, Tensor::of({std::ssize(scales)}, scales));

  rewriter.replace(
      *create(Op::Permute, {rewriter.create(std::move(linear))}, attrs::Permute{{0, 3, 1, 2}}));
}

}  // namespace

void unfold_convolutions(ir::Graph& graph) { rewrite::apply_once(graph, {unfold}); }

}  // namespace qatc::passes
