#include "runtime/kernels/simd/quads.h"

#include "runtime/kernels/simd/quad_depthwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

void quad_expansion(const QuadExpansionArgs& args) {
  const int64_t threes = blocks_in_threes(args.blocks, !kHas32Registers);
  if (threes > 0) QuadExpansion<3>::compute(args, 0, threes);
  if (threes < args.blocks) QuadExpansion<2>::compute(args, threes, args.blocks);
}

template <bool WritesQuads>
static void quad_depthwise_with(const QuadDepthwiseArgs& args) {
  args.stride == 1 ? QuadDepthwise<1, WritesQuads>::compute(args)
                   : QuadDepthwise<2, WritesQuads>::compute(args);
}

void quad_depthwise(const QuadDepthwiseArgs& args) {
  if (args.writes_quads) return quad_depthwise_with<kHasWideDotProduct>(args);
  quad_depthwise_with<false>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
