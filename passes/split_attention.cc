#include "passes/split_attention.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using enum attrs::Attention::Operand;

void split(Node& attention, rewrite::Rewriter& rewriter) {
  if (!rewrite::op(Op::Attention).matches(attention)) return;
  const auto create = [&](NodeSpec spec) {
    spec.source = attention.source();
    if (attention.has(&attrs::KeptFloat::reason))
      spec.attributes.set(attention.as<attrs::KeptFloat>());
    return rewriter.create(std::move(spec));
  };
  Node* key = attention.operand(kKey);
  Ints order;
  llvm::append_range(order, llvm::seq(key->type().rank()));
  std::iter_swap(order.end() - 2, order.end() - 1);
  Node* scores = create(
      {Op::MatMul, {&attention.input(), create({Op::Permute, {key}, attrs::Permute{order}})}});
  scores =
      create({Op::Binary, {scores, attention.operand(kScale)}, attrs::Binary{ops::Binary::Mul}});
  if (Node* bias = attention.operand(kBias))
    scores = create({Op::Binary, {scores, bias}, attrs::Binary{ops::Binary::Add}});
  const int64_t last = scores->type().rank() - 1;
  if (attention.get(&attrs::Attention::causal)) {
    const auto size = [&](int64_t value) { return rewriter.create(NodeSpec::size(value)); };
    const auto positions = [&](int64_t axis) {
      return create(
          {Op::Arange, {size(0), create({Op::SizeOf, {scores}, attrs::Axis{axis}}), size(1)}});
    };
    Node* queries = create({Op::Reshape, {positions(last - 1), size(-1), size(1)}});
    Node* seen =
        create({Op::Compare, {positions(last), queries}, attrs::Compare{ops::Comparison::Le}});
    Node* never = rewriter.create(NodeSpec::constant(Tensor::of<float>({}, {-INFINITY})));
    scores = create({Op::Where, {seen, scores, never}});
  }
  Node* weights = create({Op::Softmax, {scores}, attrs::Softmax{.axis = last, .safe = true}});
  rewriter.replace(*create({Op::MatMul, {weights, attention.operand(kValue)}}));
}

}  // namespace

void split_attention(ir::Graph& graph) { rewrite::apply_once(graph, {split}); }

}  // namespace qatc::passes
