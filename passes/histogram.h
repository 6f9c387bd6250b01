#pragma once

#include <span>
#include <vector>

#include "compiler/ir/rounding.h"

namespace qatc::passes {

/// What an observer has counted. The bins cover [-2^e, 2^e), for the least e that holds all that
/// was seen. When that grows, whole bins merge, so the counts do not depend on the order of the
/// data.
class Histogram {
 public:
  static constexpr int64_t kBins = 8192;

  Histogram(Interval seen, std::span<const int64_t> counts);

  /// The range that leaves out (100 - `percent`)% of the values at each end.
  Interval percentile(double percent) const;

  /// The range at which rounding and clipping together do the least squared error.
  Interval least_error(ir::Rounding rounding) const;

 private:
  struct Bin {
    float centre;
    double count;
  };

  double error(Interval range, ir::Rounding rounding) const;

  Interval seen_;
  float width_;
  std::vector<Bin> bins_;  // Those that are not empty.
};

}  // namespace qatc::passes
