#include "qatc/tuning/search_ranges.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/ir/rounding.h"
#include "passes/parameters.h"

namespace qatc::tuning {
namespace {

/// A term of a sum has no gradient where a ReLU hides the sum, yet clipping it can bring that back.
double clipping_floor(const ir::Node& marker) {
  return llvm::any_of(marker.users(), [](const ir::Node* user) { return user->is(ir::Op::Add); })
             ? 0.5
             : 0;
}

Interval least_error(const ValueProfile& values, const ir::Node& marker) {
  const auto error_at = [&, rounding = ir::Rounding::of(marker),
                         floor = clipping_floor(marker)](Interval range) {
    return values.error(rounding.covering(range), floor);
  };
  constexpr float kNarrowest = 0x1p-12F;
  const std::vector<float> ends = values.ends();
  const Interval whole{ends.front(), ends.back()};
  Interval best = whole;
  double least = error_at(best);
  for (float Interval::* side : {&Interval::high, &Interval::low, &Interval::high}) {
    Interval candidate = best;
    for (const float end : ends) {
      if (!(end / whole.*side >= kNarrowest) || whole.*side == 0) continue;
      candidate.*side = end;
      if (const double error = error_at(candidate); error < least) {
        least = error;
        best = candidate;
      }
    }
  }
  // The prediction cannot see a range that happens to fit, as that of 8-bit pixels does.
  constexpr double kWorthChanging = 0.8;
  const Interval present = ir::range_of(marker).value_or(best);
  return least < kWorthChanging * error_at(present) ? best : present;
}

}  // namespace

void search_ranges(ir::Graph& graph, const Survey& survey) {
  for (ir::Node& node : graph) {
    const auto found = survey.markers.find(&node);
    if (found == survey.markers.end()) continue;
    const Interval range = least_error(found->second.values, node);
    if (range.low < range.high) passes::set_range(graph, node, range);
  }
}

}  // namespace qatc::tuning
