#include "qatc/tuning/integer_least_squares.h"

#include "compiler/eval/math.h"
#include "passes/weight_scales.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::test {
namespace {

using namespace math;
using tuning::IntegerLeastSquares;

/// The Hessian for inputs that vary together along a few directions.
Tensor correlated_hessian(Random& random, int64_t size) {
  const Tensor directions = random.normal({size / 2, size});
  return diagonal_matrix(random.uniform({size}, 0.3, 1)) +
         matmul(transposed(directions), directions);
}

Tensor errors_of(const Tensor& points, const tuning::Targets& targets, const Tensor& hessian) {
  const Array off = points - targets.points;
  return sum(off * (off * targets.penalties + matmul(hessian, off)), 0)
      .dense()
      .reshaped({points.shape()[1]});
}

Tensor nearest_of(const Tensor& points) { return round_to_steps(points, 1, -7, 7); }

TEST_CASE("each way of rounding beats the one before it, and knows its error") {
  Random random(1);
  const Tensor hessian = correlated_hessian(random, 70);
  const tuning::Targets targets{random.normal({70, 40}, 3.5), random.uniform({70, 40}, 0, 1)};
  const IntegerLeastSquares solver(hessian, {7});
  const double nearest = sum(errors_of(nearest_of(targets.points), targets, hessian)).number();

  const IntegerLeastSquares::Rounded planes = solver.round(targets);
  const IntegerLeastSquares::Rounded descended = solver.descend(planes.points, targets);
  const IntegerLeastSquares::Rounded annealed = solver.descend(solver.anneal(targets), targets);
  double before = nearest;
  for (const auto& [points, errors] : {planes, descended, annealed}) {
    const Tensor actual = errors_of(points, targets, hessian);
    CHECK(sqnr(actual, Tensor::of({40}, errors)) > 60);
    CHECK(sum(actual).number() < before);
    before = sum(actual).number();
    CHECK(sum(square(nearest_of(points) - points)).number() == 0);
  }
  CHECK(before < nearest / 3);
  CHECK(sqnr(targets.points, matmul(hessian, solver.solve(targets.points))) > 60);
}

TEST_CASE("pairs stay within their bound, however far beyond it the targets lie") {
  Random random(2);
  for (int i = 0; i < 40; ++i) {
    const Shape weight{5, random.integer(1, 7), random.integer(2, 3), 3};
    const int64_t size = element_count(weight) / 5;
    const tuning::Bounds bounds{127, 127, passes::weight_pairs(weight)};
    const IntegerLeastSquares solver(correlated_hessian(random, size), bounds);
    const tuning::Targets targets{random.normal({size, 5}, 120), {DType::F32, {size, 5}}};
    const Tensor points = solver.descend(solver.round(targets).points, targets).points;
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
