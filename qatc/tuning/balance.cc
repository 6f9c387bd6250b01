#include "qatc/tuning/balance.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/channel_group.h"
#include "passes/weight_scales.h"

namespace qatc::tuning {
namespace {

using ir::Node;
using passes::ChannelGroup;

using Factors = std::vector<float>;

/// Divides by the median, and gives that to the channels of no size, of which nothing is known.
Factors relative(Factors sizes) {
  Factors known = sizes;
  std::erase(known, 0.0F);
  std::ranges::sort(known);
  for (float& size : sizes) size = size > 0 ? size / known[known.size() / 2] : 1;
  return sizes;
}

/// The error from rounding the weights of one layer that makes a group's channels, or reads them.
class WeightNoise {
 public:
  WeightNoise(const Node& layer, const ChannelGroup& group, const Survey::Layer& seen)
      : scheme_(passes::WeightScheme::of(layer)), seen_(seen),
        makes_(llvm::is_contained(group.producers, &layer)), reads_(llvm::is_contained(group.consumers, &layer)) {
    const Tensor& weight = layer.operand(1)->value();
    columns_ = weight.shape()[1];
    taps_ = weight.size() / (weight.shape()[0] * columns_);
    largest_.resize(weight.size() / taps_);
    for (int64_t i = 0; float& most : largest_) {
      for (const float value : weight.values<float>().subspan(i++ * taps_, taps_)) most = std::max(most, std::abs(value));
    }
    for (int64_t row = 0; row < weight.shape()[0]; ++row) first_inputs_.push_back(passes::input_channel(layer, row, 0));
  }

  /// Raises each channel's entry to the largest weight that makes it, and that reads it.
  void measure(Factors& making, Factors& reading) const {
    for (size_t row = 0; row < first_inputs_.size(); ++row) {
      const std::span<const float> weights = row_of(row);
      const float most = std::ranges::max(weights);
      if (makes_) making[row] = std::max(making[row], most);
      // With a scale for each row, a weight is large or small beside the others of its row.
      const float unit = scheme_.per_channel ? most : 1;
      for (int64_t c = first_inputs_[row]; const float weight : weights) {
        if (reads_ && unit > 0) reading[c] = std::max(reading[c], weight / unit);
        ++c;
      }
    }
  }

  double error(const Factors& factors) const {
    double by_row = 0, gains = 0, widest = 0;
    for (size_t row = 0; row < first_inputs_.size(); ++row) {
      const double divisor = makes_ ? factors[row] : 1;
      double most = 0, power = 0;
      for (int64_t c = first_inputs_[row]; const double weight : row_of(row)) {
        const double factor = reads_ ? factors[c] : 1;
        most = std::max(most, weight * factor / divisor);
        power += seen_.input[c++].power / (factor * factor);
      }
      const double gain = power * seen_.result[row].cost * divisor * divisor;
      by_row += gain * most * most;
      gains += gain;
      widest = std::max(widest, most);
    }
    return (scheme_.per_channel ? by_row : gains * widest * widest) * static_cast<double>(taps_) / (12.0 * scheme_.top() * scheme_.top());
  }

 private:
  std::span<const float> row_of(size_t row) const { return std::span(largest_).subspan(row * columns_, columns_); }

  passes::WeightScheme scheme_;
  const Survey::Layer& seen_;
  bool makes_, reads_;
  int64_t columns_, taps_;
  std::vector<float> largest_;  // Over the taps.
  std::vector<int64_t> first_inputs_;
};

/// Finds one group's factors. The papers' formulas are all products of powers of three sizes, so it
/// tries a grid of such powers, and predicts the error of each from the survey.
class Balancer {
 public:
  Balancer(const ChannelGroup& group, const Survey& survey) : group_(group), survey_(survey), extents_(group.channels) {
    llvm::SetVector<const Node*> layers(group.producers.begin(), group.producers.end());
    layers.insert_range(group.consumers);
    for (const Node* layer : layers) {
      if (survey.layers.contains(layer)) weights_.emplace_back(*layer, group, survey.layers.at(layer));
    }
    for (const auto& marker : group.markers) {
      for (auto [extent, channel] : llvm::zip_equal(extents_, survey.markers.at(marker.node).channels))
        extent = std::max({extent, -channel.low, channel.high});
    }
  }

