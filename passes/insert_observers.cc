#include "passes/insert_observers.h"

#include "compiler/support/log.h"
#include "passes/histogram.h"
#include "passes/precision_assignment.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

Observer resolve_observer(const QConfig& config, bool training) {
  using enum Observer;
  if (config.observer == Default && !training) return Histogram;
  if (config.observer == Default) return config.activation_bits < 8 ? Learned : MovingAverage;
  if (training ? config.observer == Histogram || config.observer == Percentile
               : config.observer == Learned) {
    fail("the observer '{}' is not for {}; use {}", name_of(config.observer),
         training ? "training" : "calibration",
         training ? "moving_average, min_max or learned"
                  : "histogram, percentile, min_max or moving_average");
  }
  return config.observer;
}

/// Adds the markers, each just after its value, and numbers their state.
class Markers {
 public:
  explicit Markers(ir::Graph& graph) : graph_(graph) {}

  Node& for_range(Node& value, const QConfig& config, Op op) {
    const Observer observer = resolve_observer(config, op == Op::FakeQuant);
    start(value, op,
          {config.activation_bits, config.power_of_two_scales, std::string(name_of(observer))});
    if (config.symmetric) spec_.attributes.set(&attrs::Symmetry::symmetric, true);
    if (observer == Observer::Histogram || observer == Observer::Percentile)
      add_state("histogram", Tensor(DType::I64, {Histogram::kBins}));
    if (observer == Observer::Percentile)
      spec_.attributes.set(&attrs::Marker::percentile, config.percentile);
    if (observer == Observer::Learned) {
      add_state("start", Tensor(DType::F32, {2}));
      add_state("stretch", Tensor(DType::F32, {2}), /*trainable=*/true);
    }
    return finish();
  }

  /// Its state is the sum of each channel, and then the number of tokens.
  Node& for_mean(Node& value, int64_t channels) {
    start(value, Op::Observe, {.observer = std::string(attrs::kMeanObserver)});
    add_state("totals", Tensor(DType::F32, {channels + 1}));
    return finish();
  }

 private:
  void start(Node& value, Op op, const attrs::Marker& marker) {
    place_ = &*std::next(value.getIterator());
    spec_ = {.op = op, .operands = {&value}, .attributes = marker, .source = value.source()};
    add_state("range", Tensor::of<float>({2}, {INFINITY, -INFINITY}));
  }

  void add_state(std::string_view name, const Tensor& first, bool trainable = false) {
    NodeSpec state = NodeSpec::constant(first);
    state.attributes.set(
        attrs::Constant{sformat("qatc.observer_{}.{}", count_, name), trainable, first});
    spec_.operands.push_back(graph_.insert_before(*place_, std::move(state)));
  }

  Node& finish() {
    ++count_;
    return *graph_.insert_before(*place_, spec_);
  }

  ir::Graph& graph_;
  size_t count_ = 0;
  Node* place_ = nullptr;
  NodeSpec spec_{};
};

/// Whether a table is also the weight of a linear layer on tokens, as in a language model's head.
/// The two then round it alike, so that it is stored once.
bool is_tied(const Node& embedding, const ir::Graph& graph, const PrecisionAssignment& precisions) {
  const auto elements = [](const Node& layer) {
    const Node* weight = layer.operand(1);
    while (weight->is(Op::Permute) || weight->is(Op::Detach)) weight = &weight->input();
    return weight->has(&attrs::Constant::value) ? std::optional(weight->value()) : std::nullopt;
  };
  const std::optional<Tensor> table = elements(embedding);
  return table && llvm::any_of(graph, [&](const Node& node) {
           return node.is(Op::Linear) && precisions.of(node).per_token && elements(node) == table;
         });
}

void write_choices(ir::Graph& graph, const PrecisionAssignment& precisions) {
  for (Node& node : graph) {
    const auto& [int8, config, reason, per_token] = precisions.of(node);
    if (!reason.empty()) graph.set_attribute(node, &attrs::KeptFloat::reason, reason);
    if (per_token)
      graph.set_attribute(
          node, attrs::TokenScheme{node.def().accumulates() ? config.activation_bits : 8});
    if (!int8 || !node.def().has_weights()) continue;
    const bool is_multiplied = !node.is(Op::Embedding) || is_tied(node, graph, precisions);
    graph.set_attribute(node, attrs::WeightScheme{config.weight_bits, config.per_channel_weights,
                                                  config.pair_safe_weights && is_multiplied,
                                                  config.power_of_two_scales});
  }
}

void insert(ir::Graph& graph, const QConfigMapping& mapping, Op marker) {
  for (const Node& node : graph) {
    if (node.is(Op::Observe) || node.is(Op::FakeQuant) || node.is(Op::Quantize)) {
      fail("the graph is prepared or quantized already");
    }
  }
  const PrecisionAssignment precisions(
      graph, mapping, marker == Op::FakeQuant ? Purpose::Training : Purpose::Calibration);
  log_debug(precisions.print());
  write_choices(graph, precisions);

  std::vector<std::pair<Node*, const QConfig*>> nodes;
  for (Node& node : graph) nodes.emplace_back(&node, precisions.rounding(node));
  for (Markers markers(graph); const auto& [node, rounding] : nodes) {
    const llvm::SmallVector<Node*> users(node->users());
    Node* rounded = rounding ? &markers.for_range(*node, *rounding, marker) : nullptr;
    Node* averaged = nullptr;
    for (Node* user : users) {
      // A size is read from the rounded value too, so that it does not keep the float one alive.
      if (rounded && (precisions.is_static(*user) || user->is(Op::SizeOf)))
        graph.set_operand(*user, llvm::find(user->operands(), node) - user->operands().begin(),
                          *rounded);
      if (marker != Op::Observe || !user->is(Op::Linear) || !precisions.of(*user).per_token ||
          &user->input() != node)
        continue;
      const int64_t channels = user->operand(1)->type().shape[1];
      if (channels == kDynamic) continue;
      if (!averaged) averaged = &markers.for_mean(*node, channels);
      graph.set_operand(*user, 0, *averaged);
    }
  }
}

}  // namespace

void insert_observers(ir::Graph& graph, const QConfigMapping& mapping) {
  insert(graph, mapping, Op::Observe);
}
void insert_fake_quant(ir::Graph& graph, const QConfigMapping& mapping) {
  insert(graph, mapping, Op::FakeQuant);
}

}  // namespace qatc::passes
