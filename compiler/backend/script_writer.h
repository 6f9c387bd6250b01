#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/expr.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// Writes the TorchScript source of a `forward` method, in which each node is a variable.
class ScriptWriter {
 public:
  explicit ScriptWriter(const ir::Graph& graph);

  /// The variable of a node, or "None". With a `role`, another one that belongs to the node.
  std::string name(const ir::Node* node, std::string_view role = "v") const;
  std::vector<std::string> operands(const ir::Node& node) const;

  /// `expr` as source, with `operands` for $0, $1, ...
  static std::string spell(const ir::Expr& expr, std::span<const std::string> operands);

  /// The source that reaches a parameter or buffer from `self`.
  static std::string state(std::string_view path);

  template <class... Args>
  void line(std::format_string<const Args&...> pattern, const Args&... args) {
    body_ += "    " + sformat(pattern, args...) + "\n";
  }

  /// Writes a node by its ATen form. Inputs and the output need no more; constants do.
  void plain(const ir::Node& node);

  std::string finish() const;

 private:
  const ir::Graph& graph_;
  llvm::DenseMap<const ir::Node*, int32_t> numbers_;
  std::string body_;
};

}  // namespace qatc::backend
