#include "passes/shrink_masks.h"

#include "compiler/ir/verifier.h"
#include "compiler/rewrite/rewriter.h"
#include "passes/attention_chain.h"
#include "passes/fixed_number.h"
#include "passes/position_tests.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using Keys = ScoreRegion::Keys;
using enum attrs::Attention::Operand;

/// Whether this operand of a `binary` is its result, whatever the other one holds.
bool decides(ops::Binary function, const Node& operand, const Node& other) {
  const std::optional<double> number = fixed_number(operand);
  if (function == ops::Binary::Add) return number == -INFINITY;
  // The importer spells `&` and `|` as the lesser and the greater of two flags.
  const bool is_flag = other.is(Op::Cast) && other.input().type().dtype == DType::Bool;
  return is_flag && ((function == ops::Binary::Min && number == 0) ||
                     (function == ops::Binary::Max && number == 1));
}

/// The operand that an elementwise op is known to give, or null.
Node* chosen_operand(const NodeSpec& spec) {
  const auto& in = spec.operands;
  if (spec.op == Op::Where) {
    if (const std::optional<double> holds = fixed_number(*in[0])) return in[holds != 0 ? 1 : 2];
    const std::optional<double> number = fixed_number(*in[1]);
    return number && number == fixed_number(*in[2]) ? in[1] : nullptr;
  }
  if (spec.op != Op::Binary || spec.activation != Activation::None) return nullptr;
  const ops::Binary function = spec.attributes.get(&attrs::Binary::function);
  if (decides(function, *in[0], *in[1])) return in[0];
  return decides(function, *in[1], *in[0]) ? in[1] : nullptr;
}

class Shrinker {
 public:
  explicit Shrinker(ir::Graph& graph) : graph_(graph), shapes_(graph) {}

  void shrink_bias(Node& attention) {
    const auto bias_for = [&, &whole = *attention.operand(kBias)](Keys keys) -> Node& {
      const auto length = [&](size_t of) { return shapes_.of(*attention.operand(of)).end()[-2]; };
      return shrunk(whole, {length(kQuery), length(kKey), keys});
    };
    Node& seen = bias_for(Keys::UpToQuery);
    const Node& unseen = bias_for(Keys::AfterQuery);
    // A query whose keys all have one finite fill weighs them alike, the later ones too.
    const bool is_causal =
        fixed_number(unseen) == -INFINITY || (is_very_low(unseen) && fixed_number(seen) == 0);
    if (is_causal) graph_.set_attribute(attention, &attrs::Attention::causal, true);
    graph_.set_operand(attention, kBias, is_causal ? seen : bias_for(Keys::All));
    keep_known_extents(attention);
  }

 private:
  /// An extent of the result may have been known from the whole bias alone, as T5's number of heads
  /// is. The types of later nodes rest on it, so the bias gets it back from zeros.
  void keep_known_extents(Node& attention) {
    const Shape& known = attention.type().shape;
    const Shape inferred = ir::infer_type(attention.spec()).shape;
    if (attention.type().admits(inferred)) return;
    Shape lost(known.size(), 1);
    for (size_t axis = 0; axis < known.size(); ++axis) {
      if (known[axis] != kDynamic && inferred[axis] == kDynamic) lost[axis] = known[axis];
    }
    Node* zeros = graph_.insert_before(attention, NodeSpec::constant(Tensor(DType::F32, lost)));
    const NodeSpec sum{
        Op::Binary, {attention.operand(kBias), zeros}, attrs::Binary{ops::Binary::Add}};
    graph_.set_operand(attention, kBias, *graph_.insert_before(attention, sum));
  }

  /// A value that broadcasts to `node` in the region. Layers that share a mask share this too.
  Node& shrunk(Node& node, const ScoreRegion& region) {
    Node*& known = shrunk_[{&node, region}];
    if (!known) known = &shrink(node, region);
    return *known;
  }

  Node& shrink(Node& node, const ScoreRegion& region) {
    if (node.is(Op::Expand) || only_prepends_axes(node)) return shrunk(node.input(), region);
    if (const std::optional<bool> outcome = outcome_in(region, node, shapes_)) {
      const Tensor flag = Tensor::of<uint8_t>({}, {*outcome}).cast(DType::Bool);
      return *graph_.insert_before(node, NodeSpec::constant(flag));
    }
    if (node.def().access != ir::Access::Elementwise) return node;
    NodeSpec spec = node.spec();
    spec.origins.clear();
    for (Node*& operand : spec.operands) operand = &shrunk(*operand, region);
    if (Node* chosen = chosen_operand(spec)) return *chosen;
    return llvm::equal(spec.operands, node.operands())
               ? node
               : *graph_.insert_before(node, std::move(spec));
  }

  bool only_prepends_axes(const Node& node) const {
    return node.is(Op::Reshape) &&
           llvm::equal(llvm::ArrayRef(shapes_.of(node)).take_back(node.input().type().rank()),
                       shapes_.of(node.input()));
  }

  ir::Graph& graph_;
  SymbolicShapes shapes_;
  std::map<std::pair<const Node*, ScoreRegion>, Node*> shrunk_;
};

bool has_bias(const Node& node) { return node.is(Op::Attention) && node.operand(kBias); }

void drop_zero_bias(Node& node, rewrite::Rewriter& rewriter) {
  if (!has_bias(node) || fixed_number(*node.operand(kBias)) != 0) return;
  NodeSpec spec = node.spec();
  spec.operands.pop_back();
  rewriter.replace(std::move(spec));
}

}  // namespace

void shrink_masks(ir::Graph& graph) {
  if (llvm::none_of(graph, has_bias)) return;
  Shrinker shrinker(graph);
  for (Node& node : llvm::make_filter_range(graph, has_bias)) shrinker.shrink_bias(node);
  rewrite::apply_once(graph, {drop_zero_bias});
  graph.erase_dead_nodes();
}

}  // namespace qatc::passes
