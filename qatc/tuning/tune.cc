#include "qatc/tuning/tune.h"

#include "compiler/eval/evaluator.h"
#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/learn_rounding.h"
#include "qatc/tuning/search_ranges.h"

namespace qatc::tuning {
namespace {

/// Runs each candidate as it would be deployed, on the held-out samples.
class Judge {
 public:
  Judge(const ir::Graph& folded, measure::Batches held_out) : original_(folded.clone()), held_out_(std::move(held_out)), least_(error(folded)) {}

  /// Whether `candidate` is better than all before it.
  bool accepts(std::string name, const ir::Graph& candidate) { return note({std::move(name), least_, error(candidate)}); }

  bool note(Step step) {
    log_info(step.after ? sformat("{}: {:.1f} -> {:.1f} dB on the held-out samples; {}", step.name, measure::decibels(step.before), measure::decibels(*step.after), step.kept() ? "kept" : "undone")
                        : sformat("{}: nothing to change", step.name));
    if (step.kept()) least_ = step.after.value_or(least_);
    return steps_.emplace_back(std::move(step)).kept();
  }

  void skip(std::string name) { note({std::move(name), least_, std::nullopt}); }

  const std::vector<Step>& steps() const { return steps_; }

 private:
  double error(const ir::Graph& folded) const {
    const runtime::Model model = instantiate(lower(folded.clone()));
    measure::Closeness closeness;
    for (size_t i = 0; i < held_out_.count(); ++i) {
      const std::vector<Tensor> inputs = held_out_[i];
      closeness.add(model.run(inputs), eval::Interpreter(original_, inputs, eval::Markers::Off).run_to(original_.output()));
    }
    return closeness.noise();
  }

  ir::Graph original_;
  measure::Batches held_out_;
  double least_;
  std::vector<Step> steps_;
};

/// A graph with its survey.
struct Surveyed {
  ir::Graph graph;
  Survey survey;

  Surveyed clone() const {
    Surveyed copy{graph.clone()};
    copy.survey = survey.moved(graph, copy.graph);
    return copy;
  }
};

/// The steps that leave the weights in float.
ir::Graph tune_activations(const ir::Graph& folded, const measure::Batches& batches, Judge& judge) {
  Surveyed best{folded.clone()};
  try {
    best.survey = Survey::of(best.graph, batches);
  } catch (const Error& error) {
    log_warning(sformat("ranges and channel scales stay as they are, because the model has no gradient: {}", error.what()));
    return std::move(best.graph);
  }
  const auto try_ranges = [&](const char* name, Surveyed candidate) {
    search_ranges(candidate.graph, candidate.survey);
    if (judge.accepts(name, candidate.graph)) std::swap(best, candidate);
  };
  try_ranges("search-ranges", best.clone());
  for (const auto& [name, balance] : {std::pair("equalize", &equalize), {"smooth", &smooth}}) {
    Surveyed candidate = best.clone();
    if (balance(candidate.graph, candidate.survey)) {
      candidate.survey = Survey::of(candidate.graph, batches);
      try_ranges(name, std::move(candidate));
    } else {
      judge.skip(name);
    }
  }
  return std::move(best.graph);
}

}  // namespace

Tuned tune(const ir::Graph& folded, const measure::Batches& batches) {
  constexpr int64_t kMostSurveyed = 512;
  const Samples samples = Samples::split(batches);
  log_info(sformat("high effort: fitting to {} samples, and checking each step on {} others", samples.fit.samples(), samples.held_out.samples()));
  Judge judge(folded, samples.held_out);
  Tuned tuned{tune_activations(folded, samples.fit.spread(kMostSurveyed), judge)};
  tuned.rounded = tuned.exact.clone();
  for (const auto& [name, rounder] : {std::pair("correct-bias", Rounder()), {"learn-rounding", learn_rounding}}) {
    ir::Graph candidate = refit(tuned.exact, samples, rounder);
    if (judge.accepts(name, candidate)) std::swap(tuned.rounded, candidate);
  }
  tuned.steps = judge.steps();
  return tuned;
}

}  // namespace qatc::tuning
