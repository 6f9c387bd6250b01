#include "passes/choose_ranges.h"

#include "compiler/rewrite/rewriter.h"
#include "passes/config.h"
#include "passes/histogram.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

Interval choose_range(const Node& marker) {
  const std::optional<Interval> range = ir::range_of(marker);
  if (!range) {
    fail(
        "its range has seen no data. Calibrate or train the prepared model before converting it: "
        "run some batches through it, in training mode if it was prepared with --qat");
  }
  const Interval seen = *range;
  if (!std::isfinite(seen.high - seen.low)) {
    fail("it gave NaN or infinity on the data; check the data and the float model");
  }
  if (ir::observes_mean(marker)) return seen;
  const Observer observer = parse_observer(marker.get(&attrs::Marker::observer));
  if (observer != Observer::Histogram && observer != Observer::Percentile) return seen;
  if (!marker.operand(2)) fail("it has no histogram");
  const Histogram histogram(seen, marker.operand(2)->value().cast(DType::I64).values<int64_t>());
  return observer == Observer::Percentile
             ? histogram.percentile(marker.get(&attrs::Marker::percentile))
             : histogram.least_error(ir::Rounding::of(marker));
}

/// Some channels of a transformer's stream are far from 0 in every token. Less their means, the
/// tokens have narrower ranges, and the errors of the weights meet smaller inputs.
void give_centres(ir::Graph& graph) {
  for (Node& marker : llvm::make_early_inc_range(graph)) {
    if (!ir::observes_mean(marker)) continue;
    const Tensor centre = at_place(marker.input().describe(), [&] {
      choose_range(marker);  // Checks that it has seen data, and no NaN.
      const Tensor totals =
          marker.operand(2) ? marker.operand(2)->value().cast(DType::F32) : Tensor();
      if (totals.shape().size() != 1 || totals.size() < 2) fail("it has no totals");
      const Tensor mean = totals.rows(0, totals.size() - 1).clone();
      for (float& sum : mean.values<float>()) sum /= std::max(totals.values<float>().back(), 1.0F);
      return mean;
    });
    for (Node* layer : marker.users())
      graph.set_attribute(*layer, &attrs::TokenScheme::centre, centre);
    graph.replace_uses(marker, marker.input());
    graph.erase_if_dead(marker);
  }
}

void fix_range(Node& marker, rewrite::Rewriter& rewriter) {
  if ((!marker.is(Op::Observe) && !marker.is(Op::FakeQuant)) || ir::observes_channels(marker))
    return;
  const auto [low, high] =
      at_place(marker.input().describe(), [&] { return choose_range(marker); });
  Node* range = rewriter.create(ir::NodeSpec::constant(Tensor::of<float>({2}, {low, high})));
  Attributes attributes = marker.attributes();
  attributes.erase(&attrs::Marker::observer);
  attributes.erase(&attrs::Marker::percentile);
  rewriter.replace({.op = Op::FakeQuant,
                    .operands = {&marker.input(), range},
                    .attributes = attributes,
                    .source = marker.source()});
}

}  // namespace

void choose_ranges(ir::Graph& graph) {
  give_centres(graph);
  rewrite::apply_once(graph, {fix_range});
}

}  // namespace qatc::passes
