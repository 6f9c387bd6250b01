#pragma once

#include <span>
#include <string_view>

#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

struct Isa {
  std::string_view name;
  bool supported;               ///< By this CPU.
  const Kernels& (*kernels)();  ///< They may run only if `supported`, and after `enable`.
  bool (*enable)() = [] { return true; };
};

/// The instruction sets of this build, from the slowest to the fastest.
std::span<const Isa> instruction_sets();

/// The kernels of the instruction set `name`, or of the CPU's best if that is empty.
const Kernels& select_kernels(std::string_view name = {});

const Kernels& scalar_kernels();

}  // namespace qatc::runtime
