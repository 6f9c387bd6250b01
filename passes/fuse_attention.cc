#include "passes/fuse_attention.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/rewrite/rewriter.h"
#include "passes/precision_assignment.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using rewrite::Rewriter;

/// Adding a score to a number this low gives that number again in float32. So a `masked_fill` with
/// it can become an additive bias.
constexpr float kHighestFill = -1e9F;

bool is_binary(const Node& node, ops::Binary function) {
  return node.is(Op::Binary) && node.get(&attrs::Binary::function) == function;
}

std::optional<float> number_in(const Node& node) {
  const bool is_number = node.has(&attrs::Constant::value) && !node.has(&attrs::Constant::name) &&
                         node.type() == Type{DType::F32};
  return is_number ? std::optional(node.value().values<float>()[0]) : std::nullopt;
}

/// What a pointwise op multiplies by, if that is all it does.
std::optional<double> factor_of(const Node& node) {
  if (!node.is(Op::Pointwise)) return std::nullopt;
  const auto [function, a, b, table] = node.as<attrs::Pointwise>();
  if (function == ops::Unary::Line && b == 0) return a;
  return function == ops::Unary::Divide ? std::optional(1 / a) : std::nullopt;
}

/// The importer spells `is_causal` as where(arange(keys) <= arange(queries)[:, None], 0, -inf).
bool is_causal_mask(const Node& bias, const Node& product) {
  if (!bias.is(Op::Where) || number_in(*bias.operand(1)) != 0 ||
      number_in(*bias.operand(2)) != -INFINITY)
    return false;
  const Node& seen = bias.input();
  const auto counts = [](const Node& node) {
    return node.is(Op::Arange) && node.input().constant_size() == 0 &&
           node.operand(2)->constant_size() == 1;
  };
  // Unless it has a row for each query, it may be one row that is broadcast.
  const auto is_query_count = [&](const Node& size) {
    const Type& query = product.input().type();
    const int64_t axis = query.rank() - 2;
    return size.is(Op::SizeOf)
               ? &size.input() == &product.input() && size.get(&attrs::Axis::axis) == axis
               : size.constant_size() == query.shape[axis];
  };
  if (!seen.is(Op::Compare) || seen.get(&attrs::Compare::function) != ops::Comparison::Le)
    return false;
  const Node& column = *seen.operand(1);
  return counts(seen.input()) && column.is(Op::Reshape) && column.type().rank() == 2 &&
         column.type().shape[1] == 1 && counts(column.input()) &&
         is_query_count(*column.input().operand(1));
}

/// The way from a product of queries and keys to the scores.
struct Scores {
  /// An op on the way, and which of its operands the way comes through.
  struct Link {
    Node* node;
    size_t through;

    Node* other() const { return node->operand(1 - through); }
  };

  Node* product;
  std::vector<Link> factors, terms;  ///< All factors come first.

  static std::optional<Scores> behind(Node& node) {
    if (!node.has_one_reader() || node.activation() != Activation::None || !node.type().is_float())
      return std::nullopt;
    if (node.is(Op::MatMul)) return Scores{&node};
    for (const size_t through : llvm::seq(node.operands().size())) {
      const Link step{&node, through};
      const bool scales = is_factor(step);
      auto scores = scales || is_term(step) ? behind(*node.operand(through)) : std::nullopt;
      if (!scores || scores->product->type().rank() != node.type().rank() ||
          (scales && !scores->terms.empty()))
        continue;
      (scales ? scores->factors : scores->terms).push_back(step);
      return scores;
    }
    return std::nullopt;
  }

 private:
  static bool is_factor(const Link& step) {
    const Node& node = *step.node;
    const bool multiplies = is_binary(node, ops::Binary::Mul) ||
                            (is_binary(node, ops::Binary::Div) && step.through == 0);
    return factor_of(node) || (multiplies && step.other()->type().rank() == 0);
  }

  static bool is_term(const Link& step) {
    const Node& node = *step.node;
    if (node.is(Op::Where))
      return step.through > 0 &&
             number_in(*node.operand(3 - step.through)).value_or(0) <= kHighestFill;
    return is_binary(node, ops::Binary::Add) ||
           (node.is(Op::Add) && node.get(&attrs::Add::alpha) == 1);
  }
};

class Fuser {
 public:
  Fuser(ir::Graph& graph, Rewriter& rewriter, const Scores& scores)
      : graph_(graph), rewriter_(rewriter), scores_(scores) {}

  /// `tail` is the softmax, any dropout, and the product with the values.
  void fuse(llvm::ArrayRef<Node*> tail, double dropout) {
    Node& product = *scores_.product;
    const auto& terms = scores_.terms;
    const bool causal = terms.size() == 1 && !terms[0].node->is(Op::Where) &&
                        is_causal_mask(*terms[0].other(), product);
    const double early = take_factor(product, 0) * take_factor(product, 1);
    NodeSpec spec{.op = Op::Attention,
                  .operands = {&product.input(), transposed(*product.operand(1)),
                               tail.back()->operand(1), scale(early), causal ? nullptr : bias()},
                  .attributes = attrs::Attention{causal, dropout},
                  .source = product.source(),
                  .origins = product.spec().origins};
    for (const auto& step : llvm::concat<const Scores::Link>(scores_.factors, terms))
      spec.absorb(*step.node);
    for (const Node* node : tail) spec.absorb(*node);
    rewriter_.replace(std::move(spec));
  }

