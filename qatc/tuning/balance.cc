#include "qatc/tuning/balance.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/parameters.h"
#include "qatc/tuning/weight_noise.h"

namespace qatc::tuning {
namespace {

using ir::Node;
using passes::ChannelGroup;

/// The median of the sizes that are not 0.
float median_size(Factors sizes) {
  std::erase(sizes, 0.0F);
  std::ranges::sort(sizes);
  return sizes.empty() ? 0 : sizes[sizes.size() / 2];
}

/// Each size over the median. A size of 0 says nothing about its channel, and becomes 1.
Factors relative(Factors sizes) {
  for (const float median = median_size(sizes); float& size : sizes)
    size = size > 0 ? size / median : 1;
  return sizes;
}

/// Finds one group's factors. The papers' formulas are all products of powers of a few sizes, so it
/// tries a grid of such powers, and predicts the error of each from the gradients.
class Balancer {
 public:
  Balancer(const ChannelGroup& group, const GradientStatistics& gradients,
           const Statistics& statistics)
      : group_(group),
        gradients_(gradients),
        extents_(group.channels),
        deviations_(group.channels),
        usual_(group.channels) {
    llvm::SetVector<const Node*> layers(group.producers.begin(), group.producers.end());
    layers.insert_range(group.consumers);
    for (const Node* layer : layers) {
      if (gradients.layers.contains(layer))
        weights_.emplace_back(*layer, group, gradients.layers.at(layer));
    }
    for (const auto& marker : group.markers) {
      const Peaks& peaks = statistics.peaks.at(marker.node);
      ranges_.push_back(peaks.channels());
      // Factors are made from every other batch, and judged on all. On the batches that they were
      // made from, they would promise a range that new data overruns.
      for (auto [extent, usual, deviation, range, size, channel] :
           llvm::zip_equal(extents_, usual_, deviations_, peaks.channels(2), peaks.usual_sizes(),
                           gradients.markers.at(marker.node).channels)) {
        extent = std::max({extent, -range.low, range.high});
        usual = std::max(usual, size);
        deviation = std::hypot(deviation, static_cast<float>(std::sqrt(channel.variance)));
      }
    }
  }

  double present_error(bool without_clipping) const {
    const Factors ones(group_.channels, 1);
    if (without_clipping) return error(ones);
    double total = weights_error(ones);
    for (const auto& marker : group_.markers)
      total += gradients_.markers.at(marker.node).noise(ir::quantization_of(*marker.node));
    return total;
  }

  /// The factors with the least predicted error, if that is below `least`.
  std::optional<Factors> best(double least) const {
    if (!(least > 0)) return std::nullopt;
    Factors making(group_.channels), reading(group_.channels);
    for (const WeightNoise& layer : weights_) layer.measure(making, reading);
    reading = relative(reading);
    const Factors potentials = potentials_for(making);
    std::optional<Factors> best;
    for (const Factors& sizes : {relative(extents_), relative(deviations_), relative(making)}) {
      for (const auto& [of_size, of_reading] : kPowers) {
        Factors factors;
        for (const auto [size, read] : llvm::zip_equal(sizes, reading))
          factors.push_back(
              std::clamp(std::pow(size, of_size) / std::pow(read, of_reading), 0x1p-20F, 0x1p20F));
        leave_room(factors, potentials);
        if (group_.has_ceiling) stay_under_ceiling(factors);
        if (const double found = error(factors); found < least) {
          least = found;
          best = factors;
        }
      }
    }
    return best;
  }

 private:
  // The exponents of a channel's size, and of the size of the weights that read it. The first stays
  // below 1, which would stretch each channel over the whole range and leave no room for new data.
  static constexpr std::pair<float, float> kPowers[] = {
      {0, 0.25},   {0, 0.5},   {0.25, 0}, {0.25, 0.25}, {0.25, 0.5}, {0.25, 0.75}, {0.5, 0},
      {0.5, 0.25}, {0.5, 0.5}, {0.75, 0}, {0.75, 0.25}, {0.9, 0},    {0.9, 0.1}};

  /// An estimate of each channel's peak on new data, the larger of two. One is the size of the
  /// weights that make it, times the median ratio of peak to weights. The other grows with the
  /// ratio of its peak to its usual size, since a channel that seldom fires has not shown its
  /// largest value yet.
  Factors potentials_for(Factors making) const {
    Factors ratios;
    for (const auto [extent, size] : llvm::zip_equal(extents_, making))
      ratios.push_back(size > 0 ? extent / size : 0);
    for (const float usual = median_size(ratios); float& size : making) size *= usual;
    const float top = std::ranges::max(extents_);
    for (auto [size, extent, usual] : llvm::zip_equal(making, extents_, usual_))
      size = std::max(size, usual > 0 ? std::min(top, extent * extent / usual / 2) : top);
    return making;
  }

