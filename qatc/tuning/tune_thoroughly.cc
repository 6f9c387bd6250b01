#include <llvm/ADT/STLExtras.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/fit_weights.h"
#include "qatc/tuning/refit.h"
#include "qatc/tuning/search_ranges.h"
#include "qatc/tuning/smooth_tokens.h"
#include "qatc/tuning/tune.h"

namespace qatc::tuning {
namespace {

constexpr int64_t kMostSamples = 512;
constexpr Statistics::Detail kDetail{.block_depth = 1152, .places = 16384};
constexpr Thresholds kSmallGains{.of_group = 0.05, .of_model = 0.002, .is_searched_after = true};
constexpr double kWideningAllowance = 0.003;
constexpr int64_t kSamplesForTokens = 32;
/// Few tokens are tried, so a small gain may be chance.
constexpr TokenThresholds kAnyBases{
    .in_norm = 0.85, .rotated = 0.85, .rotated_large = 0.85, .multiplied = 0.85};

bool has_few_bits(const ir::Node& node) {
  if (node.is(ir::Op::FakeQuant)) return ir::Rounding::of(node).bits <= kMostNarrowBits;
  return node.def().accumulates() && node.has(&attrs::WeightScheme::bits) &&
         is_narrow(node.as<attrs::WeightScheme>());
}

/// Holds the best graph so far. Each step makes a candidate from it, which runs on the held-out
/// samples as it would be deployed, and takes its place only if it does better there.
///
/// A candidate's weights are always fitted first. Rounded to the nearest, they would add an error
/// that is drawn anew with each change of scale, and is larger than what most steps gain.
class Tuner {
 public:
  using Balance = bool (*)(ir::Graph&, GradientStatistics&, Statistics&, Thresholds);

  Tuner(const ir::Graph& folded, Samples samples)
      : samples_(std::move(samples)),
        held_out_(folded, samples_.held_out),
        best_{folded.clone(), folded.clone()},
        least_(error(folded)),
        statistics_(gather(best_.exact)) {
    if (statistics_.peaks.empty()) return;
    try {
      gradients_ = take_gradients(best_.exact);
    } catch (const Error& error) {
      warn_of_no_gradient(error);
    }
  }

  void try_weights(const char* name) {
    accepts(name, fit_weights(best_.exact, statistics_, Search::Descent));
  }

  /// The ranges are searched after `balance`, if there is one.
  void try_ranges(const char* name, Balance balance = nullptr) {
    if (gradients_.markers.empty()) return note({name, least_});
    ir::Graph exact = best_.exact.clone();
    GradientStatistics found = gradients_.moved(best_.exact, exact);
    Statistics statistics = statistics_.moved(best_.exact, exact).value();
    if (balance) {
      if (!balance(exact, found, statistics, kSmallGains)) return note({name, least_});
      found = take_gradients(exact);
    }
    search_ranges(exact, found);
    widen_ranges(exact, found, statistics, kWideningAllowance);
    if (take_if_better(name, exact, statistics)) gradients_ = std::move(found);
  }

  void try_smoothing_tokens(const char* name) {
    ir::Graph exact = best_.exact.clone();
    if (!smooth_tokens(exact, samples_.fit.spread(kSamplesForTokens), kAnyBases))
      return note({name, least_});
    Statistics statistics = gather(exact);
    // The gradient statistics are of the nodes of the graph that has gone.
    if (take_if_better(name, exact, statistics)) gradients_ = {};
  }

  void try_in_order(const char* name, std::optional<Search> search = {}) {
    constexpr int kRepeats = 8;
    samples_.fit_repeats = search ? kRepeats : 1;
    accepts(name, refit(best_.exact, best_.fitted, samples_, search));
  }

  Tuned finish() && { return std::move(best_); }

 private:
  GradientStatistics take_gradients(ir::Graph& graph) const {
    return GradientStatistics::of(graph, samples_.fit.spread(kMostSamples));
  }

  /// A range must hold all that calibration has seen, so the peaks are of the held-out samples too.
  Statistics gather(ir::Graph& graph) const {
    Statistics found = Statistics::of(graph, samples_.fit.spread(kMostSamples), kDetail);
    found.add_peaks(graph, samples_.held_out);
    return found;
  }

  double error(const ir::Graph& folded) const {
    return held_out_.compare(lower(folded.clone())).typical_noise;
  }

  bool take_if_better(const char* name, ir::Graph& exact, Statistics& statistics) {
    if (!accepts(name, fit_weights(exact, statistics, Search::Descent))) return false;
    std::swap(best_.exact, exact);
    std::swap(statistics_, statistics);
    return true;
  }

  bool accepts(const char* name, ir::Graph fitted) {
    const double found = error(fitted);
    note({name, least_, found});
    if (!best_.steps.back().kept()) return false;
    least_ = found;
    std::swap(best_.fitted, fitted);
    return true;
  }

  void note(const Step& step) {
    log_info(step.after ? sformat("{}: {:.1f} -> {:.1f} dB on the held-out samples; {}", step.name,
                                  measure::decibels(step.before), measure::decibels(*step.after),
                                  step.kept() ? "kept" : "undone")
                        : sformat("{}: nothing to change", step.name));
    best_.steps.push_back(step);
  }

  Samples samples_;
  measure::Reference held_out_;
  Tuned best_;
  double least_;
  Statistics statistics_;  // These two are of `best_.exact`.
  GradientStatistics gradients_;
};

}  // namespace

Tuned tune_thoroughly(const ir::Graph& folded, const measure::Batches& batches) {
  const Samples samples = Samples::split(batches);
  log_info(sformat("high effort: fitting to {} samples, and checking each step on {} others",
                   samples.fit.samples(), samples.held_out.samples()));
  Tuner tuner(folded, samples);
  tuner.try_weights("learn-rounding");
  tuner.try_ranges("search-ranges");
  tuner.try_ranges("equalize", equalize);
  tuner.try_ranges("smooth", smooth);
  if (llvm::any_of(folded, ir::rounds_tokens)) tuner.try_smoothing_tokens("smooth-tokens");
  tuner.try_in_order("correct-bias");
  if (llvm::any_of(folded, has_few_bits)) tuner.try_in_order("anneal-rounding", Search::Annealing);
  return std::move(tuner).finish();
}

}  // namespace qatc::tuning
