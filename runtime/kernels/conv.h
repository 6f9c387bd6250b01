// The ways to compute a convolution. Each packs the weights once, for one instruction set, and then
// plans a Job for any input shape. All give the same bits.
#pragma once

#include <memory>
#include <vector>

#include "runtime/base/geometry.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

struct ConvLayer {
  Tensor weight;                   ///< [out, in / groups, height, width], int8 or float32.
  Tensor bias;                     ///< [out], int32 or float32.
  std::vector<float> multipliers;  ///< [out], for int8 weights.
  int32_t input_zero_point = 0;
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;

  bool is_float() const { return weight.dtype() == DType::F32; }
  int64_t outputs() const { return weight.shape()[0]; }
  int64_t group_inputs() const { return weight.shape()[1]; }
  int64_t group_outputs() const { return outputs() / groups; }
  int64_t depth() const { return group_inputs() * window.taps(); }  ///< Weights of one output.
};

/// A job's inputs are the image and, for Epilogue::Kind::QuantizedAdd, the residual.
struct ConvProblem {
  Image in;
  Image out;
  int64_t threads;
};

enum class ConvAlgorithm : uint8_t { Reference, Direct, Depthwise, Winograd2, Winograd4 };

class PackedConv {
 public:
  virtual ~PackedConv() = default;

  /// The job refers to this object, as this object does to its layer.
  virtual Job plan(const ConvProblem& problem) const = 0;
};

/// Whether `algorithm` computes this layer, and exactly.
bool can_run(ConvAlgorithm algorithm, const ConvLayer& layer, const Kernels& kernels);

/// The algorithm that should be fastest.
ConvAlgorithm choose_algorithm(const ConvLayer& layer, const ConvProblem& problem,
                               const Kernels& kernels);

std::unique_ptr<PackedConv> pack(ConvAlgorithm algorithm, const ConvLayer& layer,
                                 const Kernels& kernels);

}  // namespace qatc::runtime
