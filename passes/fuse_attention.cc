#include "passes/fuse_attention.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/rewrite/rewriter.h"
#include "passes/attention_chain.h"
#include "passes/precision_assignment.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using rewrite::Rewriter;
using Link = AttentionChain::Link;

class Fuser {
 public:
  Fuser(ir::Graph& graph, Rewriter& rewriter, const AttentionChain& chain)
      : graph_(graph), rewriter_(rewriter), chain_(chain) {}

  void fuse() {
    Node& product = chain_.product();
    for (const size_t operand : {0, 1}) take_factor(operand);
    Node* query = &product.input();
    for (const Link& factor : chain_.factors) {
      if (factor.kind == Link::Kind::Scalar) note_factor(factor);
      if (factor.kind == Link::Kind::Gain) query = times_gain(*query, factor);
    }
    Node& key = *transposed(*product.operand(1));
    Node& value = *chain_.mix().operand(1);
    if (chain_.has_reshapes()) choose_heads(*query, key);
    NodeSpec spec{
        .op = Op::Attention,
        .operands = {regrouped(*query), regrouped(key), regrouped(value), scale(), bias()},
        .attributes = attrs::Attention{.dropout = chain_.dropout},
        .source = product.source(),
        .origins = product.spec().origins};
    for (const Node* node : llvm::drop_begin(chain_.nodes)) spec.absorb(*node);
    Node& attention = *rewriter_.create(std::move(spec));
    rewriter_.replace(chain_.has_reshapes() ? *shaped_as_mix(attention) : attention);
  }

 private:
  Node* create(NodeSpec spec) {
    spec.source = chain_.product().source();
    return rewriter_.create(std::move(spec));
  }
  Node* number(double value) {
    return rewriter_.create(NodeSpec::constant(Tensor::of<double>({}, {value}).cast(DType::F32)));
  }
  Node* binary(ops::Binary function, Node* a, Node* b) {
    return create({Op::Binary, {a, b}, attrs::Binary{function}});
  }
  Node* size(int64_t value) { return rewriter_.create(NodeSpec::size(value)); }
  Node* size_of(Node& node, int64_t axis) {
    return create({Op::SizeOf, {&node}, attrs::Axis{axis}});
  }
  /// A constant where the type has one. A negative axis counts from the end.
  Node* extent(Node& node, int64_t axis) {
    if (axis < 0) axis += node.type().rank();
    const int64_t known = node.type().shape[axis];
    return known == kDynamic ? size_of(node, axis) : size(known);
  }

  void note_factor(const Link& factor) {
    if (const std::optional<double> known = factor_of(*factor.node)) {
      known_factor_ *= *known;
    } else {
      other_factors_.emplace_back(factor.node->get(&attrs::Binary::function), factor.other());
    }
  }

  /// Moves a factor from an operand of the product to the scale.
  void take_factor(size_t operand) {
    Node* at = chain_.product().operand(operand);
    while (at->has_one_reader() && at->def().access == ir::Access::Rearranging) at = &at->input();
    const auto factor = at->has_one_reader() ? as_scalar_factor(*at) : std::nullopt;
    if (!factor) return;
    note_factor(*factor);
    graph_.replace_uses(*at, *at->operand(factor->through));
    graph_.erase(*at);
  }

  Node* transposed(Node& key) {
    const bool is_permuted = key.is(Op::Permute);
    Ints order = is_permuted ? key.get(&attrs::Permute::order) : Ints();
    if (!is_permuted) llvm::append_range(order, llvm::seq(key.type().rank()));
    std::iter_swap(order.end() - 2, order.end() - 1);
    Node* source = is_permuted ? &key.input() : &key;
    return std::ranges::is_sorted(order) ? source
                                         : create({Op::Permute, {source}, attrs::Permute{order}});
  }

  Node* scale() {
    Node* scale = number(known_factor_);
    for (const auto& [function, factor] : other_factors_) scale = binary(function, scale, factor);
    return scale;
  }

  Node* times_gain(Node& query, const Link& gain) {
    Node& node = *gain.node;
    if (node.is(Op::Binary))
      return binary(node.get(&attrs::Binary::function), &query, gain.other());
    NodeSpec by_head{Op::Reshape, {gain.other(), extent(*gain.other(), 0)}};
    by_head.operands.append(node.type().rank() - 2, size(1));
    return binary(ops::Binary::Mul, &query, create(std::move(by_head)));
  }

  Node* bias() {
    Node* sum = nullptr;
    for (const Link& term : chain_.terms) {
      Node* other = chain_.fits_grouping(term) ? term.other() : regrouped(*term.other());
      if (term.kind == Link::Kind::Bias) {
        sum = sum ? binary(ops::Binary::Add, sum, other) : other;
      } else if (term.kind == Link::Kind::Fill) {
        NodeSpec fill{Op::Where, {other, term.node->operand(1), term.node->operand(2)}};
        fill.operands[term.through] = sum ? sum : number(0);
        sum = create(std::move(fill));
      } else if (sum) {
        NodeSpec floor{term.node->op(), term.node->spec().operands, term.node->attributes()};
        floor.operands[term.through] = sum;
        sum = create(std::move(floor));
      }
    }
    return sum;
  }