 private:
  Node* create(NodeSpec spec) {
    spec.source = scores_.product->source();
    return rewriter_.create(std::move(spec));
  }
  Node* number(double value) {
    return rewriter_.create(NodeSpec::constant(Tensor::of<double>({}, {value}).cast(DType::F32)));
  }
  Node* binary(ops::Binary function, Node* a, Node* b) {
    return create({Op::Binary, {a, b}, attrs::Binary{function}});
  }

  /// Takes a factor off an operand of the product, and returns it.
  double take_factor(Node& product, size_t operand) {
    Node* at = product.operand(operand);
    while (at->has_one_reader() &&
           (at->is(Op::Permute) || at->is(Op::Reshape) || at->is(Op::Flatten)))
      at = &at->input();
    const std::optional<double> factor = at->has_one_reader() ? factor_of(*at) : std::nullopt;
    if (!factor) return 1;
    graph_.replace_uses(*at, at->input());
    graph_.erase(*at);
    return *factor;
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

  Node* scale(double known) {
    for (const auto& step : scores_.factors) known *= factor_of(*step.node).value_or(1);
    Node* scale = number(known);
    for (const auto& step : scores_.factors) {
      if (step.node->is(Op::Binary))
        scale = binary(step.node->get(&attrs::Binary::function), scale, step.other());
    }
    return scale;
  }

  Node* bias() {
    Node* sum = nullptr;
    for (const auto& [node, through] : scores_.terms) {
      if (node->is(Op::Where)) {
        NodeSpec masked{Op::Where, {node->operands().begin(), node->operands().end()}};
        masked.operands[through] = sum ? sum : number(0);
        sum = create(std::move(masked));
      } else {
        Node* term = node->operand(1 - through);
        sum = sum ? binary(ops::Binary::Add, sum, term) : term;
      }
    }
    return sum;
  }

  ir::Graph& graph_;
  Rewriter& rewriter_;
  const Scores& scores_;
};

/// The operand of the product that has the extent which `size` takes from the scores, or null.
Node* same_extent(const Node& size, const Node& product) {
  const int64_t rank = product.type().rank();
  const int64_t axis = size.get(&attrs::Axis::axis);
  Node* operand = axis < rank - 2 ? nullptr : product.operand(axis - (rank - 2));
  return operand && operand->type().rank() == rank ? operand : nullptr;
}

/// Makes whatever measures the scores measure the query or the key, if all of it can.
bool release(ir::Graph& graph, const Scores& scores, llvm::ArrayRef<Node*> weights) {
  std::vector<Node*> squares(weights.begin(), weights.end());
  squares.push_back(scores.product);
  for (const auto& step : llvm::concat<const Scores::Link>(scores.factors, scores.terms))
    squares.push_back(step.node);
  std::vector<Node*> sizes;
  for (const Node* node : squares) {
    if (!node->has_one_reader()) return false;
    llvm::copy_if(node->users(), std::back_inserter(sizes),
                  [](const Node* user) { return user->is(Op::SizeOf); });
  }
  if (!llvm::all_of(sizes, [&](const Node* size) { return same_extent(*size, *scores.product); }))
    return false;
  for (Node* size : sizes) graph.set_operand(*size, 0, *same_extent(*size, *scores.product));
  return true;
}

}  // namespace

void fuse_attention(ir::Graph& graph, const QConfigMapping& mapping, Purpose purpose) {
  const auto fuse = [&](Node& mix, Rewriter& rewriter) {
    if (!mix.is(Op::MatMul) || mix.is_quantized() || mix.activation() != Activation::None) return;
    llvm::SmallVector<Node*, 3> tail = {&mix.input(), &mix};
    const bool drops = tail[0]->is(Op::Dropout) && !tail[0]->get(&attrs::Dropout::whole_channels);
    if (drops) tail.insert(tail.begin(), &tail[0]->input());
    const Node& softmax = *tail[0];
    if (!softmax.is(Op::Softmax) || softmax.get(&attrs::Softmax::log) ||
        softmax.get(&attrs::Softmax::axis) != softmax.type().rank() - 1)
      return;
    const std::optional<Scores> scores = Scores::behind(softmax.input());
    if (!scores) return rewriter.refuse("its scores are more than a product, scaled and masked");
    if (!allows_tokens(config_for(mix, mapping), purpose) ||
        !allows_tokens(config_for(*scores->product, mapping), purpose))
      return;
    if (!release(graph, *scores, llvm::ArrayRef(tail).drop_back()))
      return rewriter.refuse("its scores or weights have another user");
    Fuser(graph, rewriter, *scores).fuse(tail, drops ? tail[1]->get(&attrs::Dropout::p) : 0);
  };
  rewrite::apply_once(graph, {fuse});
}

}  // namespace qatc::passes
