#pragma once

#include <random>

#include "compiler/eval/evaluator.h"
#include "qatc/measure/probe.h"
#include "qatc/tuning/patches.h"

namespace qatc::tuning {

/// What a layer meets, and what it should give there, without its bias and clamp.
struct Examples {
  Tensor inputs;   ///< [groups, places, depth], as the layers before it will deliver them.
  Tensor targets;  ///< [groups, places, outputs of a group], from the float model.
};

/// A layer of the float graph, and its twin in the one that is being rounded.
struct Twins {
  const ir::Node* exact;
  ir::Node* rounded;
};

/// Batches on their way through both graphs. One joins when a layer needs more places than those
/// so far have, which late layers with few places do; all the while they must fit in memory.
class Flock {
 public:
  struct Limits {
    int64_t least_samples;
    int64_t most_bytes;
    int views = 1;  ///< In how many ways each image may be shown.
  };

  Flock(const ir::Graph& exact, const ir::Graph& rounded, measure::Batches batches, Limits limits);

  /// About `wanted` places of a layer, drawn evenly from the batches. Layers must come in order.
  Examples examples(Twins layer, int64_t wanted);

 private:
  struct Run {
    eval::Interpreter exact, rounded;
  };

  void add_run();

  /// Brings as many runs to the layer as it needs, and as fit.
  void advance(Twins layer, const Patches& patches, int64_t wanted);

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
