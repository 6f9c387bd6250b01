#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/graph.h"
#include "passes/config.h"
#include "passes/purpose.h"

namespace qatc::passes {

bool matches(const QConfigMapping::Rule& rule, const ir::Node& node);

bool is_in_use(const QConfigMapping::Rule& rule, const ir::Graph& graph);

/// The mapping without its outputs, and without the rules that match nothing.
QConfigMapping rules_in_use(const QConfigMapping& mapping, const ir::Graph& graph);

/// That of the last rule that matches `node`, or else the global one.
const QConfig& config_for(const ir::Node& node, const QConfigMapping& mapping);

/// Whether these settings let a layer round each token by its own range.
bool allows_tokens(const QConfig& config, Purpose purpose);

/// The narrowest rule that matches `node`.
QConfigMapping::Rule rule_for(const ir::Node& node, const QConfig& config);

/// What is quantized, and how. It is decided for the whole graph before anything is edited.
class PrecisionAssignment {
 public:
  struct Choice {
    bool int8 = false;
    QConfig config;
    std::string reason;      ///< Why not, for an op that has an int8 form.
    bool per_token = false;  ///< It takes and gives float, and rounds its own operands.
  };

  /// A rule that matches no layer is an Error.
  PrecisionAssignment(const ir::Graph& graph, const QConfigMapping& mapping, Purpose purpose);

  const Choice& of(const ir::Node& node) const { return choices_.at(&node); }
  /// Whether the node is int8 on activations whose ranges are observed.
  bool is_static(const ir::Node& node) const { return of(node).int8 && !of(node).per_token; }

  /// The settings for rounding the result of `node`, or null if no int8 op needs it rounded.
  const QConfig* rounding(const ir::Node& node) const;

  /// One line for each node that has an int8 form.
  std::string print() const;

 private:
  void configure(const QConfigMapping& mapping);
  void choose_tokens(Purpose purpose);
  void spare_small_tables();
  void follow_demand();
  void drop_lone_ops();

  const ir::Graph& graph_;
  llvm::DenseMap<const ir::Node*, Choice> choices_;
};

}  // namespace qatc::passes
