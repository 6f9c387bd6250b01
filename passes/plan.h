#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/graph.h"
#include "passes/config.h"

namespace qatc::passes {

bool matches(const QConfigMapping::Rule& rule, const ir::Node& node);

/// The narrowest rule that matches `node`.
QConfigMapping::Rule rule_for(const ir::Node& node, const QConfig& config);

/// What is quantized, and how. It is decided for the whole graph before anything is edited.
class Plan {
 public:
  struct Choice {
    bool int8 = false;
    QConfig config;
    std::string reason;  ///< Why not, for an op that has an int8 form.
  };

  /// A rule that matches no layer is an Error.
  Plan(const ir::Graph& graph, const QConfigMapping& mapping);

  const Choice& of(const ir::Node& node) const { return choices_.at(&node); }
  bool is_int8(const ir::Node& node) const { return of(node).int8; }

  /// The settings for rounding the result of `node`, or null if no int8 op needs it rounded.
  const QConfig* rounding(const ir::Node& node) const;

  /// One line for each node that has an int8 form.
  std::string print() const;

 private:
  void configure(const QConfigMapping& mapping);
  void follow_demand();
  void drop_lone_ops();

  const ir::Graph& graph_;
  llvm::DenseMap<const ir::Node*, Choice> choices_;
};

}  // namespace qatc::passes
