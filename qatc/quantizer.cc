#include "qatc/quantizer.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include "compiler/frontend/prepared.h"
#include "qatc/calibrate.h"
#include "qatc/check_data.h"

namespace qatc {
namespace {

using ir::Node;
using ir::Op;

auto observers_of(ir::Graph& graph) {
  std::map<std::pair<int64_t, std::string>, Node*> observers;
  llvm::DenseMap<const Node*, int64_t> numbers;
  for (Node& node : graph) {
    if (node.is(Op::Observe)) {
      observers[{numbers.lookup(&node.input()), node.get(&attrs::Marker::observer)}] = &node;
    } else if (!node.is(Op::Constant) ||
               !node.get(&attrs::Constant::name).starts_with("qatc.observer_")) {
      numbers.try_emplace(&node, numbers.size());
    }
  }
  return observers;
}

}  // namespace

ir::Graph Quantizer::calibrated(const QConfigMapping& config) {
  const eval::ScriptModule prepared =
      prepare(model_, example_from(data_, batch_size_), config, Purpose::Calibration);
  if (!observed_.empty()) {
    ir::Graph graph = frontend::import_prepared(prepared);
    const auto observers = observers_of(graph);
    if (llvm::all_of(observers,
                     [&](const auto& entry) { return observed_.contains(entry.first); })) {
      for (const auto& [place, observer] : observers) {
        for (const auto& [state, value] :
             llvm::zip_equal(observer->operands().drop_front(), observed_.at(place)))
          graph.set_attribute(*state, &attrs::Constant::value, value);
      }
      return graph;
    }
  }

  calibrate(prepared, data_, batch_size_);
  ir::Graph graph = frontend::import_prepared(prepared);
  if (observed_.empty()) warn_of_unlikely_data(graph, data_, batch_size_);
  for (const auto& [place, observer] : observers_of(graph)) {
    std::vector<Tensor> values;
    for (const Node* state : observer->operands().drop_front()) values.push_back(state->value());
    observed_[place] = std::move(values);
  }
  return graph;
}

Quantized Quantizer::quantize(const QConfigMapping& config) {
  ir::Graph original = folded(config);
  tuning::Tuned tuned = config.effort() == Effort::High
                            ? tuning::tune(original, batches(original))
                            : tuning::Tuned{original.clone(), original.clone()};
  return {std::move(original), std::move(tuned.exact), lower(std::move(tuned.rounded)),
          std::move(tuned.steps)};
}

std::vector<Tensor> example_from(const data::Dataset& data, int64_t batch_size) {
  const std::optional<Shape>& traced = data.specs()[0].example;
  const bool may_be_tied = traced && !traced->empty() && traced->front() == batch_size;
  return data.batch(0, may_be_tied ? batch_size : std::min<int64_t>(batch_size, 2)).inputs;
}

}  // namespace qatc
