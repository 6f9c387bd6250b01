#include "passes/correct_bias.h"

#include "compiler/ir/rounding.h"
#include "passes/channel_group.h"
#include "passes/parameters.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;

/// `sums` has one for each channel, and then the count. In double, so that the result does not
/// depend on the CPU that converts.
Tensor corrected(const Node& layer, std::span<const float> sums) {
  const Tensor& weight = layer.operand(1)->value();
  const Tensor rounded = nearest_weights(layer).values;
  const int64_t columns = weight.shape()[1];
  const int64_t taps = element_count(std::span(weight.shape()).subspan(2));
  const auto conv = layer.as<attrs::Conv>();
  if (std::ssize(sums) != columns * conv.groups + 1)
    fail("{}: the means of its input do not fit its weights", layer.describe());
  // Each result of a transposed convolution meets only some of the taps.
  const double count = double{sums.back()} *
                       static_cast<double>(conv.transposed ? conv.stride[0] * conv.stride[1] : 1);

  const float* exact = weight.values<float>().data();
  const float* nearest = rounded.values<float>().data();
  const Tensor bias = bias_of(layer).clone();
  for (int64_t row = 0; float& term : bias.values<float>()) {
    double shift = 0;
    for (const double sum : sums.subspan(input_channel(layer, row++, 0), columns)) {
      for (int64_t tap = 0; tap < taps; ++tap) shift += sum * (*exact++ - *nearest++);
    }
    term = static_cast<float>(term + shift / count);
  }
  return bias;
}

}  // namespace

void correct_bias(ir::Graph& graph) {
  for (Node& layer : graph) {
    if (!layer.def().accumulates() || !ir::observes_channels(layer.input())) continue;
    Node& observer = layer.input();
    const Tensor sums =
        observer.operand(2) ? observer.operand(2)->value().cast(DType::F32) : Tensor();
    graph.set_operand(layer, 0, observer.input());
    graph.erase_if_dead(observer);
    if (sums.size() > 0 && sums.values<float>().back() >= kLeastPlacesForBias &&
        layer.has(&attrs::WeightScheme::bits))
      set_parameter(graph, layer, 2, corrected(layer, sums.values<float>()));
  }
}

}  // namespace qatc::passes
