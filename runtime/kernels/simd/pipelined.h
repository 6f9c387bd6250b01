// The kernels for AVX-512 with VNNI that narrow some sums while they add to others. They have a
// build of their own, for the sake of reserved_registers.h.
#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime::QATC_ISA {

/// A product of bytes. Returns how many channels it has computed: all, the whole blocks, or none
/// if the layer does not suit it.
int64_t pipelined_gemm(const GemmArgs& args);

void flat_depthwise(const FlatDepthwiseArgs& args);

}  // namespace qatc::runtime::QATC_ISA
