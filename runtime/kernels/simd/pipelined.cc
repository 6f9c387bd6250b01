#include "runtime/kernels/simd/pipelined.h"

#include "runtime/kernels/simd/flat_depthwise.h"
#include "runtime/kernels/simd/pipelined_gemm.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

int64_t pipelined_gemm(const GemmArgs& args) {
  using enum Shortcut;
  const Writer writer(args.out, Order::Plain);
  if (writer.shortcut() == Nothing) return pipelined_gemm_with<Nothing>(args, writer);
  if (writer.shortcut() == OneTable) return pipelined_gemm_with<OneTable>(args, writer);
  return writer.shortcut() == OneAddition ? pipelined_gemm_with<OneAddition>(args, writer) : 0;
}

void flat_depthwise(const FlatDepthwiseArgs& args) {
  args.stride == 1 ? flat_depthwise_with<1>(args) : flat_depthwise_with<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
