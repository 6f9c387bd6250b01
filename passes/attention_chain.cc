#include "passes/attention_chain.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/ir/specialize.h"
#include "passes/fixed_number.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using Link = AttentionChain::Link;

/// Adding a score to a number this low gives that number again in float32. So a `masked_fill` with
/// it can become an additive bias.
constexpr float kHighestFill = -1e9F;

llvm::ArrayRef<int64_t> heads_of(const Shape& shape) { return llvm::ArrayRef(shape).drop_back(2); }
llvm::ArrayRef<int64_t> matrix_of(const Shape& shape) { return llvm::ArrayRef(shape).take_back(2); }

bool reshapes(const Node* node) { return node->is(Op::Reshape) || node->is(Op::Flatten); }

/// What `node` does to scores that come through one of its operands.
std::optional<Link::Kind> kind_of(const Node& node, size_t through) {
  using enum Link::Kind;
  if (node.activation() != Activation::None) return std::nullopt;
  if (node.is(Op::Where) && through > 0 && is_very_low(*node.operand(3 - through))) return Fill;
  if (node.is(Op::Add) && node.get(&attrs::Add::alpha) == 1) return Bias;
  // Its shift is the same for all keys, which a softmax does not notice.
  if (node.is(Op::Affine) && through == 0 && node.type().rank() >= 4) return Gain;
  if (factor_of(node)) return Scalar;
  if (node.is(Op::Pointwise)) {
    const auto [function, low, high, table] = node.as<attrs::Pointwise>();
    if (function == ops::Unary::Clamp && low <= kHighestFill && high == INFINITY) return Floor;
  }
  if (!node.is(Op::Binary)) return std::nullopt;
  const Node& other = *node.operand(1 - through);
  const ops::Binary function = node.get(&attrs::Binary::function);
  if (function == ops::Binary::Add) return Bias;
  if (function == ops::Binary::Max && is_very_low(other)) return Floor;
  if (function != ops::Binary::Mul && (function != ops::Binary::Div || through != 0))
    return std::nullopt;
  if (other.type().rank() == 0) return Scalar;
  const auto is_one = [](int64_t extent) { return extent == 1; };
  return llvm::all_of(matrix_of(other.type().shape), is_one) ? std::optional(Gain) : std::nullopt;
}

/// Whether `result` is not known to be a broadcast of `scores`.
bool keeps_shape(const Shape& scores, const Shape& result) {
  return std::ranges::equal(scores, result,
                            [](int64_t from, int64_t to) { return from != 1 || to <= 1; });
}

std::optional<AttentionChain> chain_to(Node& scores);

/// The start of a chain, up to a factor or a term that the scores come to through this operand.
std::optional<AttentionChain> chain_through(Node& node, size_t through) {
  const std::optional<Link::Kind> kind = kind_of(node, through);
  if (!kind || !keeps_shape(node.operand(through)->type().shape, node.type().shape))
    return std::nullopt;
  std::optional<AttentionChain> chain = chain_to(*node.operand(through));
  if (!chain) return std::nullopt;
  Link link{*kind, &node, through};
  for (Node* reshape : llvm::make_filter_range(chain->nodes, reshapes)) link.reshape = reshape;
  // A gain goes to the query, which has the product's order of heads.
  if ((link.is_factor() && !chain->terms.empty()) || (kind == Link::Kind::Gain && link.reshape))
    return std::nullopt;
  (link.is_factor() ? chain->factors : chain->terms).push_back(link);
  return chain;
}

/// The start of a chain, up to these scores.
std::optional<AttentionChain> chain_to(Node& scores) {
  if (!scores.has_one_reader() || scores.activation() != Activation::None ||
      !scores.type().is_float())
    return std::nullopt;
  if (scores.is(Op::MatMul)) return AttentionChain{{&scores}};
  std::optional<AttentionChain> chain = reshapes(&scores) ? chain_to(scores.input()) : std::nullopt;
  // A position bias may be a product too. It is then the one that is reshaped to fit.
  for (const size_t through : llvm::seq(scores.operands().size())) {
    auto other = chain_through(scores, through);
    if (other && (!chain || (chain->has_reshapes() && !other->has_reshapes())))
      chain = std::move(other);
  }
  if (chain) chain->nodes.push_back(&scores);
  return chain;
}

using Shapes = llvm::DenseMap<const Node*, Shape>;

Shapes shapes_at_examples(const ir::Graph& graph) {
  std::vector<Shape> examples;
  for (const Node* node : graph.inputs()) {
    const auto input = node->as<attrs::Input>();
    examples.push_back(input.example ? input.example_as_given() : node->type().shape);
  }
  Shapes shapes;
  for (const Node& node : ir::specialized(graph.derive(), examples)) {
    for (const Node* origin : node.spec().origins) shapes[origin] = node.type().shape;
  }
  return shapes;
}

