#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/fit_weights.h"
#include "qatc/tuning/reduce_range.h"
#include "qatc/tuning/search_ranges.h"
#include "qatc/tuning/smooth_tokens.h"
#include "qatc/tuning/tune.h"

namespace qatc::tuning {
namespace {

constexpr int64_t kSamplesGathered = 64;
constexpr int64_t kSamplesForGradients = 8;
constexpr int64_t kSamplesForTokens = 8;
/// With fewer batches, a channel's peak on new data cannot be estimated.
constexpr size_t kLeastBatchesForRanges = 8;

/// Gradients from so few samples are noisy, so only a large predicted gain counts.
constexpr Thresholds kLargeGains{.of_group = 0.2, .of_model = 0.02, .is_searched_after = false};
constexpr double kWideningAllowance = 0.02;

/// The default model is also the fast one, so what costs time must gain much. A large layer
/// hardly notices a transform, and can turn the gain into speed.
constexpr TokenThresholds kCheapBases{
    .in_norm = 0.85, .rotated = 0.5, .rotated_large = 0.75, .multiplied = 0};

/// Fitting the weights alone usually leaves less than this share of the noise.
constexpr double kUsualShareLeft = 0.5;

/// Of the noise that tuning has taken off, the share that may come back for speed. The noise of
/// reduced ranges is only predicted, so there is a second try.
constexpr double kSharesSpent[] = {0.9, 0.45};
/// No speed is worth more noise than this, which is 20 dB, however bad the untuned model was.
constexpr double kMostNoiseForSpeed = 0.01;
/// With less room than this factor, which is 1 dB, too few layers gain to be worth another fit.
constexpr double kLeastRoom = 1.26;

struct Candidate {
  Tuned tuned;
  Statistics statistics;  ///< Of `tuned.exact`.
  double noise = 0;
};

Candidate fitted(ir::Graph exact, Statistics statistics) {
  ir::Graph rounded = fit_weights(exact, statistics, Search::NearestPlane);
  return {{std::move(exact), std::move(rounded)}, std::move(statistics)};
}

Candidate with_old_ranges(const ir::Graph& folded, const Statistics& known) {
  ir::Graph exact = folded.clone();
  Statistics statistics = known.moved(folded, exact).value();
  return fitted(std::move(exact), std::move(statistics));
}

/// Equalizes, widens the ranges and fits the weights. It gives nothing without enough batches or
/// without gradients.
std::optional<Candidate> with_new_ranges(const ir::Graph& folded, const Statistics& known,
                                         const measure::Batches& batches) {
  if (known.peaks.empty() || known.peaks.begin()->second.batches() < kLeastBatchesForRanges)
    return std::nullopt;
  ir::Graph exact = folded.clone();
  Statistics statistics = known.moved(folded, exact).value();
  GradientStatistics gradients;
  try {
    gradients = GradientStatistics::of(exact, batches.spread(kSamplesForGradients));
  } catch (const Error& error) {
    warn_of_no_gradient(error);
    return std::nullopt;
  }
  equalize(exact, gradients, statistics, kLargeGains);
  widen_ranges(exact, gradients, statistics, kWideningAllowance);
  return fitted(std::move(exact), std::move(statistics));
}

double noise_of(const Tuned& tuned, const measure::Reference& reference) {
  return reference.compare(lower(tuned.fitted.clone())).typical_noise;
}

/// Trades accuracy for speed, but keeps the noise below `plain`, which is that without tuning.
std::optional<Tuned> faster(const Candidate& best, double plain,
                            const measure::Reference& reference) {
  const double most = std::min(plain, kMostNoiseForSpeed);
  if (!(best.noise * kLeastRoom < most)) return std::nullopt;
  const RangeReducer reducer(best.tuned, reference.batches().spread(kSamplesForGradients));
  for (const double share : kSharesSpent) {
    std::optional<Tuned> reduced =
        reducer.reduced(1 + share * (most / best.noise - 1), best.statistics);
    if (!reduced) break;
    const double noise = noise_of(*reduced, reference);
    log_debug(sformat("reducing ranges: {:.1f} -> {:.1f} dB; {}", measure::decibels(best.noise),
                      measure::decibels(noise), noise < most ? "kept" : "undone"));
    if (noise < most) return reduced;
  }
  return std::nullopt;
}

}  // namespace

ir::Graph quickly_smoothed(const ir::Graph& folded, const measure::Batches& batches) {
  ir::Graph smoothed = folded.clone();
  smooth_tokens(smoothed, batches.spread(kSamplesForTokens), kCheapBases);
  return smoothed;
}

Statistics quick_statistics(ir::Graph& smoothed, const measure::Batches& batches) {
  return Statistics::of(smoothed, batches.spread(kSamplesGathered),
                        {.block_depth = 576, .places = 8192});
}

Tuned tune_quickly(const ir::Graph& folded, const ir::Graph& smoothed, const Statistics& statistics,
                   const measure::Reference& reference, Chosen chosen) {
  Candidate best{{folded.clone(), folded.clone()}};
  const double plain = best.noise = noise_of(best.tuned, reference);
  const auto consider = [&](std::string_view name, Candidate candidate) {
    candidate.noise = noise_of(candidate.tuned, reference);
    const bool is_better = candidate.noise < best.noise;
    log_debug(sformat("fitting {}: {:.1f} -> {:.1f} dB; {}", name, measure::decibels(best.noise),
                      measure::decibels(candidate.noise), is_better ? "kept" : "undone"));
    if (is_better) std::swap(best, candidate);
  };
  if (auto both =
          chosen.ranges ? std::nullopt : with_new_ranges(smoothed, statistics, reference.batches()))
    consider("ranges and weights", std::move(*both));
  // A new range can do worse by chance: all pixels of a flat background get the same rounding
  // error. If the gain is smaller than usual, the old ranges get their try too.
  if (best.noise > kUsualShareLeft * plain)
    consider("weights", with_old_ranges(smoothed, statistics));
  if (auto reduced = chosen.token_bits ? std::nullopt : faster(best, plain, reference))
    return std::move(*reduced);
  return std::move(best.tuned);
}

}  // namespace qatc::tuning
