#include "runtime/kernels/simd/paired_tokens.h"

#include "runtime/kernels/simd/paired_token_gemm.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

void paired_token_gemm(const GemmArgs& args, int64_t channels, FinishTokens* finish) {
  const paired_bytes::Scratch scratch(args.regions[0].columns, args.words, kBlock, args.panel);
  copy_tokens(args, scratch);
  for (int64_t channel = 0; channel < channels; channel += kBlock) {
    for (int64_t chunk = 0; chunk < Chunks(args.words).count(); ++chunk)
      PairedPanel(args, scratch, channel, chunk, finish).sweep();
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
