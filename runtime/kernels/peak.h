#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// The products a second of one thread in a loop of nothing else, at the best of many short tries.
/// Those take some milliseconds, for all of which a shared core may be slow, so a caller that keeps
/// asking gets more tries, in a twentieth of its time. The scalar kernels have no such loop, and
/// give infinity.
double measured_peak(const Kernels& kernels, Product product);

}  // namespace qatc::runtime
