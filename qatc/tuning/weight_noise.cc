#include "qatc/tuning/weight_noise.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>

#include "qatc/tuning/learn_rounding.h"

namespace qatc::tuning {

WeightNoise::WeightNoise(const ir::Node& layer, const passes::ChannelGroup& group,
                         const GradientStatistics::Layer& seen)
    : scheme_(layer.as<attrs::WeightScheme>()),
      seen_(seen),
      makes_(llvm::is_contained(group.producers, &layer)),
      reads_(llvm::is_contained(group.consumers, &layer)),
      columns_(layer.operand(1)->type().shape[1]),
      taps_(element_count(std::span(layer.operand(1)->type().shape).subspan(2))),
      order_(is_narrow(scheme_) ? 4 : 16) {
  const Tensor& weight = layer.operand(1)->value();
  raised_.resize(weight.size() / taps_);
  for (int64_t i = 0; const double value : weight.values<float>())
    raised_[i++ / taps_] += raised(value);
  for (int64_t row = 0; row < weight.shape()[0]; ++row)
    first_inputs_.push_back(passes::input_channel(layer, row, 0));
}

void WeightNoise::measure(Factors& making, Factors& reading) const {
  std::vector<double> columns(seen_.input.size());
  for (size_t row = 0; row < first_inputs_.size(); ++row) {
    const std::span<const double> weights = row_of(row);
    const double sum = std::reduce(weights.begin(), weights.end());
    if (makes_) making[row] = std::max(making[row], static_cast<float>(root(sum)));
    // With a scale for each row, only a weight's size relative to its row matters.
    const double unit = scheme_.per_channel && sum > 0 ? sum : 1;
    for (int64_t c = first_inputs_[row]; const double weight : weights)
      columns[c++] += weight / unit;
  }
  for (size_t c = 0; reads_ && c < columns.size(); ++c)
    reading[c] = std::max(reading[c], static_cast<float>(root(columns[c])));
}

double WeightNoise::error(const Factors& factors) const {
  std::vector<double> growth, variances;
  for (const auto [c, input] : llvm::enumerate(seen_.input)) {
    const double factor = reads_ ? factors[c] : 1;
    growth.push_back(raised(factor));
    variances.push_back(input.variance / (factor * factor));
  }
  double by_row = 0, gains = 0, widest = 0;
  for (size_t row = 0; row < first_inputs_.size(); ++row) {
    const double divisor = makes_ ? factors[row] : 1;
    const double* variance = &variances[first_inputs_[row]];
    const double size = root(std::transform_reduce(row_of(row).begin(), row_of(row).end(),
                                                   &growth[first_inputs_[row]], 0.0)) /
                        divisor;
    const double gain =
        std::reduce(variance, variance + columns_) * seen_.result[row].cost * divisor * divisor;
    by_row += gain * size * size;
    gains += gain;
    widest = std::max(widest, size);
  }
  // Normally distributed weights are best clipped at about 2.2 times the fourth root of their mean
  // fourth power.
  const double reach =
      is_narrow(scheme_) ? std::min(1.0, 2.2 / root(static_cast<double>(columns_ * taps_))) : 1;
  const double step = reach / scheme_.top();
  // Learned rounding leaves about 0.3 of the error of nearest rounding. For narrow weights, the
  // error of clipping takes that gain back.
  const double left = is_narrow(scheme_) ? 1 : 0.3;
  return left * (scheme_.per_channel ? by_row : gains * widest * widest) *
         static_cast<double>(taps_) * step * step / 12;
}

}  // namespace qatc::tuning
