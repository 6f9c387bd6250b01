#include "runtime/kernels/depthwise_3x3_weights.h"

namespace qatc::runtime {

// A channel's terms stand after all slots, and are repeated from there in each block that has it.
Depthwise3x3Weights::Depthwise3x3Weights(const ConvLayer& layer,
                                         std::span<const int64_t> first_channels,
                                         const Kernels& kernels, WeightPool& pool)
    : slots(std::ssize(first_channels) * 4 * kernels.lanes),
      bytes(pool.take(12 * slots)),
      terms(layer, kernels.input_offset, slots + layer.outputs(), kernels,
            [this](int64_t c) { return slots + c; }) {
  const int64_t block = 4 * kernels.lanes;
  for (int64_t i = 0; i < slots; ++i) {
    const int64_t channel = (first_channels[i / block] + i % block) % layer.outputs();
    const int64_t slot = depthwise_slot(i % block, kernels.lanes);
    terms.repeat(slots + channel, i / block * block + slot);
    for (int64_t t = 0; t < 9; ++t) {
      const int64_t word = (i / block * 3 + t / 3) * block + slot;
      bytes.get()[4 * word + kByteOfTap[t]] = layer.weight.data()[9 * channel + t];
    }
  }
}

bool is_depthwise_3x3(const ConvLayer& layer) {
  const Window& window = layer.window;
  return is_depthwise(layer) && window.kernel == Pair{3, 3} && window.dilation == Pair{1, 1} &&
         (window.stride == Pair{1, 1} || window.stride == Pair{2, 2}) &&
         (layer.epilogue.kind == Epilogue::Kind::Float || layer.shrinks());
}

Split depthwise_3x3_bands(const ConvProblem& problem, int64_t most_rows) {
  const Image& out = problem.out;
  return {out.height, balance(ceil_div(out.height, most_rows), out.batch, problem.threads)};
}

}  // namespace qatc::runtime
