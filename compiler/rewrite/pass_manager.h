#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace qatc::rewrite {

struct Pass {
  std::string name;
  std::function<void(ir::Graph&)> run;
};

/// Runs passes in order. After each it erases dead nodes and verifies the graph, so that an error
/// names the pass that broke it.
class PassManager {
 public:
  explicit PassManager(std::vector<Pass> passes) : passes_(std::move(passes)) {}

  bool contains(std::string_view name) const;
  const std::vector<Pass>& passes() const { return passes_; }

  /// Stops after the pass `last`, if there is one of that name.
  void run(ir::Graph& graph, std::string_view last = {}) const;

 private:
  std::vector<Pass> passes_;
};

}  // namespace qatc::rewrite
