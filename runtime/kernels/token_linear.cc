#include "runtime/kernels/token_linear.h"

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {

Job plan_token_linear(const PackedMatrix& weight, const TokenLayer& layer, const Kernels& kernels,
                      int64_t tokens, int64_t threads) {
  // A band of tokens stays in the second-level cache while the weights pass by, but is never so
  // short that it waits for them.
  constexpr int64_t kBandBytes = 192 << 10;
  constexpr int64_t kLeastTokens = 128;
  const int64_t outputs = weight.outputs();
  const int64_t longest = std::max(kBandBytes / weight.row_bytes(), kLeastTokens);
  // Threads share whichever of the two is smaller. But norms and rounding go by tokens, so a thread
  // that keeps to its own finds them in its cache. That pays on Zen with AVX-512, and not with
  // AVX2.
  constexpr int64_t kLeastOwnTokens = 64;
  const bool keeps_tokens =
      kernels.has_spare_adders && kernels.lanes == 16 && tokens >= kLeastOwnTokens * threads;
  const Split channels(outputs, outputs > tokens && !keeps_tokens ? threads : 1,
                       PackedMatrix::kChannelUnit);
  const Split bands(tokens, balance(ceil_div(tokens, longest), channels.parts(), threads));
  const bool is_paired = weight.can_pair(bands.smallest());
  const auto run = [=, &weight, &layer](const Task& task) {
    const Range band = bands[task.index / channels.parts()];
    const Range range = channels[task.index % channels.parts()];
    const int64_t first = band.begin * outputs + range.begin;
    weight.multiply({.rows = task.inputs[0] + band.begin * weight.row_bytes(),
                     .count = band.size(),
                     .channels = range,
                     .bias = &layer.bias[range.begin],
                     .out = {task.out<float>() + first, outputs},
                     .scratch = task.scratch,
                     .interval = layer.interval,
                     .function = layer.function,
                     .residual = layer.has_residual ? task.in<float>(1) + first : nullptr,
                     .is_paired = is_paired});
  };
  const int64_t tasks = bands.parts() * channels.parts();
  Products products = weight.products(tokens);
  if (is_paired) {
    products.count -= products.count / paired_bytes::kGroupWords;
    return {"per_token_paired", tasks, weight.paired_scratch_bytes(bands.largest()), run, products};
  }
  return {widens(products.kind, kernels) ? "per_token_widening" : "per_token", tasks,
          weight.scratch_bytes(), run, products};
}

}  // namespace qatc::runtime
