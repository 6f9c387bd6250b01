#include "qatc/tuning/lattice.h"

#include <utility>

#include "compiler/eval/aten.h"
#include "passes/weight_scales.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::test {
namespace {

using eval::aten;
using tuning::Lattice;

/// The form of inputs that vary together along a few directions.
Tensor correlated_form(Random& random, int64_t size) {
  return aten("aten::addmm(aten::diag($0), aten::t($1), $1)",
              {random.uniform({size}, 0.3, 1), random.normal({size / 2, size})});
}

Tensor errors_of(const Tensor& points, const tuning::Targets& targets, const Tensor& form) {
  return aten("aten::linalg_vecdot($0, aten::addmm(aten::mul.Tensor($0, $2), $1, $0), dim=0)",
              {aten("aten::sub.Tensor($0, $1)", {points, targets.points}), form, targets.stress});
}

float sum(const Tensor& values) { return aten("aten::sum($0)", {values}).values<float>()[0]; }

TEST_CASE("each way of rounding beats the one before it, and knows its error") {
  Random random(1);
  const Tensor form = correlated_form(random, 70);
  const tuning::Targets targets{random.normal({70, 40}, 3.5), random.uniform({70, 40}, 0, 1)};
  const Lattice lattice(form, {7});
  const float nearest =
      sum(errors_of(aten("aten::round(aten::clamp($0, -7, 7))", {targets.points}), targets, form));

  const Lattice::Rounded planes = lattice.round(targets);
  const Lattice::Rounded descended = lattice.descend(planes.points, targets);
  const Lattice::Rounded annealed = lattice.descend(lattice.anneal(targets), targets);
  float before = nearest;
  for (const auto& [points, errors] : {planes, descended, annealed}) {
    const Tensor actual = errors_of(points, targets, form);
    CHECK(sqnr(actual, Tensor::of({40}, errors)) > 60);
    CHECK(sum(actual) < std::exchange(before, sum(actual)));
    CHECK(sum(aten("aten::abs(aten::sub.Tensor(aten::round(aten::clamp($0, -7, 7)), $0))",
                   {points})) == 0);
  }
  CHECK(before < nearest / 3);
  CHECK(sqnr(targets.points, aten("aten::mm($0, $1)", {form, lattice.solve(targets.points)})) > 60);
}

TEST_CASE("pairs stay within their bound, however far beyond it the targets lie") {
  Random random(2);
  for (int i = 0; i < 40; ++i) {
    const Shape weight{5, random.integer(1, 7), random.integer(2, 3), 3};
    const int64_t size = element_count(weight) / 5;
    const tuning::Bounds bounds{127, 127, passes::weight_pairs(weight)};
    const Lattice lattice(correlated_form(random, size), bounds);
    const tuning::Targets targets{random.normal({size, 5}, 120), {DType::F32, {size, 5}}};
    const Tensor points = lattice.descend(lattice.round(targets).points, targets).points;
    float largest = 0;
    for (int64_t p = 0; p < 5; ++p) {
      for (const auto& [a, b] : bounds.pairs)
        largest = std::max(largest, std::abs(points.values<float>()[a * 5 + p] +
                                             points.values<float>()[b * 5 + p]));
    }
    REQUIRE(largest == 127);
  }
}

}  // namespace
}  // namespace qatc::test
