#pragma once

#include "compiler/ir/graph.h"
#include "runtime/model.h"

namespace qatc {

/// The outputs under the names "output0", "output1", ...
std::vector<std::pair<std::string, Tensor>> numbered_outputs(std::span<const Tensor> outputs);

/// A converted graph on the runtime, opened up so that each layer's integers come out too.
class Intermediates {
 public:
  Intermediates(ir::Graph int8, const runtime::Options& options);

  /// "output0", ..., then "LAYER/output" for each uint8 result, and "LAYER/accumulator" for each
  /// layer that gives float straight from int32.
  std::vector<std::pair<std::string, Tensor>> run(std::span<const Tensor> inputs) const;

 private:
  ir::Graph graph_;
  std::vector<const ir::Node*> integers_;
  runtime::Model model_;
};

}  // namespace qatc
