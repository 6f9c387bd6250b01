#include "qatc/tuning/search_ranges.h"

#include "compiler/ir/rounding.h"
#include "passes/parameters.h"

namespace qatc::tuning {
namespace {

Interval least_error(const ValueProfile& values, ir::Rounding rounding) {
  constexpr float kNarrowest = 0x1p-12F;
  const std::vector<float> ends = values.ends();
  const Interval whole{ends.front(), ends.back()};
  Interval best = whole;
  double least = values.error(rounding.covering(best));
  for (float Interval::* side : {&Interval::high, &Interval::low, &Interval::high}) {
    Interval candidate = best;
    for (const float end : ends) {
      if (!(end / whole.*side >= kNarrowest) || whole.*side == 0) continue;
      candidate.*side = end;
      if (const double error = values.error(rounding.covering(candidate)); error < least) {
        least = error;
        best = candidate;
      }
    }
  }
  return best;
}

}  // namespace

void search_ranges(ir::Graph& graph, const Survey& survey) {
  for (ir::Node& node : graph) {
    const auto found = survey.markers.find(&node);
    if (found == survey.markers.end()) continue;
    const Interval range = least_error(found->second.values, ir::Rounding::of(node));
    if (range.low < range.high) passes::set_range(graph, node, range);
  }
}

}  // namespace qatc::tuning
