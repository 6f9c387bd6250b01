#pragma once

#include "runtime/operators/operator.h"

namespace qatc::runtime {

/// One value of a loaded program, and how it comes about.
struct Stage {
  enum class Home : uint8_t { Arena, Constant, Input, Output };

  /// Its value is some channels of a later stage's.
  struct Part {
    size_t whole;
    int64_t first_channel;
  };

  const Instruction* instruction;  ///< The one that does the work.
  const Type* type;
  std::string op;                     ///< For people.
  std::vector<std::string> post_ops;  ///< Likewise.
  Home home = Home::Arena;
  std::optional<Part> part;
  size_t port = 0;  ///< Which input or output.
  Layout layout = Layout::Plain;
  Operator how;  ///< An empty planner for inputs and constants.
  /// For each operand of the instruction, a stage of its shape. A change of layout has none.
  std::vector<std::optional<size_t>> operands;
  std::vector<size_t> inputs;
  std::vector<size_t> reads;  ///< Those of `inputs` whose elements it needs.
  bool mixes_samples = false;
  bool takes_views = false;
  bool is_appendix = false;  ///< The stage of its input has computed it; see Chain.

  std::string describe() const { return qatc::describe(instruction->source, op); }
};

/// Applies the rewrites, but for those that are `skipped`, binds every chain to its operator, and
/// inserts the changes of layout. The stages refer to `program` and `pool`.
std::vector<Stage> schedule(const Program& program, std::span<const std::string> skipped,
                            const Kernels& kernels, const AtenHook* hook, WeightPool& pool);

}  // namespace qatc::runtime
