#include "compiler/rewrite/rewriter.h"

#include "compiler/support/log.h"

namespace qatc::rewrite {
namespace {

/// Returns whether anything changed, and leaves this sweep's refusals in `refusals`.
bool sweep(ir::Graph& graph, std::initializer_list<Pattern> patterns,
           std::vector<std::string>& refusals) {
  refusals.clear();
  bool changed = false;
  // A rewrite erases only its root and nodes before it, so the next node is safe to hold.
  for (ir::Node& node : llvm::make_early_inc_range(graph)) {
    for (const Pattern& pattern : patterns) {
      Rewriter rewriter(graph, node);
      pattern(node, rewriter);
      changed |= rewriter.changed();
      if (rewriter.changed()) break;
      if (!rewriter.refusal().empty()) refusals.push_back(rewriter.refusal());
    }
  }
  return changed;
}

}  // namespace

ir::Node* Rewriter::create(ir::NodeSpec spec) {
  changed_ = true;
  return graph_.insert_before(root_, std::move(spec));
}

void Rewriter::replace(ir::Node& value) {
  changed_ = true;
  graph_.replace_uses(root_, value);
  graph_.erase_if_dead(root_);
}

void Rewriter::set_operand(size_t index, ir::Node& value) {
  changed_ = true;
  ir::Node& old = *root_.operand(index);
  graph_.set_operand(root_, index, value);
  graph_.erase_if_dead(old);
}

void Rewriter::erase() {
  changed_ = true;
  graph_.erase(root_);
}

void Rewriter::refuse(std::string_view reason) {
  QATC_ASSERT(!changed_);
  refusal_ = sformat("  left {} alone: {}", root_.describe(), reason);
}

void apply_once(ir::Graph& graph, std::initializer_list<Pattern> patterns) {
  std::vector<std::string> refusals;
  sweep(graph, patterns, refusals);
  std::ranges::for_each(refusals, log_debug);
}

void apply_greedily(ir::Graph& graph, std::initializer_list<Pattern> patterns) {
  std::vector<std::string> refusals;
  for (int sweeps = 0; sweep(graph, patterns, refusals); ++sweeps) QATC_ASSERT(sweeps < 100);
  std::ranges::for_each(refusals, log_debug);
}

}  // namespace qatc::rewrite