  /// Attention takes the order of heads in which the last term is added, so that a mask which is
  /// broadcast stays small.
  void choose_heads(Node& query, Node& key) {
    if (const Node* grouping = chain_.grouping()) {
      llvm::append_range(heads_, grouping->operands().drop_front().drop_back(2));
    } else {
      for (const int64_t axis : llvm::seq(query.type().rank() - 2))
        heads_.push_back(extent(query, axis));
    }
    // Only the examples have shown that the reshapes leave each matrix of scores whole.
    for (const Node* node : chain_.squares()) {
      if (!node->is(Op::Reshape)) continue;
      require_length(*node->operands().drop_back().back(), query);
      require_length(*node->operands().back(), key);
    }
  }

  void require_length(Node& length, Node& tokens) {
    const std::optional<int64_t> known = length.constant_size();
    if (known == -1 || known == *(tokens.type().shape.end() - 2)) return;
    Node* is_equal = create({Op::SizeArithmetic,
                             {&length, extent(tokens, -2)},
                             attrs::SizeArithmetic{SizeFunction::Eq}});
    create({Op::SizeCheck, {is_equal}, attrs::Size{1}});
  }

  Node* regrouped(Node& matrices) {
    if (!chain_.has_reshapes()) return &matrices;
    NodeSpec spec{Op::Reshape, {&matrices}};
    llvm::append_range(spec.operands, heads_);
    spec.operands.append({extent(matrices, -2), extent(matrices, -1)});
    return create(std::move(spec));
  }

  /// With the very type of the last product, which its users have.
  Node* shaped_as_mix(Node& attention) {
    const Shape& shape = chain_.mix().type().shape;
    Node& value = *chain_.mix().operand(1);
    NodeSpec spec{Op::Reshape, {&attention}};
    for (const int64_t axis : llvm::seq(std::ssize(shape))) {
      const bool counts_queries = axis == std::ssize(shape) - 2;
      spec.operands.push_back(shape[axis] != kDynamic ? size(shape[axis])
                              : counts_queries ? size_of(attention, attention.type().rank() - 2)
                                               : size_of(value, axis));
    }
    return create(std::move(spec));
  }

  ir::Graph& graph_;
  Rewriter& rewriter_;
  const AttentionChain& chain_;
  double known_factor_ = 1;
  std::vector<std::pair<ops::Binary, Node*>> other_factors_;
  std::vector<Node*> heads_;  ///< The sizes of the leading axes, if the chain has reshapes.
};

/// Whether the query and the key tell the extent that `size` takes from the scores or the weights.
bool follows_from_operands(const Node& size, const AttentionChain& chain) {
  const Node& product = chain.product();
  const bool counts_heads = size.get(&attrs::Axis::axis) < size.input().type().rank() - 2;
  const auto has_all_axes = [&](const Node* operand) {
    return operand->type().rank() == product.type().rank();
  };
  return llvm::all_of(product.operands(), has_all_axes) && !(counts_heads && chain.has_reshapes());
}

void measure_operands(ir::Graph& graph, Node& size, const Node& product) {
  const int64_t rank = product.type().rank();
  const int64_t axis = rank - size.input().type().rank() + size.get(&attrs::Axis::axis);
  graph.set_operand(size, 0, *product.operand(axis == rank - 1 ? 1 : 0));
  graph.set_attribute(size, &attrs::Axis::axis, axis);
  if (axis >= rank - 2) return;
  // Either operand may be broadcast along this axis.
  const auto size_of = [&](Node* operand) {
    return graph.insert_before(size, {Op::SizeOf, {operand}, attrs::Axis{axis}});
  };
  graph.replace_uses(
      size, *graph.insert_before(size, {Op::SizeArithmetic,
                                        {size_of(product.operand(0)), size_of(product.operand(1))},
                                        attrs::SizeArithmetic{SizeFunction::Max}}));
}

/// Makes whatever measures the scores measure the query or the key, if all of it can.
bool release(ir::Graph& graph, const AttentionChain& chain) {
  std::vector<Node*> sizes;
  for (const Node* node : chain.squares()) {
    if (!node->has_one_reader()) return false;
    llvm::copy_if(node->users(), std::back_inserter(sizes),
                  [](const Node* user) { return user->is(Op::SizeOf); });
  }
  if (!llvm::all_of(sizes, [&](const Node* size) { return follows_from_operands(*size, chain); }))
    return false;
  for (Node* size : sizes) measure_operands(graph, *size, chain.product());
  return true;
}

}  // namespace

void fuse_attention(ir::Graph& graph, const QConfigMapping& mapping, Purpose purpose) {
  const auto is_allowed = [&](const AttentionChain& chain) {
    return allows_tokens(config_for(chain.mix(), mapping), purpose) &&
           allows_tokens(config_for(chain.product(), mapping), purpose);
  };
  const llvm::DenseSet<const Node*> regrouped = find_regrouped_attentions(graph, is_allowed);
  const auto fuse = [&](Node& mix, Rewriter& rewriter) {
    std::string refusal;
    const std::optional<AttentionChain> chain = AttentionChain::ending_in(mix, refusal);
    if (!refusal.empty()) return rewriter.refuse(refusal);
    if (!chain || !is_allowed(*chain)) return;
    if (chain->has_reshapes() && !regrouped.contains(&mix))
      return rewriter.refuse("its scores are reshaped by more than a regrouping of the heads");
    if (!release(graph, *chain)) return rewriter.refuse("its scores or weights have another user");
    Fuser(graph, rewriter, *chain).fuse();
  };
  rewrite::apply_once(graph, {fuse});
  graph.erase_dead_nodes();
}

}  // namespace qatc::passes
