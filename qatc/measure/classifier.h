#pragma once

#include "compiler/ir/graph.h"

namespace qatc::measure {

/// An output that scores classes.
struct Classifier {
  int64_t axis;
  bool gives_probabilities;  ///< Or else their logarithms, up to a shift.

  /// A shift of all the scores of a place means nothing, and is most of a language model's.
  Tensor without_shift(const Tensor& scores) const;
};

struct OutputKind {
  std::string name;
  std::optional<Classifier> classifier;
};

/// Scores look like any other numbers, so this takes the model's word for it: a softmax at the end,
/// or a name such as `logits`, `classifier` or `lm_head` on the output or its last layer.
std::vector<OutputKind> kinds_of_outputs(const ir::Graph& graph);

}  // namespace qatc::measure
