#include "qatc/mixed_precision/cheapest_set.h"

#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::test {
namespace {

using mixed_precision::Candidate;
using mixed_precision::Choice;

double total(const Choice& choice, const std::vector<Candidate>& candidates,
             double Candidate::* what) {
  double sum = 0;
  for (const size_t index : choice) sum += candidates[index].*what;
  return sum;
}

TEST_CASE("the set suffices, has no member to spare, and costs little more than the cheapest") {
  Random random(1);
  double found = 0, cheapest = 0;
  for (int i = 0; i < 200; ++i) {
    std::vector<Candidate> candidates(random.integer(1, 9));
    for (Candidate& each : candidates)
      each = {std::exp(random.real(0, 4)), std::exp(random.real(0, 3))};
    const double needed =
        random.real(0, 1) * std::ranges::max(candidates, {}, &Candidate::gain).gain * 1.5;
    const auto suffices = [&](const Choice& choice) {
      return total(choice, candidates, &Candidate::gain) >= needed;
    };

    double least = INFINITY;
    for (size_t bits = 0; bits < size_t{1} << candidates.size(); ++bits) {
      Choice choice;
      for (size_t index = 0; index < candidates.size(); ++index) {
        if (bits >> index & 1) choice.insert(index);
      }
      if (suffices(choice)) least = std::min(least, total(choice, candidates, &Candidate::cost));
    }

    std::set<Choice> tried;
    const auto result = cheapest_set(candidates, [&](const Choice& choice) {
      REQUIRE(tried.insert(choice).second);
      return suffices(choice);
    });
    REQUIRE(result.has_value() == std::isfinite(least));
    if (!result) continue;
    REQUIRE(suffices(*result));
    for (const size_t index : *result) {
      Choice fewer = *result;
      fewer.erase(index);
      REQUIRE(!suffices(fewer));
    }
    found += total(*result, candidates, &Candidate::cost);
    cheapest += least;
  }
  CHECK(found < 1.05 * cheapest);
}

TEST_CASE("a wrong guess costs tries, but not the answer") {
  std::vector<Candidate> candidates(40, {1, 1});
  candidates[7].gain = 0;
  CHECK(cheapest_set(candidates, [](const Choice& choice) { return choice.contains(7); }) ==
        Choice{7});
  CHECK(cheapest_set(candidates, [](const Choice&) { return true; }) == Choice{});
}

}  // namespace
}  // namespace qatc::test
