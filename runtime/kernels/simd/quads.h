// The kernels of inverted_residual.h. They have a build of their own, for the sake of
// reserved_registers.h.
#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime::QATC_ISA {

void quad_expansion(const QuadExpansionArgs& args);
void quad_depthwise(const QuadDepthwiseArgs& args);

}  // namespace qatc::runtime::QATC_ISA
