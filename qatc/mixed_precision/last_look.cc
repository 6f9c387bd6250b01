#include "qatc/mixed_precision/last_look.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/support/log.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/mixed_precision/float_rules.h"

namespace qatc::mixed_precision {
namespace {

constexpr int64_t kRankedOn = 8;  // Samples.
constexpr size_t kMostRepairs = 6;
/// In dB above the level at which a model counts as ruined. Float layers cost speed, so a repair
/// must reach the first margin to be made at all. It aims for the second.
constexpr double kClearMargin = 5;
constexpr double kGoodMargin = 10;
/// Float functions are much slower than tables, so they must win this many dB.
constexpr double kLargeGain = 10;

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

/// The few layers in float that give the model at least the margin `least`, if there are such.
/// `convert` makes the model for each try.
std::optional<Choice> choose_repairs(const FloatRules& rules, const measure::Reference& reference,
                                     double least,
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
  if (!most || *most < least) return std::nullopt;

  const double goal = std::max(least, std::min(*most - 1, kGoodMargin));
  for (const size_t rule : llvm::reverse(llvm::seq(taken.size()))) {
    Choice fewer = taken;
    fewer.erase(rule);
    if (!fewer.empty() && margin_with(fewer) >= goal) taken = fewer;
  }
  return taken;
}

Checked measured(Quantizer& quantizer, const QConfigMapping& config) {
  Checked checked{quantizer.quantize(config)};
  checked.look.comparison = quantizer.reference().compare(checked.model.int8);
  return checked;
}

/// Its candidates are the worst layers of `model`.
std::optional<Checked> with_float_layers(Quantizer& quantizer, const QConfigMapping& config,
                                         const Quantized& model, double least) {
  const auto& [exact, fitted, steps] = model.tuned;
  const FloatRules rules(exact, fitted, quantizer.batches().spread(kRankedOn), config);
  // The search skips fitting: that is many times quicker, and mostly finds the same layers.
  std::optional<Choice> choice =
      choose_repairs(rules, quantizer.reference(), least,
                     [&](const QConfigMapping& tried) { return lower(quantizer.folded(tried)); });
  if (!choice) {
    choice = choose_repairs(rules, quantizer.reference(), least, [&](QConfigMapping tried) {
      return quantizer.quantize(tried.set_effort(Effort::Normal)).int8;
    });
  }
  if (!choice) return std::nullopt;
  Checked mended = measured(quantizer, rules.with(*choice));
  if (mended.look.comparison.is_ruined()) return std::nullopt;
  for (const size_t rule : *choice) mended.look.repairs.push_back(rules.place(rule));
  return mended;
}

/// No equalization passes a table such as SiLU's, so channels of very different sizes can spoil
/// every block a little. In float, its input is not rounded, and its result can be equalized.
std::optional<Checked> with_float_functions(Quantizer& quantizer, QConfigMapping config,
                                            const Checked& ruined) {
  const auto is_table = [](const ir::Node& node) { return node.has(&attrs::Pointwise::table); };
  if (llvm::none_of(ruined.model.int8, is_table)) return std::nullopt;
  QConfig in_float = config.global();
  in_float.keep_float = true;
  config.add_rule({.op = std::string(ir::definition(ir::Op::Pointwise).name), .config = in_float});
  const double least = std::max(0.0, ruined.look.comparison.margin() + kLargeGain);
  std::optional<Checked> mended = measured(quantizer, config);
  if (mended->look.comparison.margin() < least)
    mended = with_float_layers(quantizer, config, mended->model, least);
  // A ranking is an estimate, and the first may name a culprit that the second misses.
  if (!mended) mended = with_float_layers(quantizer, config, ruined.model, least);
  if (mended) mended->look.repairs.emplace_back("every pointwise function");
  return mended;
}

std::optional<Checked> repaired(Quantizer& quantizer, const QConfigMapping& config,
                                const Checked& ruined) {
  std::optional<Checked> mended = with_float_layers(quantizer, config, ruined.model, kClearMargin);
  if (!mended) mended = with_float_functions(quantizer, config, ruined);
  if (mended) mended->look.unrepaired = ruined.look.comparison.worst();
  return mended;
}

}  // namespace

Checked quantize_and_check(Quantizer& quantizer, const QConfigMapping& config) {
  Checked checked = measured(quantizer, config);
  if (!checked.look.comparison.is_ruined()) return checked;

  if (welcomes_float(config)) {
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

Checked check(Quantizer& quantizer, Quantized model) {
  LastLook look = check(model.tuned.exact, model.tuned.fitted, model.int8, quantizer.reference());
  return {std::move(model), std::move(look)};
}

LastLook check(const ir::Graph& exact, const ir::Graph& fitted, const ir::Graph& int8,
               const measure::Reference& reference) {
  const LastLook look{reference.compare(int8)};
  if (look.comparison.is_ruined()) warn_of_ruin(exact, fitted, look, reference.batches());
  return look;
}

}  // namespace qatc::mixed_precision
