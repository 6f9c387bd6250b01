// The block of MobileNetV2 and its kin, in one job: an *expansion* from few channels, a 3x3
// depthwise convolution, and a pointwise *projection*. The expansion is pointwise too, or it is the
// network's stem, and then the job may quantize the image as well.
//
// A dot product takes four taps of one channel, but an image has the channels of a pixel side by
// side. Alone, a depthwise kernel spends a quarter of its instructions on interleaving them, and
// more at stride 2. Here the layers hand each other *quads*, in the order that the next one reads.
// Only three rows of the expanded image exist at a time, so they stay in the first-level cache.
#pragma once

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {

/// How an image of floats, in planes, becomes a layer's input.
struct ImageQuantization {
  float inverse_scale;
  OutputStage stage;
};

class InvertedResidual {
 public:
  struct Layers {
    std::optional<ImageQuantization> quantization;  ///< Only for a stem, with `stem_windows`.
    ConvLayer expansion, depthwise, projection;
  };

  /// With vectors of 128 bits it gains next to nothing on x86, and it has not been timed on Arm.
  static bool may_pay(const Kernels& kernels) { return kernels.lanes > 4; }
  /// What the expansion and the depthwise layer must both meet. Only this check reads weights.
  static bool can_absorb(const ConvLayer& layer, const Kernels& kernels);
  /// Whether it then computes these layers.
  static bool can_run(const Layers& layers, const ConvProblem& problem, const Kernels& kernels);
  /// Whether it should then be faster than they are one by one.
  static bool pays(const Layers& layers, const ConvProblem& problem, const Kernels& kernels);

  InvertedResidual(const Layers& layers, const Kernels& kernels, WeightPool& pool);

  /// The job refers to this object. Its inputs are the image, and the projection's residual.
  Job plan(const ConvProblem& problem) const;

 private:
  struct Layout;
  class DepthwiseRows;

  void project(const Layout& layout, const Task& task, int64_t image, Range rows) const;

  Layers layers_;
  const Kernels& kernels_;
  bool projects_quads_;  ///< If not, the depthwise layer writes pixels.
  Buffer expansion_weights_, depthwise_weights_;
  WindowWeights projection_weights_;
  ChannelTerms projection_terms_;
  std::vector<Segment> projection_words_;
};

}  // namespace qatc::runtime
