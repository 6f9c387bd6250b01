#include "qatc/tuning/tune.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/learn_rounding.h"
#include "qatc/tuning/search_ranges.h"
#include "qatc/tuning/smooth_tokens.h"

namespace qatc::tuning {
namespace {

bool has_narrow_weights(const ir::Node& node) {
  return node.def().accumulates() && node.has(&attrs::WeightScheme::bits) &&
         is_narrow(node.as<attrs::WeightScheme>());
}

/// Holds the best graph so far. Each step makes a candidate from it, which runs on the held-out
/// samples as it would be deployed, and takes its place only if it does better there.
class Tuner {
 public:
  Tuner(const ir::Graph& folded, Samples samples)
      : original_(folded),
        samples_(std::move(samples)),
        best_{folded.clone(), folded.clone()},
        least_(error(folded)) {
    if (llvm::none_of(folded, [](const ir::Node& node) { return node.is(ir::Op::FakeQuant); }))
      return;
    try {
      survey_ = survey(best_.exact);
    } catch (const Error& error) {
      log_warning(sformat(
          "ranges and channel scales stay as they are, because the model has no gradient: {}",
          error.what()));
    }
  }

  /// `change` edits a graph whose weights are not rounded yet. The ranges are searched after it.
  void try_ranges(const char* name, bool (*change)(ir::Graph&, Survey) = nullptr) {
    if (survey_.markers.empty()) return note({name, least_});
    ir::Graph exact = best_.exact.clone();
    Survey found = survey_.moved(best_.exact, exact);
    if (change) {
      if (!change(exact, found)) return note({name, least_});
      found = survey(exact);
    }
    if (!search_ranges(exact, found) && !change) return note({name, least_});
    if (!accepts(name, rounder_ ? refit(exact, samples_, *rounder_) : exact.clone())) return;
    std::swap(best_.exact, exact);
    survey_ = std::move(found);
  }

  void try_smoothing_tokens(const char* name) {
    ir::Graph exact = best_.exact.clone();
    if (!smooth_tokens(exact, samples_.fit)) return note({name, least_});
    if (!accepts(name, rounder_ ? refit(exact, samples_, *rounder_) : exact.clone())) return;
    std::swap(best_.exact, exact);
    survey_ = {};  // It is of the nodes of the graph that has gone.
  }

  void try_weights(const char* name, const Rounder& rounder) {
    if (accepts(name, refit(best_.exact, samples_, rounder))) rounder_ = rounder;
  }

  void show_images(int views) { samples_.fit_views = views; }

  Tuned finish() && { return std::move(best_); }

 private:
  Survey survey(ir::Graph& graph) const {
    constexpr int64_t kMostSurveyed = 512;
    return Survey::of(graph, samples_.fit.spread(kMostSurveyed));
  }

  /// It averages the batches' amplitudes, since their powers would be those of the worst one or
  /// two.
  double error(const ir::Graph& folded) const {
    const runtime::Model model = instantiate(lower(folded.clone()));
    double sum = 0;
    for (size_t i = 0; i < samples_.held_out.count(); ++i) {
      const std::vector<Tensor> inputs = samples_.held_out[i];
      measure::Closeness closeness;
      closeness.add(
          model.run(inputs),
          eval::Interpreter(original_, inputs, eval::Markers::Off).run_to(original_.output()));
      sum += std::sqrt(closeness.noise());
    }
    return std::pow(sum / static_cast<double>(samples_.held_out.count()), 2);
  }

  bool accepts(const char* name, ir::Graph rounded) {
    const double found = error(rounded);
    note({name, least_, found});
    if (!best_.steps.back().kept()) return false;
    least_ = found;
    std::swap(best_.rounded, rounded);
    return true;
  }

  void note(const Step& step) {
    log_info(step.after ? sformat("{}: {:.1f} -> {:.1f} dB on the held-out samples; {}", step.name,
                                  measure::decibels(step.before), measure::decibels(*step.after),
                                  step.kept() ? "kept" : "undone")
                        : sformat("{}: nothing to change", step.name));
    best_.steps.push_back(step);
  }

  const ir::Graph& original_;
  Samples samples_;
  Tuned best_;
  double least_;
  Survey survey_;                   // Of `best_.exact`.
  std::optional<Rounder> rounder_;  // What made `best_.rounded` of it.
};

}  // namespace

Tuned tune(const ir::Graph& folded, const measure::Batches& batches) {
  const Samples samples = Samples::split(batches);
  log_info(sformat("high effort: fitting to {} samples, and checking each step on {} others",
                   samples.fit.samples(), samples.held_out.samples()));
  Tuner tuner(folded, samples);
  const auto balance = [&] {
    tuner.try_ranges("equalize", equalize);
    tuner.try_ranges("smooth", smooth);
  };
  const auto smooth_any_tokens = [&] {
    if (llvm::any_of(folded, ir::rounds_tokens)) tuner.try_smoothing_tokens("smooth-tokens");
  };

  if (llvm::none_of(folded, has_narrow_weights)) {
    tuner.try_ranges("search-ranges");
    balance();
    tuner.try_weights("correct-bias", {});
    // Much of the error of tokens is a bias. Smoothing is judged without that on either side.
    smooth_any_tokens();
    tuner.try_weights("learn-rounding", learn_rounding);
  } else {
    // Narrow weights that are rounded to the nearest would drown what the other steps gain. So they
    // come first, and are fitted again for each later candidate.
    tuner.try_weights("correct-bias", {});
    tuner.try_weights("learn-rounding", learn_rounding);
    tuner.try_ranges("search-ranges");
    balance();
    smooth_any_tokens();
    tuner.show_images(8);
    tuner.try_weights("anneal-rounding", anneal_rounding);
  }
  return std::move(tuner).finish();
}

}  // namespace qatc::tuning
