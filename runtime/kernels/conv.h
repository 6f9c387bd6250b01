// The ways to compute a convolution. Each packs the weights once, for one instruction set, and then
// plans a Job for any input shape. All give the same bits.
#pragma once

#include <memory>
#include <vector>

#include "runtime/base/geometry.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"
#include "runtime/kernels/weight_pool.h"

namespace qatc::runtime {

struct ConvLayer {
  Tensor weight;                   ///< [out, in / groups, height, width], int8 or float32.
  Tensor bias;                     ///< [out], int32 or float32.
  std::vector<float> multipliers;  ///< [out], for int8 weights.
  int32_t input_zero_point = 0;
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;
  /// Unless 0, the result is some channels of an image that has this many.
  int64_t output_stride = 0;

  bool is_float() const { return weight.dtype() == DType::F32; }
  int64_t outputs() const { return weight.shape()[0]; }
  int64_t stride() const { return output_stride ? output_stride : outputs(); }
  int64_t group_inputs() const { return weight.shape()[1]; }
  int64_t group_outputs() const { return outputs() / groups; }
  int64_t depth() const { return group_inputs() * window.taps(); }  ///< Weights of one output.

  /// Whether every multiplier is below 1, so that a scaled sum still fits int32.
  bool shrinks() const {
    return std::ranges::all_of(multipliers, [](float m) { return std::abs(m) < 1; });
  }

  /// A copy whose weight has a type and a shape, but keeps no elements alive.
  ConvLayer without_weights() const {
    ConvLayer bare = *this;
    bare.weight = Tensor(weight.dtype(), weight.shape(), nullptr);
    return bare;
  }
};

/// A job's inputs are the image and, if the epilogue has one, the residual.
struct ConvProblem {
  Image in;
  Image out;
  int64_t threads;
};

class PackedConv {
 public:
  virtual ~PackedConv() = default;

  /// The job refers to this object.
  virtual Job plan(const ConvProblem& problem) const = 0;

  /// Its int8 weights, if it keeps them as words. Only for a layer that `can_run_sparse`.
  virtual std::optional<WeightWords> weight_words() const { return std::nullopt; }
};

/// A kernel together with the packer of its weights.
struct ConvAlgorithm {
  std::string_view name;
  /// Whether it computes this layer, and exactly.
  bool (*can_run)(const ConvLayer&, const Kernels&);
  /// Its expected time, in multiply-accumulates of bytes at the CPU's peak. It reads no weight.
  double (*cost)(const ConvLayer&, const Image& out, const Kernels&);
  std::unique_ptr<PackedConv> (*pack)(const ConvLayer&, const Kernels&, WeightPool&);
  /// If there is one, it gives the weight of an ungrouped int8 layer back from its packed form.
  Tensor (*unpack)(const PackedConv&) = nullptr;
};

extern const ConvAlgorithm kReferenceConv;
extern const ConvAlgorithm kDirectConv;
extern const ConvAlgorithm kIm2colConv;
extern const ConvAlgorithm kGroupedConv;
extern const ConvAlgorithm kDepthwiseConv;
extern const ConvAlgorithm kDepthwise3x3Conv;
extern const ConvAlgorithm kSlidingDepthwiseConv;
extern const ConvAlgorithm kFlatDepthwiseConv;
extern const ConvAlgorithm kFloatDepthwiseConv;
extern const ConvAlgorithm kWinograd2Conv;
extern const ConvAlgorithm kWinograd3Conv;
extern const ConvAlgorithm kWinograd4Conv;
extern const ConvAlgorithm kOnlineWinograd4Conv;
extern const ConvAlgorithm kWinogradStemConv;

/// Those that can run the layer. The reference is for the scalar instruction set alone.
std::vector<const ConvAlgorithm*> algorithms_for(const ConvLayer& layer, const Kernels& kernels);

/// The one that should be fastest.
const ConvAlgorithm& choose_algorithm(std::span<const ConvAlgorithm* const> candidates,
                                      const ConvLayer& layer, const Image& out,
                                      const Kernels& kernels);

}  // namespace qatc::runtime
