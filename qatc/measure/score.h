#pragma once

#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"

namespace qatc::measure {

/// Scores converted graphs in points: top-1, or mean IoU if the labels are per pixel. Where the
/// data has no labels, the answers to the first graph stand in for them.
class Scorer {
 public:
  explicit Scorer(data::Dataset data) : data_(std::move(data)) {}

  double operator()(const ir::Graph& graph);

 private:
  data::Dataset data_;
  std::vector<Tensor> answers_;
};

}  // namespace qatc::measure
