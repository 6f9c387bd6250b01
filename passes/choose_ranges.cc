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
  const Observer observer = parse_observer(marker.get(&attrs::Marker::observer));
  if (observer != Observer::Histogram && observer != Observer::Percentile) return seen;
  if (!marker.operand(2)) fail("it has no histogram");
  const Histogram histogram(seen, marker.operand(2)->value().cast(DType::I64).values<int64_t>());
  return observer == Observer::Percentile
             ? histogram.percentile(marker.get(&attrs::Marker::percentile))
             : histogram.least_error(ir::Rounding::of(marker));
}

void fix_range(Node& marker, rewrite::Rewriter& rewriter) {
  if (!marker.is(Op::Observe) && !marker.is(Op::FakeQuant)) return;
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

void choose_ranges(ir::Graph& graph) { rewrite::apply_once(graph, {fix_range}); }

}  // namespace qatc::passes
