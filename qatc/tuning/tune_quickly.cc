#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/fit_weights.h"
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

/// The default model is also the fast one, so what costs time must gain much.
constexpr TokenThresholds kCheapBases{.in_norm = 0.85, .rotated = 0.5, .multiplied = 0};

/// Fitting the weights alone usually leaves less than this share of the noise.
constexpr double kUsualShareLeft = 0.5;

/// Equalizes, widens the ranges and fits the weights. It gives nothing without enough batches or
/// without gradients.
std::optional<Tuned> with_new_ranges(const ir::Graph& folded, const Statistics& known,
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
  ir::Graph fitted = fit_weights(exact, statistics, Search::NearestPlane);
  return Tuned{std::move(exact), std::move(fitted)};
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
                   const measure::Reference& reference, bool keeps_ranges) {
  const auto noise_of = [&](const Tuned& tuned) {
    return reference.compare(lower(tuned.fitted.clone())).typical_noise;
  };
  Tuned best{folded.clone(), folded.clone()};
  const double plain = noise_of(best);
  double least = plain;
  const auto consider = [&](std::string_view name, Tuned candidate) {
    const double noise = noise_of(candidate);
    log_debug(sformat("fitting {}: {:.1f} -> {:.1f} dB; {}", name, measure::decibels(least),
                      measure::decibels(noise), noise < least ? "kept" : "undone"));
    if (!(noise < least)) return;
    least = noise;
    std::swap(best, candidate);
  };
  if (auto both =
          keeps_ranges ? std::nullopt : with_new_ranges(smoothed, statistics, reference.batches()))
    consider("ranges and weights", std::move(*both));
  // A new range can do worse by chance: all pixels of a flat background get the same rounding
  // error. If the gain is smaller than usual, the old ranges get their try too.
  if (least > kUsualShareLeft * plain)
    consider("weights",
             {smoothed.clone(), fit_weights(smoothed, statistics, Search::NearestPlane)});
  return best;
}

}  // namespace qatc::tuning
