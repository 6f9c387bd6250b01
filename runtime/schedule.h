#pragma once

#include "runtime/operators/operator.h"

namespace qatc::runtime {

/// One value of a loaded program, and how it comes about.
struct Stage {
  enum class Home : uint8_t { Arena, Constant, Input, Output };

  const Instruction* instruction;  ///< For its type and its source.
  std::string op;
  Home home = Home::Arena;
  size_t port = 0;  ///< Which input or output.
  Layout layout = Layout::Plain;
  Operator how;  ///< An empty planner for inputs and constants.
  std::vector<size_t> inputs;
  std::vector<size_t> reads;  ///< Those of `inputs` whose elements it needs.
  bool mixes_samples = false;
};

/// Binds every instruction to its operator, fuses residual adds into convolutions, and inserts the
/// changes of layout. The stages refer to `program`.
std::vector<Stage> schedule(const Program& program, const Kernels& kernels, const AtenHook* hook);

}  // namespace qatc::runtime
