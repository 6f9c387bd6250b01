#pragma once

#include <map>

#include "qatc/compile.h"
#include "qatc/input_magnitudes.h"
#include "qatc/tuning/tune.h"

namespace qatc {

/// On how many samples a converted model is held against the float one.
constexpr int64_t kSamplesCompared = 32;

struct Quantized {
  ir::Graph original;  ///< Folded, as calibration left it.
  tuning::Tuned tuned;
  ir::Graph int8;
};

/// Prepares, calibrates, tunes and converts one model on one data set, with any settings. It works
/// on the float graph, and LibTorch runs a prepared module only to fill observers that are new.
class Quantizer {
 public:
  /// Of `config`, only the outputs count here.
  Quantizer(const eval::ScriptModule& model, const data::Dataset& data,
            const QConfigMapping& config);

  /// For a prepared graph that is calibrated already, and some of the data that it saw.
  Quantizer(const ir::Graph& calibrated, measure::Batches data);

  /// The result does not depend on earlier calls, though those make it quicker.
  Quantized quantize(const QConfigMapping& config);

  /// The first half of that: prepared, calibrated and folded.
  ir::Graph folded(const QConfigMapping& config) { return fold(calibrated(config)); }

  /// The data, in the smallest batches that the model takes.
  const measure::Batches& batches();

  /// The float model on some of those.
  const measure::Reference& reference();

 private:
  struct Gathered {
    ir::Graph folded;
    tuning::Statistics statistics;
  };

  ir::Graph prepared(const QConfigMapping& config) const;
  ir::Graph calibrated(const QConfigMapping& config);
  void remember_observers(const ir::Graph& calibrated);
  tuning::Tuned tune(const ir::Graph& folded, const QConfigMapping& config);

  ir::Graph source_;
  measure::Batches data_;
  InputMagnitudes magnitudes_;
  bool has_warned_ = false;
  // By value_keys. Observers see float values, whatever is rounded.
  std::map<uint64_t, std::vector<Tensor>> observed_;
  std::optional<measure::Batches> smallest_;
  std::optional<measure::Reference> reference_;
  std::optional<Gathered> gathered_;
};

}  // namespace qatc
