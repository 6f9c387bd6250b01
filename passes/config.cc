#include "passes/config.h"

#include <array>

#include "compiler/support/names.h"
#include "runtime/base/error.h"

namespace qatc {
namespace {

constexpr std::array<std::string_view, 6> kObserverNames = {
    "default", "min_max", "moving_average", "percentile", "histogram", "learned"};

constexpr std::array<std::string_view, 3> kActivationsNames = {"default", "static", "per-token"};

constexpr std::array<std::string_view, 3> kEffortNames = {"normal", "high", "low"};

}  // namespace

std::string_view name_of(Observer observer) {
  return kObserverNames.at(static_cast<size_t>(observer));
}

Observer parse_observer(std::string_view name) {
  const auto* found = std::ranges::find(kObserverNames, name);
  if (found == kObserverNames.end()) {
    fail("there is no observer '{}'{}", name,
         suggestion(name, {kObserverNames.begin(), kObserverNames.end()}));
  }
  return static_cast<Observer>(found - kObserverNames.begin());
}

std::string_view name_of(Activations activations) {
  return kActivationsNames.at(static_cast<size_t>(activations));
}

Activations parse_activations(std::string_view name) {
  const auto* found = std::ranges::find(kActivationsNames, name);
  if (found == kActivationsNames.end())
    fail("activations is '{}', not 'default', 'static' or 'per-token'", name);
  return static_cast<Activations>(found - kActivationsNames.begin());
}

std::string_view name_of(Effort effort) { return kEffortNames.at(static_cast<size_t>(effort)); }

Effort parse_effort(std::string_view name) {
  const auto* found = std::ranges::find(kEffortNames, name);
  if (found == kEffortNames.end()) fail("the effort is '{}', not 'low', 'normal' or 'high'", name);
  return static_cast<Effort>(found - kEffortNames.begin());
}

void QConfig::validate() const {
  if (weight_bits < 2 || weight_bits > 8) fail("weight_bits is {}, not from 2 to 8", weight_bits);
  if (activation_bits < 2 || activation_bits > 8)
    fail("activation_bits is {}, not from 2 to 8", activation_bits);
  if (!(percentile > 50 && percentile <= 100))
    fail("percentile is {}, not above 50 and up to 100", percentile);
  if (activations == Activations::PerToken && power_of_two_scales)
    fail("scales that are found for each token are no powers of two; use static activations");
  if (activations == Activations::PerToken && symmetric)
    fail("ranges that are found for each token are not symmetric; use static activations");
}

}  // namespace qatc
