#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace qatc::rewrite {

/// The edits that a pattern may make around the node that it was given, its root.
class Rewriter {
 public:
  Rewriter(ir::Graph& graph, ir::Node& root) : graph_(graph), root_(root) {}

  /// Adds a node just before the root.
  ir::Node* create(ir::NodeSpec spec);

  /// Gives the root's users `value` instead, and erases the root and whatever only it needed.
  void replace(ir::Node& value);
  void replace(ir::NodeSpec spec) { replace(*create(std::move(spec))); }

  /// Erases a root that has no users, whatever its effect.
  void erase();

  void set_operand(size_t index, ir::Node& value);

  /// Says, for --verbose, why a pattern that matched is not applied. Nothing may have been edited.
  void refuse(std::string_view reason);

  bool changed() const { return changed_; }
  const std::string& refusal() const { return refusal_; }

 private:
  ir::Graph& graph_;
  ir::Node& root_;
  bool changed_ = false;
  std::string refusal_;
};

/// Checks first, then edits. A pattern that does not match just returns.
using Pattern = std::function<void(ir::Node& root, Rewriter& rewriter)>;

/// Offers each node to the patterns in turn, once, in the order of the graph. A pattern sees the
/// results of the rewrites before its root, so a chain is rewritten in one sweep.
void apply_once(ir::Graph& graph, std::initializer_list<Pattern> patterns);

/// Sweeps until no pattern applies.
void apply_greedily(ir::Graph& graph, std::initializer_list<Pattern> patterns);

}  // namespace qatc::rewrite
