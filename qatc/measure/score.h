#pragma once

#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"

namespace qatc::measure {

/// Scores converted graphs in points: top-1, or mean IoU if the labels are per pixel. Where the
/// data has no labels, the answers to the first graph stand in for them.
class Scorer {
 public:
  Scorer(data::Dataset data, int64_t batch_size)
      : data_(std::move(data)), batch_size_(batch_size) {}

  double operator()(const ir::Graph& graph);

 private:
  data::Dataset data_;
  int64_t batch_size_;
  std::vector<Tensor> answers_;
};

}  // namespace qatc::measure
