#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// The products a second of one thread in a loop of nothing else, at the best of many short tries.
/// It is measured once, in some milliseconds. The scalar kernels have no such loop, and give
/// infinity.
double measured_peak(const Kernels& kernels, Product product);

}  // namespace qatc::runtime
