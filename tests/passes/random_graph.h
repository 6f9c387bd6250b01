#pragma once

#include "compiler/ir/graph.h"

namespace qatc::test {

/// A seeded float network of some `steps` layers, with branches and shared weights. It runs on
/// the inputs of `inputs_for`.
ir::Graph random_graph(uint64_t seed, int steps);

}  // namespace qatc::test
