#include "qatc/quantizer.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/backend/prepared_module.h"
#include "compiler/frontend/prepared.h"
#include "passes/keep_wide_values.h"
#include "passes/remove_rounding.h"
#include "qatc/calibrate.h"
#include "qatc/check_data.h"
#include "qatc/value_keys.h"

namespace qatc {
namespace {

using ir::Node;
using ir::Op;

/// The result must not change when the user trains the model on.
ir::Graph with_own_constants(ir::Graph graph) {
  for (Node& node : graph) {
    if (node.is(Op::Constant))
      graph.set_attribute(node, &attrs::Constant::value, node.value().clone());
  }
  return graph;
}

tuning::Chosen chosen_in(const QConfigMapping& config) {
  tuning::Chosen chosen{};
  const auto add = [&](const QConfig& each) {
    chosen.ranges |= each.observer != Observer::Default;
    chosen.token_bits |= each.activations == Activations::PerToken;
  };
  add(config.global());
  for (const QConfigMapping::Rule& rule : config.rules()) add(rule.config);
  return chosen;
}

}  // namespace

Quantizer::Quantizer(const eval::ScriptModule& model, const data::Dataset& data,
                     const QConfigMapping& config)
    : source_(with_own_constants(import_float(model, data.example(), config))),
      data_(data),
      magnitudes_(data_) {
  for (size_t index = 0; Node& node : source_) {
    if (node.is(Op::Input) && magnitudes_.is_mask(index++)) passes::mark_as_mask(source_, node);
  }
  warn_of_unlikely_data(source_, data);
}

Quantizer::Quantizer(const ir::Graph& calibrated, measure::Batches data)
    : source_(calibrated.clone()), data_(std::move(data)), magnitudes_(data_) {
  remember_observers(calibrated);
  passes::remove_rounding(source_);
  source_.erase_dead_nodes();
}

ir::Graph Quantizer::prepared(const QConfigMapping& config) const {
  ir::Graph graph = source_.clone();
  // This stops before `observe-means`. Its channel means only serve a conversion that has no data
  // to fit to.
  passes::prepare_pipeline(config, Purpose::Calibration).run(graph, "insert-observers");
  return graph;
}

void Quantizer::remember_observers(const ir::Graph& calibrated) {
  for (const auto [node, key] : value_keys(calibrated)) {
    if (!node->is(Op::Observe)) continue;
    std::vector<Tensor> state;
    for (const Node* operand : node->operands().drop_front()) state.push_back(operand->value());
    observed_.try_emplace(key, std::move(state));
  }
}

ir::Graph Quantizer::calibrated(const QConfigMapping& config) {
  ir::Graph graph = prepared(config);
  const auto keys = value_keys(graph);
  auto observers =
      llvm::make_filter_range(graph, [](const Node& node) { return node.is(Op::Observe); });
  const auto is_new = [&](const Node& observer) { return !observed_.contains(keys.at(&observer)); };
  if (llvm::any_of(observers, is_new)) {
    const eval::ScriptModule module = backend::to_prepared_module(graph, {}, /*training=*/false);
    calibrate(module, data_);
    remember_observers(frontend::import_prepared(module));
  }
  for (const Node& observer : observers) {
    for (const auto& [state, value] :
         llvm::zip_equal(observer.operands().drop_front(), observed_.at(keys.at(&observer))))
      graph.set_attribute(*state, &attrs::Constant::value, value);
  }
  if (!std::exchange(has_warned_, true)) magnitudes_.warn(graph);
  return graph;
}

const measure::Batches& Quantizer::batches() {
  return smallest_ ? *smallest_ : smallest_.emplace(data_.smallest_for(source_));
}

const measure::Reference& Quantizer::reference() {
  return reference_ ? *reference_
                    : reference_.emplace(fold(source_.clone()), batches().spread(kSamplesCompared));
}

tuning::Tuned Quantizer::tune(const ir::Graph& folded, const QConfigMapping& config) {
  const auto rounds_weights = [](const Node& node) { return node.has(&attrs::WeightScheme::bits); };
  if (config.effort() == Effort::High) return tuning::tune_thoroughly(folded, batches());
  if (config.effort() == Effort::Low || llvm::none_of(folded, rounds_weights))
    return {folded.clone(), folded.clone()};

  ir::Graph graph = tuning::quickly_smoothed(folded, batches());
  std::optional<tuning::Statistics> statistics;
  if (gathered_) statistics = gathered_->statistics.moved(gathered_->folded, graph);
  if (!statistics) {
    Gathered& fresh = gathered_.emplace(graph.clone());
    fresh.statistics = tuning::quick_statistics(fresh.folded, batches());
    statistics = fresh.statistics.moved(fresh.folded, graph);
  }
  return tuning::tune_quickly(folded, graph, statistics.value(), reference(), chosen_in(config));
}

Quantized Quantizer::quantize(const QConfigMapping& config) {
  ir::Graph original = folded(config);
  tuning::Tuned tuned = tune(original, config);
  ir::Graph int8 = lower(tuned.fitted.clone());
  return {std::move(original), std::move(tuned), std::move(int8)};
}

}  // namespace qatc
