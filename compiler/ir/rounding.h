// What the markers `observe` and `fake_quant` say about how an activation is rounded.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"
#include "runtime/base/arithmetic.h"

namespace qatc::ir {

/// The least power of two that is not below `scale`.
float power_of_two_from(float scale);

/// A marker's attributes of the same names.
struct Rounding {
  int32_t bits;
  bool power_of_two;
  bool symmetric = false;

  static Rounding of(const Node& marker);

  /// Equation (2). A power of two widens both ends alike, so the zero point stays.
  Quantization covering(Interval range) const;

  /// For a search of ranges: `range` with one end moved. The other end of a symmetric one follows,
  /// since the farther of the two sets the scale.
  Interval with_end(Interval range, float Interval::* end, float value) const;
};

/// Nothing, if the marker has seen no data.
std::optional<Interval> range_of(const Node& marker);

/// For a marker that has seen data.
Quantization quantization_of(const Node& marker);

/// The `fake_quant` whose scale `value` has, or null if it is not rounded.
const Node* marker_of(const Node& value);

/// Whether a layer that is not lowered yet is to round each token by its own range.
inline bool rounds_tokens(const Node& layer) { return layer.has(&attrs::TokenScheme::bits); }

/// The places of a layer's weights among its operands.
std::vector<size_t> weights_of(const Node& layer);

/// Whether a marker gathers the centre for such layers, and rounds nothing itself.
bool observes_mean(const Node& node);

/// The observer that sums each input channel of one static layer, and rounds nothing either. Its
/// range stays empty, and the names of its state start with the prefix.
constexpr std::string_view kChannelMeanObserver = "channel_mean";
constexpr std::string_view kChannelMeanPrefix = "qatc.mean_";
bool observes_channels(const Node& node);

/// The axis that such an observer keeps, counted from the end.
int64_t observed_axis(const Node& observer);

}  // namespace qatc::ir
