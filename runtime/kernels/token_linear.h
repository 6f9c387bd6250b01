// A linear layer whose input has a scale for each token. Its sums are exact, and it gives float.
#pragma once

#include "runtime/kernels/job.h"
#include "runtime/kernels/weight_pool.h"

namespace qatc::runtime {

struct TokenLayer {
  Tensor weight;              ///< [out, in], int8.
  std::vector<float> scales;  ///< [out]
  std::vector<float> bias;    ///< [out]
  // What follows the bias, in this order.
  Interval interval;
  std::optional<Unary> function;
  bool has_residual = false;
};

class PackedTokenLayer {
 public:
  PackedTokenLayer(const TokenLayer& layer, const Kernels& kernels, WeightPool& pool);

  /// The job's inputs are the tokens and, if there is one, the residual. It refers to this object.
  Job plan(int64_t tokens, int64_t threads) const;

 private:
  int64_t weight_bytes() const;
  void pack(const Tensor& weight);
  void run(const Task& task, Range tokens, Range channels) const;

  const Kernels& kernels_;
  int64_t outputs_, inputs_, words_;
  Epilogue epilogue_;
  std::optional<Unary> function_;
  bool has_residual_;
  Buffer weights_;
  Product product_;
  // For each channel, and a block more.
  std::vector<int32_t> weight_sums_, starts_;
  std::vector<float> scales_, bias_;
};

}  // namespace qatc::runtime
