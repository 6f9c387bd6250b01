// Where the scale of each channel is free to choose: what one layer divides by, the next can
// multiply by, and the model computes the same.
//
//   conv2d(fake_quant(conv2d_relu(x, w, b)), v)
//     ->  conv2d(fake_quant(conv2d_relu(x, w / s, b / s)), v * s)
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Values of a folded graph whose channels must be scaled together, such as a residual stream.
struct ChannelGroup {
  struct Marker {
    ir::Node* node;
    int64_t axis;
  };

  int64_t channels = 0;
  std::vector<ir::Node*> producers;  ///< Layers and gains.
  std::vector<ir::Node*> consumers;
  std::vector<Marker> markers;  ///< Never empty.

  /// Whether no producer reaches the first marker, so that scaling adds a multiply before it.
  bool needs_multiply = false;

  /// A ReLU6 stays at 6, so it is right only for channels that keep their scale or stay below it.
  bool has_ceiling = false;

  /// Whether each row of the consumers' weights reads one channel. Their scales then take up any
  /// factors without loss.
  bool is_depthwise() const;

  /// Divides each channel by its factor, which must be positive. The ranges are left as they are.
  void rescale(ir::Graph& graph, std::span<const float> factors) const;
};

std::vector<ChannelGroup> channel_groups(ir::Graph& graph);

/// The channel of its input that `column` of `row` of a layer's weight is for.
int64_t input_channel(const ir::Node& layer, int64_t row, int64_t column);

}  // namespace qatc::passes
