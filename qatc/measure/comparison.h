// How close a converted model is to the float one, in measures that fit each output.
#pragma once

#include "qatc/measure/batches.h"

namespace qatc::measure {

/// An output is ruined if a tenth of what differs between samples is noise. So is a classifier's at
/// this divergence, which raises a perplexity by a tenth.
constexpr double kLeastDecibels = 10;
constexpr double kMostDivergence = 0.1;

/// A figure is missing where it does not apply, and all are if the two shapes differ.
struct OutputCloseness {
  std::string name;
  /// For floats. The signal is what differs from sample to sample, so a constant answer scores 0.
  std::optional<double> sqnr_db;
  std::optional<double> same_answers;  ///< For a classifier, in percent.
  std::optional<double> divergence;    ///< For a classifier: the mean KL divergence, in nats.
  std::optional<double> equal;         ///< For integers and booleans, in percent.

  /// By how many dB its noise could grow before it is ruined; below 0 if it is.
  double margin() const;

  /// "31.2 dB, 97.0% same answers, KL 0.0123", or as much of that as applies.
  std::string figures() const;
};

struct Comparison {
  int64_t samples = 0;
  std::vector<OutputCloseness> outputs;

  /// The noise as a share of the signal, summed over the outputs. It is of a typical batch, where
  /// the figures above can be ruled by the worst one or two.
  double typical_noise = 0;

  /// The output with the least margin. There must be one.
  const OutputCloseness& worst() const;
  double margin() const { return outputs.empty() ? INFINITY : worst().margin(); }
  bool is_ruined() const { return margin() < 0; }
};

/// The float model behind a folded graph, on some batches.
class Reference {
 public:
  Reference(const ir::Graph& folded, Batches batches);

  const Batches& batches() const { return batches_; }
  Comparison compare(const ir::Graph& int8) const;

 private:
  std::vector<Tensor> run(size_t batch) const;

  ir::Graph folded_;
  Batches batches_;
  std::vector<std::vector<Tensor>> kept_;  // The outputs for as many batches as there is room for.
};

}  // namespace qatc::measure
