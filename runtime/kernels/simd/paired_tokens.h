// The kernel of paired_bytes.h, for AVX-512 with VNNI. It has a build of its own, for the sake of
// reserved_registers.h.
#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime::QATC_ISA {

/// `finish_tokens`. It needs more registers than this build has, so the caller hands in its own.
using FinishTokens = void(const Destination& out, int64_t first, int64_t count, int64_t channel,
                          int64_t width);

/// The first `channels`, which are whole blocks. `finish` is null if the layer has no activation.
void paired_token_gemm(const GemmArgs& args, int64_t channels, FinishTokens* finish);

}  // namespace qatc::runtime::QATC_ISA