  /// Nothing, unless the error falls to `share` of what it is.
  std::optional<Factors> best(double share) const {
    Factors making(group_.channels), reading(group_.channels);
    for (const WeightNoise& layer : weights_) layer.measure(making, reading);
    reading = relative(reading);
    std::optional<Factors> best;
    double least = share * error(Factors(group_.channels, 1));
    for (const Factors& sizes : {relative(extents_), relative(making)}) {
      for (const auto& [of_size, of_reading] : kPowers) {
        Factors factors;
        for (const auto [size, read] : llvm::zip_equal(sizes, reading))
          factors.push_back(std::clamp(std::pow(size, of_size) / std::pow(read, of_reading), 0x1p-20F, 0x1p20F));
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
  // None takes a channel all the way to the range's end, since new data will reach further.
  static constexpr std::pair<float, float> kPowers[] = {{0, 0.25}, {0, 0.5}, {0.25, 0}, {0.25, 0.25}, {0.25, 0.5}, {0.25, 0.75},
      {0.5, 0}, {0.5, 0.25}, {0.5, 0.5}, {0.75, 0}, {0.75, 0.25}, {0.9, 0}, {0.9, 0.1}};

  /// The widest channel keeps its size, and so does each that comes near the ceiling.
  void stay_under_ceiling(Factors& factors) const {
    constexpr float kNear = 5;
    const float unit = factors[std::ranges::max_element(extents_) - extents_.begin()];
    for (auto [factor, extent] : llvm::zip_equal(factors, extents_))
      factor = extent >= kNear ? 1 : std::max(factor / unit, extent / kNear);
  }

  double error(const Factors& factors) const {
    double total = 0;
    for (const auto& [node, axis] : group_.markers) {
      Interval range{0, 0};
      double cost = 0;
      for (const auto [channel, factor] : llvm::zip_equal(survey_.markers.at(node).channels, factors)) {
        range = {std::min(range.low, channel.low / factor), std::max(range.high, channel.high / factor)};
        cost += channel.cost * factor * factor;
      }
      const double step = ir::Rounding::of(*node).covering(range).scale();
      total += cost * step * step / 12;
    }
    // A channel's power is a sum over batches, as its cost is, and should be a mean.
    for (const WeightNoise& layer : weights_) total += layer.error(factors) / survey_.batches;
    return total;
  }

  const ChannelGroup& group_;
  const Survey& survey_;
  Factors extents_;
  std::vector<WeightNoise> weights_;
};

/// Keeps the survey true for the groups that share a layer with this one.
void rescale(Survey& survey, const ChannelGroup& group, const Factors& factors) {
  for (auto& [layer, seen] : survey.layers) {
    const bool makes = llvm::is_contained(group.producers, layer);
    const bool reads = llvm::is_contained(group.consumers, layer);
    for (size_t c = 0; const double factor : factors) {
      if (makes) seen.result[c].cost *= factor * factor;
      if (reads) seen.input[c].power /= factor * factor;
      ++c;
    }
  }
}

bool is_between_layers(const ChannelGroup& group) {
  const auto is_layer = [](const Node* node) { return node->def().rule != ir::QuantRule::None; };
  return !group.producers.empty() && llvm::all_of(group.producers, is_layer);
}

bool balance(ir::Graph& graph, Survey& survey, bool between_layers) {
  bool changed = false;
  for (const ChannelGroup& group : passes::channel_groups(graph)) {
    const auto is_surveyed = [&](const auto& marker) { return survey.markers.contains(marker.node); };
    if (is_between_layers(group) != between_layers || !llvm::all_of(group.markers, is_surveyed)) continue;
    // A multiply of its own has to earn its time.
    const std::optional<Factors> factors = Balancer(group, survey).best(group.producers.empty() ? 0.5 : 0.9);
    if (!factors) continue;
    log_debug(sformat("  scaled the channels of {} by {:.3g} to {:.3g}", group.markers.front().node->input().describe(),
                      std::ranges::min(*factors), std::ranges::max(*factors)));
    group.rescale(graph, *factors);
    rescale(survey, group, *factors);
    changed = true;
  }
  return changed;
}

}  // namespace

bool equalize(ir::Graph& graph, Survey survey) { return balance(graph, survey, true); }

bool smooth(ir::Graph& graph, Survey survey) { return balance(graph, survey, false); }

}  // namespace qatc::tuning
