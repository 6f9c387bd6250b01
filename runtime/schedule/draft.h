#pragma once

#include "runtime/operators/chain.h"

namespace qatc::runtime {

/// A program cut into chains, as the rewrites edit it. At first each instruction is a chain of its
/// own. A chain runs in the place of its last instruction, where all its operands exist.
class Draft {
 public:
  explicit Draft(const Program& program);

  const Program& program() const { return program_; }

  /// The chain that gives this value, or null if the value is inside one and never stored.
  const Chain* chain_of(int32_t value) const {
    return chains_[value].instructions.empty() ? nullptr : &chains_[value];
  }

  /// Whether the instruction is still a chain of its own.
  bool is_lone(int32_t index) const { return chains_[index].instructions.size() == 1; }

  /// The lone instructions of this op, in this form.
  std::vector<int32_t> lone(Op op, size_t operands, bool quantized = true) const;

  /// The first instruction of the chain that gives a private value; null for any other value.
  const Instruction* private_maker(int32_t value) const;

  /// Whether one instruction alone reads the value, and nothing says yet where it is written.
  bool is_private(int32_t value) const;

  /// Whether the value is private, and comes from a kernel that takes post-ops.
  bool takes_post_op(int32_t value) const;

  /// Joins the chain that gives `later` to the one that gives its operand `value`, as post-ops.
  void append(int32_t value, int32_t later);
  /// The same for a value that others read too, and that is therefore still stored.
  void make_appendix(int32_t value, int32_t later);
  void write_into(int32_t value, Chain::Part part) { chains_[value].part = part; }
  void let_absorb(int32_t value) { chains_[value].may_be_absorbed = true; }

 private:
  const Program& program_;
  std::vector<Chain> chains_;
  std::vector<int> uses_;
};

}  // namespace qatc::runtime
