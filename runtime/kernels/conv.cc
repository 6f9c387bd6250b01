// Which algorithm a convolution gets.
#include "runtime/kernels/conv.h"

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// The largest |sum of input * weight| that any uint8 input can give.
int64_t largest_raw_sum(const ConvLayer& layer) {
  const auto weights = layer.weight.values<int8_t>();
  int64_t largest = 0;
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    int32_t sum = 0;
    int32_t magnitude = 0;
    for (const int8_t weight : weights.subspan(c * layer.depth(), layer.depth())) {
      sum += weight;
      magnitude += std::abs(weight);
    }
    largest = std::max(largest, (int64_t{magnitude} + std::abs(sum)) / 2);
  }
  return 255 * largest;
}

/// The transforms scale a sum by 2^`lost_bits` times an odd number, and int32 keeps the rest.
bool fits_winograd(const ConvLayer& layer, const Kernels& kernels, int lost_bits) {
  const Window& window = layer.window;
  return !layer.is_float() && layer.groups == 1 && window.kernel == Pair{3, 3} &&
         window.stride == Pair{1, 1} && window.dilation == Pair{1, 1} &&
         layer.group_inputs() >= 2 * kernels.lanes && layer.depth() < (1 << 23) &&
         largest_raw_sum(layer) < int64_t{1} << (31 - lost_bits);
}

/// A layer's time, in units of one direct multiply-accumulate. The work overlaps with reading the
/// weights, which at batch 1 come from memory.
double cost(ConvAlgorithm algorithm, const ConvLayer& layer, const Image& out,
            const Kernels& kernels) {
  constexpr double kByteFromMemory = 6;
  constexpr double kInputTransform = 4;  // For each coefficient and channel.
  constexpr double kOutputTransform = 5;
  const auto inputs = static_cast<double>(layer.group_inputs());
  const auto outputs = static_cast<double>(layer.outputs());
  const double speed = static_cast<double>(kernels.lanes) / 8 * (kernels.has_dot_product ? 2 : 1);
  if (algorithm == ConvAlgorithm::Direct) {
    return 9 * inputs * outputs *
           std::max(static_cast<double>(out.pixels()), kByteFromMemory * speed);
  }
  const int64_t m = algorithm == ConvAlgorithm::Winograd4 ? 4 : 2;
  const auto tiles =
      static_cast<double>(out.batch * ceil_div(out.height, m) * ceil_div(out.width, m));
  const double product = kernels.has_dot_product ? 2 : 1.25;  // Of int16, against one of bytes.
  const double products = inputs * outputs * std::max(tiles * product, 2 * kByteFromMemory * speed);
  const double transforms = tiles * (inputs * kInputTransform + outputs * kOutputTransform) *
                            (kernels.has_dot_product ? 2 : 1);
  return static_cast<double>((m + 2) * (m + 2)) * (products + transforms);
}

}  // namespace

bool can_run(ConvAlgorithm algorithm, const ConvLayer& layer, const Kernels& kernels) {
  if (kernels.lanes == 0) return algorithm == ConvAlgorithm::Reference;
  switch (algorithm) {
    case ConvAlgorithm::Depthwise:
      return layer.group_inputs() == 1 && layer.group_outputs() == 1 && !layer.is_float() &&
             layer.epilogue.kind != Epilogue::Kind::QuantizedAdd;
    case ConvAlgorithm::Winograd2:
      return fits_winograd(layer, kernels, 2);
    case ConvAlgorithm::Winograd4:
      return fits_winograd(layer, kernels, 6);
    default:
      return true;
  }
}

ConvAlgorithm choose_algorithm(const ConvLayer& layer, const ConvProblem& problem,
                               const Kernels& kernels) {
  using enum ConvAlgorithm;
  if (kernels.lanes == 0) return Reference;
  if (layer.groups > 1 && can_run(Depthwise, layer, kernels)) return Depthwise;
  if (kernels.has_tiles) return Direct;  // Tiles multiply bytes alone, and 8 times as fast.
  std::array candidates = {Direct, Winograd2, Winograd4};
  std::ranges::sort(candidates, {},
                    [&](ConvAlgorithm each) { return cost(each, layer, problem.out, kernels); });
  return *std::ranges::find_if(candidates,
                               [&](ConvAlgorithm each) { return can_run(each, layer, kernels); });
}

std::unique_ptr<PackedConv> pack(ConvAlgorithm algorithm, const ConvLayer& layer,
                                 const Kernels& kernels) {
  switch (algorithm) {
    case ConvAlgorithm::Direct:
      return pack_direct(layer, kernels);
    case ConvAlgorithm::Depthwise:
      return pack_depthwise(layer, kernels);
    case ConvAlgorithm::Winograd2:
      return pack_winograd(layer, kernels, 2);
    case ConvAlgorithm::Winograd4:
      return pack_winograd(layer, kernels, 4);
    default:
      return reference_conv(layer);
  }
}

}  // namespace qatc::runtime
