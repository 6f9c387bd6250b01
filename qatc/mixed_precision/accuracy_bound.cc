#include "qatc/mixed_precision/accuracy_bound.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/support/log.h"
#include "qatc/mixed_precision/float_rules.h"

namespace qatc::mixed_precision {

Outcome meet_bound(Quantizer& quantizer, const QConfigMapping& config, double max_drop,
                   const Metric& metric) {
  if (!(max_drop >= 0)) fail("the drop that is allowed is {}; it must be 0 or more", max_drop);
  const ir::Graph folded = quantizer.folded(config);
  const double float_score = metric(without_rounding(folded));
  if (!std::isfinite(float_score)) fail("the metric gives {} for the float model", float_score);
  log_info(sformat("the float model scores {:.5g}", float_score));

  constexpr int64_t kRankedOn = 32;  // Samples.
  // Layers are ranked after fitting, which changes their order. Normal effort gives nearly the
  // order of high effort, and is much quicker.
  QConfigMapping quick = config;
  if (quick.effort() == Effort::High) quick.set_effort(Effort::Normal);
  const tuning::Tuned tuned = quantizer.quantize(quick).tuned;
  const FloatRules rules(tuned.exact, tuned.fitted, quantizer.batches().spread(kRankedOn), config);

  std::map<Choice, double> scores;  // Of the choices that leave something in int8.
  std::optional<std::pair<Choice, Quantized>> latest;  // That met the bound. It mostly wins.
  const auto suffices = [&](const Choice& choice) {
    Quantized model = quantizer.quantize(rules.with(choice));
    if (!multiplies_in_int8(model.int8))
      return true;  // The float model meets any bound, and the search then takes layers out again.
    const double score = scores[choice] = metric(model.int8);
    log_info(sformat("with {} of {} layers in float it scores {:.5g}", choice.size(),
                     rules.prices().size(), score));
    if (!(float_score - score <= max_drop + 1e-9)) return false;
    latest.emplace(choice, std::move(model));
    return true;
  };
  const std::optional<Choice> choice = cheapest_set(rules.prices(), suffices);
  if (choice && scores.contains(*choice)) {
    const QConfigMapping chosen = rules.with(*choice);
    return {
        chosen,
        latest && latest->first == *choice ? std::move(latest->second) : quantizer.quantize(chosen),
        float_score, scores.at(*choice)};
  }

  if (scores.empty()) fail("the settings leave no layer in int8, so there is nothing to choose");
  double best = -INFINITY;
  for (const double score : llvm::make_second_range(scores)) best = std::max(best, score);
  fail(
      "a drop of at most {} cannot be met: the float model scores {:.5g}, and the best of {} tries "
      "with some int8 scores {:.5g}. Allow a larger drop, or use more bits, high effort or "
      "training",
      max_drop, float_score, scores.size(), best);
}

}  // namespace qatc::mixed_precision
