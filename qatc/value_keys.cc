#include "qatc/value_keys.h"

#include <llvm/ADT/Hashing.h>

namespace qatc {

llvm::DenseMap<const ir::Node*, uint64_t> value_keys(const ir::Graph& graph) {
  using ir::Op;
  const auto is_marker = [](const ir::Node* node) {
    return node->is(Op::Observe) || node->is(Op::FakeQuant);
  };
  llvm::DenseMap<const ir::Node*, uint64_t> keys;
  uint64_t last = 0;
  for (const ir::Node& node : graph) {
    const auto marks_it = [&](const ir::Node* user) {
      return is_marker(user) && &user->input() == &node;
    };
    const auto keeps_its_state_here = [&](const ir::Node* user) {
      return is_marker(user) && !marks_it(user);
    };
    // Tuning adds these, to some layers with some settings.
    if ((node.is(Op::Hadamard) || node.is(Op::Constant)) && llvm::none_of(node.users(), marks_it))
      continue;
    if (is_marker(&node)) {
      const uint64_t of_input = keys.at(&node.input());
      keys[&node] = llvm::hash_combine(of_input, node.get(&attrs::Marker::observer));
    } else if (llvm::none_of(node.users(), keeps_its_state_here)) {
      keys[&node] = last = llvm::hash_combine(last, node.op());
    }
  }
  return keys;
}

}  // namespace qatc
