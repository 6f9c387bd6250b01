#include "passes/insert_observers.h"

#include "compiler/support/log.h"
#include "passes/histogram.h"
#include "passes/plan.h"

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

/// Adds the marker for `value` just after it.
Node* mark(ir::Graph& graph, Node& value, const QConfig& config, Op op, size_t number) {
  Node& place = *std::next(value.getIterator());
  const Observer observer = resolve_observer(config, op == Op::FakeQuant);
  NodeSpec spec{.op = op,
                .operands = {&value},
                .attributes = attrs::Marker{config.activation_bits, config.power_of_two_scales,
                                            std::string(name_of(observer))},
                .source = value.source()};
  const auto add_state = [&](std::string_view name, const Tensor& start, bool trainable = false) {
    NodeSpec state = NodeSpec::constant(start);
    state.attributes.set(
        attrs::Constant{sformat("qatc.observer_{}.{}", number, name), trainable, start});
    spec.operands.push_back(graph.insert_before(place, std::move(state)));
  };
  add_state("range", Tensor::of<float>({2}, {INFINITY, -INFINITY}));
  if (observer == Observer::Histogram || observer == Observer::Percentile) {
    add_state("histogram", Tensor(DType::I64, {Histogram::kBins}));
  }
  if (observer == Observer::Percentile)
    spec.attributes.set(&attrs::Marker::percentile, config.percentile);
  if (observer == Observer::Learned) {
    add_state("start", Tensor(DType::F32, {2}));
    add_state("stretch", Tensor(DType::F32, {2}), /*trainable=*/true);
  }
  return graph.insert_before(place, std::move(spec));
}

void insert(ir::Graph& graph, const QConfigMapping& mapping, Op marker) {
  for (const Node& node : graph) {
    if (node.is(Op::Observe) || node.is(Op::FakeQuant) || node.is(Op::Quantize)) {
      fail("the graph is prepared or quantized already");
    }
  }
  const Plan plan(graph, mapping);
  log_debug(plan.print());

  std::vector<std::pair<Node*, const QConfig*>> nodes;
  for (Node& node : graph) nodes.emplace_back(&node, plan.rounding(node));
  for (size_t markers = 0; const auto& [node, rounding] : nodes) {
    const auto& [int8, config, reason] = plan.of(*node);
    if (!reason.empty()) graph.set_attribute(*node, &attrs::KeptFloat::reason, reason);
    if (int8 && node->def().has_weights()) {
      graph.set_attribute(*node,
                          attrs::WeightScheme{config.weight_bits, config.per_channel_weights,
                                              config.pair_safe_weights && node->def().accumulates(),
                                              config.power_of_two_scales});
    }
    if (!rounding) continue;
    const llvm::SmallVector<Node*> users(node->users());
    Node& marked = *mark(graph, *node, *rounding, marker, markers++);
    for (Node* user : users) {
      // A size is read from the rounded value too, so that it does not keep the float one alive.
      if (!plan.is_int8(*user) && !user->is(Op::SizeOf)) continue;
      graph.set_operand(*user, llvm::find(user->operands(), node) - user->operands().begin(),
                        marked);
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
