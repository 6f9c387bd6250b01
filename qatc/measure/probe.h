// How much a small change inside a model changes its outputs.
//
// With random signs `v`, the gradient `g` of `v . outputs` turns any change `e` of a value into a
// number `g . e`, whose expected square is the squared change of the outputs. So one pass backwards
// prices every rounding in the model at once.
#pragma once

#include <functional>

#include "compiler/eval/gradients.h"
#include "qatc/measure/batches.h"

namespace qatc::measure {

/// Differentiates a folded graph on one batch. The signs follow from `seed`, and are scaled so that
/// squared changes are shares of each output's own power.
void probe(const ir::Graph& graph, std::span<const Tensor> inputs, uint64_t seed,
           const std::function<void(const ir::Node&, const eval::Derivatives&)>& visit);

/// Calls `action(channel, first, count)` for each run of elements with one index along `axis`.
template <class Action>
void for_each_run(const Shape& shape, int64_t axis, const Action& action) {
  const int64_t run = element_count(std::span(shape).subspan(axis + 1));
  const int64_t total = element_count(shape);
  for (int64_t first = 0; first < total;) {
    for (int64_t channel = 0; channel < shape[axis]; ++channel, first += run)
      action(channel, first, run);
  }
}

/// Of a conv's or linear's input, or of its result.
inline int64_t channel_axis(const ir::Node& layer) {
  return layer.is(ir::Op::Conv2d) ? 1 : layer.type().rank() - 1;
}

}  // namespace qatc::measure