bool only_regroups(const AttentionChain& chain, const Shapes& examples) {
  const Shape scores = examples.lookup(&chain.product());
  const auto has_the_scores = [&](const Node* square) {
    const Shape shape = examples.lookup(square);
    return shape.size() >= 2 && !llvm::is_contained(shape, kDynamic) &&
           matrix_of(shape) == matrix_of(scores) && element_count(shape) == element_count(scores);
  };
  if (!llvm::all_of(chain.squares(), has_the_scores)) return false;
  if (chain.grouping() && !chain.grouping()->is(Op::Reshape)) return false;

  // An operand is regrouped by a reshape of its own, so it may not be broadcast over the heads.
  const auto has_each_head = [&](const Node* operand, const Node& user) {
    // With one sample in the example, only the types tell a broadcast batch from a whole one.
    const auto are_alike = [](int64_t a, int64_t b) { return (a == 1) == (b == 1); };
    return operand->type().rank() == user.type().rank() && examples.contains(operand) &&
           std::ranges::equal(heads_of(operand->type().shape), heads_of(user.type().shape),
                              are_alike) &&
           heads_of(examples.at(operand)) == heads_of(examples.at(&user));
  };
  const auto can_follow = [&](const Link& term) {
    return chain.fits_grouping(term) || has_each_head(term.other(), *term.node);
  };
  const Node& product = chain.product();
  return has_each_head(product.operand(0), product) && has_each_head(product.operand(1), product) &&
         has_each_head(chain.mix().operand(1), chain.mix().input()) &&
         llvm::all_of(chain.terms, can_follow);
}

}  // namespace

std::optional<AttentionChain> AttentionChain::ending_in(Node& mix, std::string& refusal) {
  if (!mix.is(Op::MatMul) || mix.is_quantized() || mix.activation() != Activation::None)
    return std::nullopt;
  std::vector<Node*> tail = {&mix, &mix.input()};
  const auto pass_reshapes = [&] {
    while (reshapes(tail.back())) tail.push_back(&tail.back()->input());
  };
  pass_reshapes();
  double dropout = 0;
  if (Node* at = tail.back(); at->is(Op::Dropout) && !at->get(&attrs::Dropout::whole_channels)) {
    dropout = at->get(&attrs::Dropout::p);
    tail.push_back(&at->input());
    pass_reshapes();
  }
  const Node& softmax = *tail.back();
  if (!softmax.is(Op::Softmax) || softmax.get(&attrs::Softmax::log) ||
      softmax.get(&attrs::Softmax::axis) != softmax.type().rank() - 1)
    return std::nullopt;
  std::optional<AttentionChain> chain = chain_to(softmax.input());
  if (!chain) {
    refusal = "its scores are more than a product, scaled and masked";
    return std::nullopt;
  }
  llvm::append_range(chain->nodes, llvm::reverse(tail));
  chain->dropout = dropout;
  return chain;
}

bool AttentionChain::has_reshapes() const { return llvm::any_of(nodes, reshapes); }

Node* AttentionChain::grouping() const {
  for (const Link& term : llvm::reverse(terms)) {
    if (term.kind != Link::Kind::Floor) return term.reshape;
  }
  return nullptr;
}

bool AttentionChain::fits_grouping(const Link& term) const {
  if (term.kind == Link::Kind::Floor || term.reshape == grouping()) return true;
  const Shape& shape = term.other()->type().shape;
  const Shape& own = term.node->type().shape;
  const Shape& grouped = grouping()->type().shape;
  if (shape.size() > grouped.size()) return false;
  // The axes along which it varies must be the same in both, counted from the last.
  const auto varying = shape.end() - llvm::find_if(shape, [](int64_t size) { return size != 1; });
  for (int64_t back = 3; back <= varying; ++back) {
    const int64_t extent = *(own.end() - back);
    if (extent == kDynamic || extent != *(grouped.end() - back)) return false;
  }
  return true;
}

llvm::DenseSet<const Node*> find_regrouped_attentions(
    ir::Graph& graph, llvm::function_ref<bool(const AttentionChain&)> wanted) {
  llvm::DenseSet<const Node*> found;
  Shapes examples;
  for (Node& mix : graph) {
    std::string refusal;
    const std::optional<AttentionChain> chain = AttentionChain::ending_in(mix, refusal);
    if (!chain || !chain->has_reshapes() || !wanted(*chain)) continue;
    if (examples.empty()) examples = shapes_at_examples(graph);
    if (only_regroups(*chain, examples)) found.insert(&mix);
  }
  return found;
}

bool is_very_low(const Node& node) { return fixed_number(node).value_or(0) <= kHighestFill; }

std::optional<Link> as_scalar_factor(Node& node) {
  for (const size_t through : llvm::seq(node.operands().size())) {
    if (kind_of(node, through) == Link::Kind::Scalar)
      return Link{Link::Kind::Scalar, &node, through};
  }
  return std::nullopt;
}

std::optional<double> factor_of(const Node& node) {
  if (!node.is(Op::Pointwise)) return std::nullopt;
  const auto [function, a, b, table] = node.as<attrs::Pointwise>();
  if (function == ops::Unary::Line && b == 0) return a;
  return function == ops::Unary::Divide ? std::optional(1 / a) : std::nullopt;
}

}  // namespace qatc::passes
