#include "qatc/fallback/fallback.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/support/log.h"
#include "qatc/fallback/float_rules.h"

namespace qatc::fallback {

Outcome meet_bound(Quantizer& quantizer, const QConfigMapping& config, double max_drop,
                   const Metric& metric) {
  if (!(max_drop >= 0)) fail("the drop that is allowed is {}; it must be 0 or more", max_drop);
  const ir::Graph folded = quantizer.folded(config);
  const double float_score = metric(without_rounding(folded));
  if (!std::isfinite(float_score)) fail("the metric gives {} for the float model", float_score);
  log_info(sformat("the float model scores {:.5g}", float_score));

  constexpr int64_t kRankedOn = 32;  // Samples.
  // Fitting changes which layers are worst. High effort would hardly change that again.
  QConfigMapping quick = config;
  if (quick.effort() == Effort::High) quick.set_effort(Effort::Normal);
  const tuning::Tuned tuned = quantizer.quantize(quick).tuned;
  const FloatRules rules(tuned.exact, tuned.fitted, quantizer.batches().spread(kRankedOn), config);

  std::map<Choice, double> scores;  // Of the choices that leave something in int8.
  const auto suffices = [&](const Choice& choice) {
    const ir::Graph int8 = quantizer.quantize(rules.with(choice)).int8;
    if (!multiplies_in_int8(int8)) return true;  // It is the float model, which the search prunes.
    const double score = scores[choice] = metric(int8);
    log_info(sformat("with {} of {} layers in float it scores {:.5g}", choice.size(),
                     rules.prices().size(), score));
    return float_score - score <= max_drop + 1e-9;
  };
  const std::optional<Choice> choice = cheapest_set(rules.prices(), suffices);
  if (choice && scores.contains(*choice))
    return {rules.with(*choice), float_score, scores.at(*choice)};

  if (scores.empty()) fail("the settings leave no layer in int8, so there is nothing to choose");
  double best = -INFINITY;
  for (const double score : llvm::make_second_range(scores)) best = std::max(best, score);
  fail(
      "a drop of at most {} cannot be met: the float model scores {:.5g}, and the best of {} tries "
      "with some int8 scores {:.5g}. Allow a larger drop, or use more bits, high effort or "
      "training",
      max_drop, float_score, scores.size(), best);
}

}  // namespace qatc::fallback
