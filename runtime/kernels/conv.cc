// Which algorithm a convolution gets.
#include "runtime/kernels/conv.h"

namespace qatc::runtime {

std::vector<const ConvAlgorithm*> algorithms_for(const ConvLayer& layer, const Kernels& kernels) {
  if (kernels.lanes == 0) return {&kReferenceConv};
  std::vector all = {&kDirectConv,         &kGroupedConv,          &kDepthwiseConv,
                     &kDepthwise3x3Conv,   &kSlidingDepthwiseConv, &kFlatDepthwiseConv,
                     &kFloatDepthwiseConv, &kWinograd2Conv,        &kWinograd3Conv,
                     &kWinograd4Conv,      &kOnlineWinograd4Conv,  &kWinogradStemConv,
                     &kIm2colConv};
  std::erase_if(all, [&](const ConvAlgorithm* each) { return !each->can_run(layer, kernels); });
  return all;
}

const ConvAlgorithm& choose_algorithm(std::span<const ConvAlgorithm* const> candidates,
                                      const ConvLayer& layer, const Image& out,
                                      const Kernels& kernels) {
  return *std::ranges::min(
      candidates, {}, [&](const ConvAlgorithm* each) { return each->cost(layer, out, kernels); });
}

}  // namespace qatc::runtime
