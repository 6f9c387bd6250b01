#pragma once

#include <random>

#include "compiler/eval/evaluator.h"
#include "qatc/measure/probe.h"
#include "qatc/tuning/patches.h"

namespace qatc::tuning {

/// Samples of a layer's input, and the results that it should give for them, before its bias and
/// activation.
struct Examples {
  Tensor inputs;   ///< [groups, places, depth], as the layers before it will deliver them.
  Tensor targets;  ///< [groups, places, outputs of a group], from the float model.
};

/// The same layer in the float graph, and in the graph that is being rounded.
struct LayerPair {
  const ir::Node* exact;
  ir::Node* rounded;
};

/// Draws Examples for one layer after another. It keeps batches paused inside both graphs, so that
/// no earlier layer runs twice. Late layers have small maps and need more batches for as many
/// places, so batches are added on the way, as far as they fit in memory.
class LayerSampler {
 public:
  struct Limits {
    int64_t least_samples;
    int64_t most_bytes;
    int repeats = 1;  ///< How often each image may be used. After the first time it is warped.
  };

  LayerSampler(const ir::Graph& exact, const ir::Graph& rounded, measure::Batches batches,
               Limits limits);

  /// About `wanted` places of a layer, drawn evenly from the batches. Layers must come in order.
  Examples examples(LayerPair layer, int64_t wanted);

 private:
  struct Run {
    eval::Interpreter exact, rounded;
  };

  void add_run();

  /// Brings as many runs to the layer as it needs, and as fit.
  void advance(LayerPair layer, const Patches& patches, int64_t wanted);

  const ir::Graph& exact_;
  const ir::Graph& rounded_;
  measure::Batches batches_;
  size_t least_runs_, most_runs_;
  int64_t most_bytes_;
  std::mt19937_64 random_{0};
  std::vector<size_t> order_;
  std::vector<Run> runs_;
};

}  // namespace qatc::tuning
