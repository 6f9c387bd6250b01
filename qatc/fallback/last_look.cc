#include "qatc/fallback/last_look.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/support/log.h"
#include "qatc/fallback/float_rules.h"
#include "qatc/measure/sensitivity.h"

namespace qatc::fallback {
namespace {

constexpr int64_t kRankedOn = 8;  // Samples.
constexpr size_t kMostRepairs = 6;
/// Float costs speed, so a repair must win a clear margin. It goes on to a good one if it can.
constexpr double kClearMargin = 5;
constexpr double kGoodMargin = 10;

/// Those who ask for fewer bits, or for shifts, have hardware in mind that has no float.
bool welcomes_float(const QConfigMapping& config) {
  const QConfig& global = config.global();
  return config.effort() != Effort::Low && global.weight_bits == 8 && global.activation_bits == 8 &&
         !global.power_of_two_scales;
}

void warn_of_ruin(const ir::Graph& exact, const ir::Graph& fitted, const LastLook& look,
                  const measure::Batches& batches) {
  const auto ranked = measure::Sensitivity::of(exact, fitted, batches.spread(kRankedOn)).layers;
  const bool has_culprit = !ranked.empty() && ranked[0].total() > 0;
  const measure::OutputCloseness& worst = look.comparison.worst();
  log_warning(sformat(
      "the int8 model is far from the float one: '{}' has {}. {}Check the data, and measure the "
      "accuracy before you use it. High effort, more bits, more layers in float, or training bring "
      "it closer",
      worst.name, worst.figures(),
      has_culprit ? sformat("The worst layer is {}. ", ranked[0].layer->describe()) : ""));
}

/// Nothing, unless a few layers in float repair the model that `convert` makes.
std::optional<Choice> choose_repairs(const FloatRules& rules, const measure::Reference& reference,
                                     llvm::function_ref<ir::Graph(QConfigMapping)> convert) {
  // Nothing, for a choice that leaves no product in int8.
  const auto margin_with = [&](const Choice& choice) -> std::optional<double> {
    const ir::Graph int8 = convert(rules.with(choice));
    if (!multiplies_in_int8(int8)) return std::nullopt;
    return reference.compare(int8).margin();
  };
  Choice taken;
  std::optional<double> most;
  for (size_t count = std::min(kMostRepairs, rules.prices().size()); count > 0 && !most; --count) {
    const auto worst = llvm::seq(count);
    taken = Choice(worst.begin(), worst.end());
    most = margin_with(taken);
  }
  if (!most || *most < kClearMargin) return std::nullopt;

  const double goal = std::clamp(*most - 1, kClearMargin, kGoodMargin);
  for (const size_t rule : llvm::reverse(llvm::seq(taken.size()))) {
    Choice fewer = taken;
    fewer.erase(rule);
    if (!fewer.empty() && margin_with(fewer) >= goal) taken = fewer;
  }
  return taken;
}

std::optional<Checked> repaired(Quantizer& quantizer, const QConfigMapping& config,
                                const Checked& ruined) {
  const auto& [exact, fitted, steps] = ruined.model.tuned;
  const FloatRules rules(exact, fitted, quantizer.batches().spread(kRankedOn), config);
  // Tries that fit nothing are many times quicker, and mostly find the same layers.
  std::optional<Choice> choice =
      choose_repairs(rules, quantizer.reference(),
                     [&](const QConfigMapping& tried) { return lower(quantizer.folded(tried)); });
  if (!choice) {
    choice = choose_repairs(rules, quantizer.reference(), [&](QConfigMapping tried) {
      return quantizer.quantize(tried.set_effort(Effort::Normal)).int8;
    });
  }
  if (!choice) return std::nullopt;
  Checked mended{quantizer.quantize(rules.with(*choice))};
  mended.look = {
      quantizer.reference().compare(mended.model.int8), {}, ruined.look.comparison.worst()};
  if (mended.look.comparison.is_ruined()) return std::nullopt;
  for (const size_t rule : *choice) mended.look.repairs.push_back(rules.place(rule));
  return mended;
}

}  // namespace

Checked quantize_and_check(Quantizer& quantizer, const QConfigMapping& config, bool may_repair) {
  Checked checked{quantizer.quantize(config)};
  checked.look.comparison = quantizer.reference().compare(checked.model.int8);
  if (!checked.look.comparison.is_ruined()) return checked;

  if (may_repair && welcomes_float(config)) {
    if (std::optional<Checked> mended = repaired(quantizer, config, checked)) {
      const auto& [comparison, repairs, unrepaired] = mended->look;
      log_warning(
          sformat("at first '{}' was far from float: {}. With {} in float, the worst output has {}",
                  unrepaired.name, unrepaired.figures(), join(repairs, "; "),
                  comparison.worst().figures()));
      return std::move(*mended);
    }
  }
  warn_of_ruin(checked.model.tuned.exact, checked.model.tuned.fitted, checked.look,
               quantizer.batches());
  return checked;
}

LastLook check(const ir::Graph& exact, const ir::Graph& fitted, const ir::Graph& int8,
               const measure::Reference& reference) {
  const LastLook look{reference.compare(int8)};
  if (look.comparison.is_ruined()) warn_of_ruin(exact, fitted, look, reference.batches());
  return look;
}

}  // namespace qatc::fallback
