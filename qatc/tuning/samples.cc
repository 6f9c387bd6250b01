#include "qatc/tuning/samples.h"

namespace qatc::tuning {

Samples Samples::split(const measure::Batches& all) {
  constexpr size_t kEvery = 5;
  constexpr int64_t kMostHeldOut = 256;
  if (all.count() < 2) {
    fail(
        "high effort needs at least {} calibration samples, since it holds some out; a hundred are "
        "better",
        2 * all.size_of(0));
  }
  Samples samples{all.only([&](size_t i) { return i % kEvery != 1; }),
                  all.only([&](size_t i) { return i % kEvery == 1; })};
  samples.held_out = samples.held_out.spread(kMostHeldOut);
  return samples;
}

}  // namespace qatc::tuning
