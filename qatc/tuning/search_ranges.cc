#include "qatc/tuning/search_ranges.h"

#include "compiler/ir/rounding.h"
#include "passes/parameters.h"

namespace qatc::tuning {
namespace {

/// The range with the least predicted error, unless the marker's present one is about as good.
std::optional<Interval> better_range(const GradientHistogram& values, const ir::Node& marker) {
  const auto rounding = ir::Rounding::of(marker);
  const auto error_at = [&](Interval range) { return values.error(rounding.covering(range)); };
  constexpr float kNarrowest = 0x1p-12F;
  const std::vector<float> ends = values.ends();
  const Interval whole{ends.front(), ends.back()};
  Interval best = whole;
  double least = error_at(best);
  for (float Interval::* side : {&Interval::high, &Interval::low, &Interval::high}) {
    Interval candidate = best;
    for (const float end : ends) {
      if (!(end / whole.*side >= kNarrowest) || whole.*side == 0) continue;
      candidate = rounding.with_end(candidate, side, end);
      if (const double error = error_at(candidate); error < least) {
        least = error;
        best = candidate;
      }
    }
  }
  // If the best range clips hardly anything that was seen, it should not clip new data either, so
  // it gets room to spare.
  constexpr float kNearlyAll = 0.9F;
  if (best.high > kNearlyAll * whole.high) best.high += values.overshoot(1);
  if (best.low < kNearlyAll * whole.low) best.low += values.overshoot(-1);

  // The prediction assumes random rounding errors. A present range may have none, as when its
  // levels are those of 8-bit pixels, so it is replaced only for a clear gain.
  constexpr double kWorthChanging = 0.8;
  const Interval present = ir::range_of(marker).value_or(best);
  return best.low < best.high && least < kWorthChanging * error_at(present) ? std::optional(best)
                                                                            : std::nullopt;
}

}  // namespace

bool search_ranges(ir::Graph& graph, const GradientStatistics& gradients) {
  bool changed = false;
  for (ir::Node& node : graph) {
    const auto found = gradients.markers.find(&node);
    if (found == gradients.markers.end()) continue;
    if (const auto range = better_range(found->second.values, node)) {
      passes::set_range(graph, node, *range);
      changed = true;
    }
  }
  return changed;
}

void widen_ranges(ir::Graph& graph, const GradientStatistics& gradients,
                  const Statistics& statistics, double allowance) {
  constexpr int kSteps = 8;
  const double most_added = allowance * gradients.noise();
  for (ir::Node& node : graph) {
    const auto found = gradients.markers.find(&node);
    if (found == gradients.markers.end()) continue;
    const Interval present = ir::range_of(node).value();
    const Interval safe = statistics.peaks.at(&node).expected();
    const auto noise_at = [&](Interval range) {
      return found->second.noise(ir::Rounding::of(node).covering(range));
    };
    for (int step = kSteps; step > 0; --step) {
      const float share = static_cast<float>(step) / kSteps;
      const Interval wider{std::min(present.low, std::lerp(present.low, safe.low, share)),
                           std::max(present.high, std::lerp(present.high, safe.high, share))};
      if (noise_at(wider) <= noise_at(present) + most_added) {
        passes::set_range(graph, node, wider);
        break;
      }
    }
  }
}

}  // namespace qatc::tuning
