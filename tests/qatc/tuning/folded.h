// Small folded graphs, with data to tune them on.
#pragma once

#include "compiler/eval/evaluator.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/measure/probe.h"
#include "tests/support/graphs.h"

namespace qatc::test {

inline ir::Graph folded(std::string_view text, const QConfigMapping& config = {}) {
  return fold(calibrated(graph_of(text), config));
}

inline measure::Batches batches_of(const ir::Graph& graph, const Tensor& samples) {
  const data::Dataset data("samples", {data::tensor_column("x", samples)}, {{{"x"}}});
  return measure::Batches(data).smallest_for(graph);
}

/// Of the lowered `candidate` against `exact` without its rounding, as a share of the power.
inline double noise_of(const ir::Graph& candidate, const ir::Graph& exact, const Tensor& samples) {
  measure::Closeness closeness;
  closeness.add(instantiate(lower(candidate.clone())).run({{samples}}),
                eval::evaluate(without_rounding(exact), {{samples}}));
  return closeness.noise();
}

}  // namespace qatc::test
