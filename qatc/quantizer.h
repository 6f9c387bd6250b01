#pragma once

#include <map>

#include "qatc/compile.h"
#include "qatc/data/dataset.h"
#include "qatc/tuning/tune.h"

namespace qatc {

struct Quantized {
  ir::Graph original;  ///< Folded, as calibration left it.
  ir::Graph folded;    ///< With the final ranges, and weights that are not rounded yet.
  ir::Graph int8;
  std::vector<tuning::Step> steps;
};

/// Prepares, calibrates, tunes and converts one model on one data set, with any settings.
class Quantizer {
 public:
  Quantizer(eval::ScriptModule model, data::Dataset data, int64_t batch_size)
      : model_(std::move(model)), data_(std::move(data)), batch_size_(batch_size) {}

  /// The result does not depend on earlier calls, though those make it quicker. All of them must
  /// ask for the same outputs.
  Quantized quantize(const QConfigMapping& config);

  /// The first half of that: prepared, calibrated and folded.
  ir::Graph folded(const QConfigMapping& config) { return fold(calibrated(config)); }

  /// The data, in batches for a graph that `quantize` gave.
  measure::Batches batches(const ir::Graph& folded) const { return {folded, data_, batch_size_}; }

 private:
  /// The number of the observed value, among those that do not depend on the settings; and the
  /// name of the observer.
  using Place = std::pair<int64_t, std::string>;

  ir::Graph calibrated(const QConfigMapping& config);

  eval::ScriptModule model_;
  data::Dataset data_;
  int64_t batch_size_;
  std::map<Place, std::vector<Tensor>>
      observed_;  // Observers see float values, whatever is rounded.
};

/// The first samples, to import a model with. Two, because some ops treat a batch of one
/// specially; or a whole batch, if the model was traced with that many.
std::vector<Tensor> example_from(const data::Dataset& data, int64_t batch_size);

}  // namespace qatc
