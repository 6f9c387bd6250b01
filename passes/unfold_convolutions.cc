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

  // With the channels last, a window is one run of memory.
  Node* x = create(Op::Flatten, {&conv.input()}, attrs::Flatten{2, 3});
  x = create(Op::Permute, {x}, attrs::Permute{{0, 2, 1}});
  if (const int64_t padding = window.padding[1])
    x = create(Op::Pad, {x, size(padding), size(padding)}, attrs::Pad{1, ops::PadMode::Constant});
  x = create(Op::Unfold, {x}, attrs::Unfold{1, window.reach(1), window.stride[1]});
  if (window.dilation[1] > 1)
    x = create(Op::Slice, {x, size(0), size(INT64_MAX)}, attrs::Slice{3, window.dilation[1]});
  x = create(Op::Flatten, {create(Op::Permute, {x}, attrs::Permute{{0, 1, 3, 2}})},
             attrs::Flatten{2, 3});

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

  Node* y = create(Op::Permute, {rewriter.create(std::move(linear))}, attrs::Permute{{0, 2, 1}});
  const Shape& shape = conv.type().shape;
  Node* batch =
      shape[0] == kDynamic ? create(Op::SizeOf, {&conv.input()}, attrs::Axis{0}) : size(shape[0]);
  Node* length = size(shape[3] == kDynamic ? -1 : shape[3]);
  rewriter.replace(*create(Op::Reshape, {y, batch, size(shape[1]), size(1), length}));
}

}  // namespace

void unfold_convolutions(ir::Graph& graph) { rewrite::apply_once(graph, {unfold}); }

}  // namespace qatc::passes