  /// A channel that was quiet in the samples must not be blown up, since it may fire on new data.
  void leave_room(Factors& factors, const Factors& potentials) const {
    float top = 0;
    for (const auto [extent, factor] : llvm::zip_equal(extents_, factors))
      top = std::max(top, extent / factor);
    for (auto [factor, potential] : llvm::zip_equal(factors, potentials))
      factor = std::max(factor, top > 0 ? potential / top : 0);
  }

  /// A ReLU6 clamps at 6 whatever a channel's scale is. So a channel that comes near 6 is not
  /// scaled, and no other is enlarged that far.
  void stay_under_ceiling(Factors& factors) const {
    constexpr float kNear = 5;
    const float unit = factors[std::ranges::max_element(extents_) - extents_.begin()];
    for (auto [factor, extent] : llvm::zip_equal(factors, extents_))
      factor = extent >= kNear ? 1 : std::max(factor / unit, extent / kNear);
  }

  double error(const Factors& factors) const {
    double total = 0;
    for (const auto& [marker, ranges] : llvm::zip_equal(group_.markers, ranges_)) {
      const Node* node = marker.node;
      Interval range{0, 0};
      double cost = 0;
      for (const auto [channel, own, factor] :
           llvm::zip_equal(gradients_.markers.at(node).channels, ranges, factors)) {
        range = {std::min(range.low, own.low / factor), std::max(range.high, own.high / factor)};
        cost += channel.cost * factor * factor;
      }
      const double step = ir::Rounding::of(*node).covering(range).scale();
      total += cost * step * step / 12;
    }
    return total + weights_error(factors);
  }

  double weights_error(const Factors& factors) const {
    double total = 0;
    for (const WeightNoise& layer : weights_) total += layer.error(factors);
    return total;
  }

  const ChannelGroup& group_;
  const GradientStatistics& gradients_;
  Factors extents_, deviations_, usual_;
  std::vector<std::vector<Interval>> ranges_;
  std::vector<WeightNoise> weights_;
};

/// Updates the gradient statistics after a group was scaled, for later groups that share a layer
/// with it.
void rescale(GradientStatistics& gradients, const ChannelGroup& group, const Factors& factors) {
  for (auto& [layer, seen] : gradients.layers) {
    const bool makes = llvm::is_contained(group.producers, layer);
    const bool reads = llvm::is_contained(group.consumers, layer);
    for (size_t c = 0; const double factor : factors) {
      if (makes) seen.result[c].cost *= factor * factor;
      if (reads) seen.input[c].variance /= factor * factor;
      ++c;
    }
  }
  for (const auto& marker : group.markers) {
    for (auto [channel, factor] :
         llvm::zip_equal(gradients.markers.at(marker.node).channels, factors))
      channel.cost *= factor * factor;
  }
}

/// Whether a group is for `equalize`, and not for `smooth`.
bool is_equalized(const ChannelGroup& group) {
  const auto is_layer = [](const Node* node) { return node->def().rule != ir::QuantRule::None; };
  return group.is_depthwise() || (!group.needs_multiply && llvm::all_of(group.producers, is_layer));
}

bool balance(ir::Graph& graph, GradientStatistics& gradients, Statistics& statistics,
             Thresholds thresholds, bool equalizes) {
  const double least_gain = thresholds.of_model * gradients.noise();
  bool changed = false;
  for (const ChannelGroup& group : passes::channel_groups(graph)) {
    const auto has_gradients = [&](const auto& marker) {
      return gradients.markers.contains(marker.node);
    };
    if (is_equalized(group) != equalizes || !llvm::all_of(group.markers, has_gradients)) continue;
    const Balancer balancer(group, gradients, statistics);
    const double present = balancer.present_error(thresholds.is_searched_after);
    // A multiplication at run time must halve the error.
    const double share = group.needs_multiply ? 0.5 : thresholds.of_group;
    // From a float value into depthwise weights, the factors can harm no other rounding.
    const bool is_safe = group.producers.empty() && group.is_depthwise();
    const std::optional<Factors> factors =
        balancer.best(present - std::max(share * present, is_safe ? least_gain / 10 : least_gain));
    if (!factors) continue;
    log_debug(sformat("  scaled the channels of {} by {:.3g} to {:.3g}",
                      group.markers.front().node->input().describe(), std::ranges::min(*factors),
                      std::ranges::max(*factors)));
    group.rescale(graph, *factors);
    rescale(gradients, group, *factors);
    statistics.rescale(group, *factors);
    for (const auto& marker : group.markers)
      passes::set_range(graph, *marker.node, statistics.peaks.at(marker.node).seen());
    changed = true;
  }
  return changed;
}

}  // namespace

bool equalize(ir::Graph& graph, GradientStatistics& gradients, Statistics& statistics,
              Thresholds thresholds) {
  return balance(graph, gradients, statistics, thresholds, true);
}

bool smooth(ir::Graph& graph, GradientStatistics& gradients, Statistics& statistics,
            Thresholds thresholds) {
  return balance(graph, gradients, statistics, thresholds, false);
}

}  // namespace qatc::tuning
