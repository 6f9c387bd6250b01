#pragma once

#include <llvm/ADT/DenseSet.h>

#include "compiler/ir/graph.h"

namespace qatc::frontend {

/// The graph that an importer is writing.
class Builder {
 public:
  /// Appends a node that comes from `source`.
  ir::Node* add(ir::NodeSpec spec) {
    spec.source = source;
    ir::Node* node = graph_.append(std::move(spec));
    const auto is_dynamic = [&](const ir::Node* operand) { return depends_on_input(operand); };
    if (node->is(ir::Op::Input) || llvm::any_of(node->operands(), is_dynamic))
      dynamic_.insert(node);
    return node;
  }

  ir::Node* size(int64_t value) { return add(ir::NodeSpec::size(value)); }
  ir::Node* size_of(ir::Node* tensor, int64_t axis) {
    return add({ir::Op::SizeOf, {tensor}, {{"axis", axis}}});
  }
  ir::Node* arithmetic(const std::string& function, ir::Node* a, ir::Node* b) {
    return add({ir::Op::SizeArithmetic, {a, b}, {{"function", function}}});
  }

  ir::Node* reshape(ir::Node* tensor, llvm::ArrayRef<ir::Node*> sizes) {
    ir::NodeSpec spec{ir::Op::Reshape, {tensor}};
    spec.operands.append(sizes.begin(), sizes.end());
    return add(std::move(spec));
  }
  std::vector<ir::Node*> sizes_of(ir::Node* tensor) {
    std::vector<ir::Node*> sizes(tensor->type().rank());
    for (int64_t axis = 0; ir::Node*& size : sizes) size = size_of(tensor, axis++);
    return sizes;
  }

  bool depends_on_input(const ir::Node* node) const { return dynamic_.contains(node); }

  ir::Graph finish() && {
    graph_.erase_dead_nodes();
    return std::move(graph_);
  }

  Source source;

 private:
  ir::Graph graph_;
  llvm::DenseSet<const ir::Node*> dynamic_;
};

}  // namespace qatc::frontend
