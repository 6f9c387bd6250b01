#include "qatc/tuning/gradient_statistics.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/channel_group.h"
#include "qatc/progress.h"
#include "qatc/tuning/peaks.h"

namespace qatc::tuning {
namespace {

using ir::Node;

/// A float's sign, exponent and first four bits of fraction are the number of its bin.
constexpr int kDroppedBits = 19;

uint32_t bin_of(float value) { return std::bit_cast<uint32_t>(value) >> kDroppedBits; }

/// Until `finish`, a variance is the mean square.
void add_values(Channels& channels, int64_t axis, const Tensor& values, double batches) {
  channels.resize(values.shape()[axis]);
  const float* x = values.values<float>().data();
  const double share =
      static_cast<double>(channels.size()) / static_cast<double>(values.size()) / batches;
  measure::for_each_run(values.shape(), axis, [&](int64_t c, int64_t first, int64_t count) {
    Channel channel = channels[c];
    for (const float value : std::span(x + first, count)) {
      channel.mean += share * value;
      channel.variance += share * value * value;
    }
    channels[c] = channel;
  });
}

void finish(Channels& channels) {
  for (Channel& channel : channels)
    channel.variance = std::max(channel.variance - channel.mean * channel.mean, 0.0);
}

/// Only where `exact` is not 0, if it is given: a zero is rounded without error.
void add_costs(Channels& channels, int64_t axis, const Tensor& gradient,
               const float* exact = nullptr) {
  channels.resize(gradient.shape()[axis]);
  const float* g = gradient.values<float>().data();
  measure::for_each_run(gradient.shape(), axis, [&](int64_t c, int64_t first, int64_t count) {
    double cost = 0;
    for (int64_t i = first; i < first + count; ++i)
      cost += double{g[i]} * g[i] * static_cast<double>(!exact || exact[i] != 0);
    channels[c].cost += cost;
  });
}

}  // namespace

void GradientHistogram::add_batch(const Tensor& values, const Tensor& gradient) {
  std::vector<Bin> bins(size_t{1} << (32 - kDroppedBits));
  for (const auto [x, g] : llvm::zip_equal(values.values<float>(), gradient.values<float>())) {
    Bin& bin = bins[bin_of(x)];
    bin = {std::copysign(std::max(std::abs(x), std::abs(bin.farthest)), x), bin.count + 1,
           bin.gradient + g, bin.moment + g * x, bin.square + g * g};
  }
  std::erase_if(bins, [](const Bin& bin) { return bin.farthest == 0; });
  bins.shrink_to_fit();
  batches_.push_back(std::move(bins));
}

// Rounding errors are independent, so their squares add. Those of clipping, and of what rounds to
// 0, all point one way, so they add first and are squared then. Clipping is also charged at the
// mean gradient: it can wake what a ReLU or a saturated softmax hides from a value's own.
double GradientHistogram::error(const Quantization& q) const {
  const double step = q.scale();
  const double low = -q.zero_point * step;
  const double high = low + ((1 << q.bits) - 1) * step;
  double total = 0;
  for (const std::vector<Bin>& bins : batches_) {
    double shift = 0, cut = 0, counts = 0, squares = 0;
    for (const auto [x, count, gradient, moment, square] : bins) {
      counts += count;
      squares += square;
      if (x > high + step / 2 || x < low - step / 2) {
        const double end = x > high ? high : low;
        shift += end * gradient - moment;
        cut += count * (x - end) * (x - end);
      } else if (std::abs(x) < step / 2) {
        shift -= moment;
        continue;
      }
      total += square * step * step / 12;
    }
    total += shift * shift + cut * squares / std::max(counts, 1.0);
  }
  return total;
}

std::vector<float> GradientHistogram::ends() const {
  std::map<uint32_t, float> farthest;
  for (const std::vector<Bin>& bins : batches_) {
    for (const Bin& bin : bins) {
      float& end = farthest[bin_of(bin.farthest)];
      if (std::abs(bin.farthest) > std::abs(end)) end = bin.farthest;
    }
  }
  std::vector<float> ends = {0};
  llvm::append_range(ends, llvm::make_second_range(farthest));
  std::ranges::sort(ends);
  return ends;
}

float GradientHistogram::overshoot(float sign) const {
  std::vector<float> peaks;
  for (const std::vector<Bin>& bins : batches_) {
    float& peak = peaks.emplace_back();
    for (const Bin& bin : bins) peak = std::max(peak, sign * bin.farthest);
  }
  return sign * expected_overshoot(std::move(peaks));
}

double GradientStatistics::Marker::noise(const Quantization& q) const {
  double cost = 0;
  for (const Channel& channel : channels) cost += channel.cost;
  return cost * q.scale() * q.scale() / 12;
}

double GradientStatistics::noise() const {
  // In the order of addresses, the last bits of the sum would change from run to run.
  std::vector<double> terms;
  for (const auto& [node, marker] : markers)
    terms.push_back(marker.noise(ir::quantization_of(*node)));
  std::erase_if(terms, [](double term) { return !std::isfinite(term); });
  std::ranges::sort(terms);
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

GradientStatistics GradientStatistics::of(ir::Graph& graph, const measure::Batches& batches) {
  llvm::DenseMap<const Node*, int64_t> axes;
  for (const passes::ChannelGroup& group : passes::channel_groups(graph)) {
    for (const auto& [marker, axis] : group.markers) axes[marker] = axis;
  }
  GradientStatistics gradients;
  const auto count = static_cast<double>(batches.count());
  const auto visit = [&](const Node& node, const eval::Derivatives& found) {
    const Tensor& input = found.operands[0];
    if (node.is(ir::Op::FakeQuant)) {
      Marker& marker = gradients.markers[&node];
      marker.values.add_batch(input, found.by_result);
      if (!axes.contains(&node)) {
        return add_costs(marker.channels, 0, found.by_result.reshaped({1, input.size()}),
                         input.values<float>().data());
      }
      add_values(marker.channels, axes[&node], input, count);
      add_costs(marker.channels, axes[&node], found.by_result, input.values<float>().data());
    } else if (node.def().accumulates() && node.has(&attrs::WeightScheme::bits)) {
      add_values(gradients.layers[&node].input, measure::channel_axis(node), input, count);
      add_costs(gradients.layers[&node].result, measure::channel_axis(node), found.by_result);
    }
  };
  Progress progress("taking gradients", static_cast<int64_t>(batches.count()));
  for (size_t i = 0; i < batches.count(); ++i) {
    measure::probe(graph, batches[i], i, visit);
    progress.advance(1);
  }
  for (auto& entry : gradients.markers) finish(entry.second.channels);
  for (auto& entry : gradients.layers) finish(entry.second.input);
  return gradients;
}

GradientStatistics GradientStatistics::moved(const ir::Graph& from, const ir::Graph& to) const {
  GradientStatistics gradients;
  for (const auto& [old, twin] : llvm::zip_equal(from, to)) {
    if (markers.contains(&old)) gradients.markers[&twin] = markers.at(&old);
    if (layers.contains(&old)) gradients.layers[&twin] = layers.at(&old);
  }
  return gradients;
}

void warn_of_no_gradient(const Error& error) {
  log_warning(
      sformat("ranges and channel scales stay as they are, because the model has no gradient: {}",
              error.what()));
}

}  // namespace qatc::tuning
