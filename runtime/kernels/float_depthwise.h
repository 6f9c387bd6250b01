// Depthwise convolution in float, as a plain loop like those of float_loops.h.
#pragma once

#include <span>

#include "runtime/base/arithmetic.h"
#include "runtime/kernels/rows.h"

namespace qatc::runtime {

/// One row of outputs. The input is padded, and reading a block from any of its pixels is safe.
struct FloatDepthwiseArgs {
  static constexpr int64_t kBlock = 16;  ///< Channels.

  Rows<const float> windows;
  int64_t count, channels;
  std::span<const int64_t> taps;  ///< Where each is in a window.
  const float* terms;             ///< [block][the bias, and then each tap's weight][channel]
  Interval interval;
  Rows<float> out;
};

namespace loops {

/// One block of several outputs, which hide the latency of each other's sums.
template <int Pixels>
void depthwise_block(const FloatDepthwiseArgs& args, int64_t pixel, int64_t channel) {
  constexpr int kBlock = FloatDepthwiseArgs::kBlock;
  const float* terms = args.terms + channel * (1 + std::ssize(args.taps));
  float sums[Pixels][kBlock];
  for (auto& sum : sums) {
    for (int i = 0; i < kBlock; ++i) sum[i] = terms[i];
  }
  for (const int64_t tap : args.taps) {
    terms += kBlock;
    _Pragma("GCC unroll 4") for (int p = 0; p < Pixels; ++p) {
      const float* in = args.windows[pixel + p] + channel + tap;
      _Pragma("GCC unroll 1") for (int i = 0; i < kBlock; ++i) sums[p][i] += in[i] * terms[i];
    }
  }
  const Interval interval = args.interval;
  const int64_t count = std::min<int64_t>(kBlock, args.channels - channel);
  for (int p = 0; p < Pixels; ++p) {
    float* out = args.out[pixel + p] + channel;
    for (int64_t i = 0; i < count; ++i) out[i] = interval.clamp(sums[p][i]);
  }
}

inline void depthwise(const FloatDepthwiseArgs& args) {
  constexpr int kPixels = 4;
  for (int64_t channel = 0; channel < args.channels; channel += FloatDepthwiseArgs::kBlock) {
    int64_t pixel = 0;
    for (; pixel + kPixels <= args.count; pixel += kPixels)
      depthwise_block<kPixels>(args, pixel, channel);
    for (; pixel < args.count; ++pixel) depthwise_block<1>(args, pixel, channel);
  }
}

}  // namespace loops
}  // namespace qatc::runtime
