#include "qatc/tuning/integer_least_squares.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <utility>

#include "compiler/eval/math.h"

namespace qatc::tuning {

namespace {

using namespace math;

/// std::rint for magnitudes below 2^22, in a form that vectorizes on every CPU.
float nearest_integer(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

}  // namespace

IntegerLeastSquares::IntegerLeastSquares(const Tensor& hessian, const Bounds& bounds)
    : hessian_(hessian),
      order_(argsort(diagonal_of(hessian))),
      factor_(cholesky(take(take(hessian, 0, order_), 1, order_))),
      top_(bounds.top),
      pair_top_(bounds.pair_top),
      partners_(hessian.shape()[0]) {
  for (const auto& [a, b] : bounds.pairs) {
    partners_[a].push_back(b);
    partners_[b].push_back(a);
  }
}

Tensor IntegerLeastSquares::solve(const Tensor& right) const {
  return take(cholesky_solve(factor_, take(right, 0, order_)), 0, argsort(order_));
}

float IntegerLeastSquares::nearest_allowed(float wanted, int64_t dimension,
                                           const float* point) const {
  float low = -top_, high = top_;
  for (const int64_t partner : partners_[dimension]) {
    low = std::max(low, -pair_top_ - point[partner]);
    high = std::min(high, pair_top_ - point[partner]);
  }
  return std::rint(std::clamp(wanted, low, high));
}

IntegerLeastSquares::Rounded IntegerLeastSquares::round(const Targets& goal) const {
  constexpr int64_t kBlock = 32;
  const auto& [targets, penalties] = goal;
  const int64_t size = targets.shape()[0];
  const int64_t count = targets.shape()[1];
  // An integer that is not rounded yet is 0, so it puts no bound on its partner.
  Rounded result{{DType::F32, targets.shape()}, std::vector<float>(count)};
  const Tensor deviations(DType::F32, targets.shape());  // q - w, in the order of the factor.
  std::vector<float> lows(count), highs(count);

  for (int64_t end = size; end > 0; end -= kBlock) {
    const int64_t begin = std::max<int64_t>(end - kBlock, 0);
    // What the errors of the dimensions that are rounded already add to each row of U (q - w).
    const Tensor residuals =
        matmul(slice(factor_.rows(begin, end), 1, end, size - end), deviations.rows(end, size));
    for (int64_t i = end - 1; i >= begin; --i) {
      const int64_t dimension = order_.values<int64_t>()[i];
      const float* u = &factor_.values<float>()[i * size];
      float* residual = &residuals.values<float>()[(i - begin) * count];
      float* deviation = deviations.values<float>().data();
      for (int64_t j = i + 1; j < end; ++j) {
        const float share = u[j];
        for (int64_t p = 0; p < count; ++p) residual[p] += share * deviation[j * count + p];
      }
      const float* target = &targets.values<float>()[dimension * count];
      const float* penalty = &penalties.values<float>()[dimension * count];
      float* points = result.points.values<float>().data();
      std::ranges::fill(lows, -top_);
      std::ranges::fill(highs, top_);
      for (const int64_t partner : partners_[dimension]) {
        for (int64_t p = 0; p < count; ++p) {
          lows[p] = std::max(lows[p], -pair_top_ - points[partner * count + p]);
          highs[p] = std::min(highs[p], pair_top_ - points[partner * count + p]);
        }
      }
      const float diagonal = u[i];
      float* point = points + dimension * count;
      for (int64_t p = 0; p < count; ++p) {
        const float wanted =
            target[p] - residual[p] * diagonal / (diagonal * diagonal + penalty[p]);
        point[p] = nearest_integer(std::min(std::max(wanted, lows[p]), highs[p]));
      }
      for (int64_t p = 0; p < count; ++p) {
        const float off = deviation[i * count + p] = point[p] - target[p];
        const float left = diagonal * off + residual[p];
        result.errors[p] += left * left + penalty[p] * off * off;
      }
    }
  }
  return result;
}

Tensor IntegerLeastSquares::anneal(const Targets& goal) const {
  constexpr int kStages = 10;
  constexpr int kIterations = 14;
  // The coupling, ADMM's rho, is a multiple of H's diagonal that grows from stage to stage.
  constexpr float kFirstCoupling = 0.1F;
  constexpr float kGrowth = 1.33F;
  const auto& [targets, penalties] = goal;
  const std::span<float> target = targets.values<float>();
  const auto nearest = [&](float x) { return std::rint(std::clamp(x, -top_, top_)); };
  Tensor points(DType::F32, targets.shape());
  std::ranges::transform(target, points.values<float>().begin(), nearest);
  std::vector<float> duals(target.size());  // Scaled by 1 / rho.
  const Tensor offsets = points - targets;  // q - dual - w, which the real solution is drawn to.

  float coupling = kFirstCoupling;
  for (int stage = 0; stage < kStages; ++stage, coupling *= kGrowth) {
    const Tensor rho = diagonal_of(hessian_) * coupling;
    const Tensor real_update = cholesky_inverse(cholesky(diagonal_matrix(rho) + hessian_)) * rho;
    // A penalty draws the rounding back towards the target, by this factor.
    const Tensor column = rho.reshaped({rho.size(), 1});
    const Tensor shrinkage = column / (column + penalties);
    for (int iteration = 0; iteration < kIterations; ++iteration) {
      const Tensor moves = matmul(real_update, offsets);
      const float to_next_rho = iteration + 1 < kIterations ? 1 : 1 / kGrowth;
      for (auto [point, offset, dual, start, move, shrink] :
           llvm::zip_equal(points.values<float>(), offsets.values<float>(), duals, target,
                           moves.values<float>(), shrinkage.values<float>())) {
        const float real = start + move + dual;
        point = nearest(start + (move + dual) * shrink);
        dual = (real - point) * to_next_rho;
        offset = point - dual - start;
      }
    }
  }
  return points;
}

IntegerLeastSquares::Rounded IntegerLeastSquares::descend(const Tensor& points,
                                                          const Targets& goal) const {
  constexpr int kMostSweeps = 8;
  const auto& [targets, penalties] = goal;
  const int64_t size = points.shape()[0];
  const int64_t count = points.shape()[1];
  const Tensor gradients = matmul(transposed(points - targets), hessian_);
  const auto by_point = [](const Tensor& columns) { return transposed(columns).dense().clone(); };
  const Tensor rows = by_point(points), target_rows = by_point(targets),
               penalty_rows = by_point(penalties);
  Rounded result;
  const float* hessian = hessian_.values<float>().data();
  std::vector<float> diagonal(size);
  for (int64_t i = 0; i < size; ++i) diagonal[i] = hessian[i * size + i];

  for (int64_t p = 0; p < count; ++p) {
    float* point = &rows.values<float>()[p * size];
    float* of_hessian = &gradients.values<float>()[p * size];
    const float* target = &target_rows.values<float>()[p * size];
    const float* penalty = &penalty_rows.values<float>()[p * size];
    const auto gradient = [&](int64_t i) {
      return of_hessian[i] + penalty[i] * (point[i] - target[i]);
    };
    bool moved = true;
    for (int sweep = 0; sweep < kMostSweeps && std::exchange(moved, false); ++sweep) {
      for (int64_t i = 0; i < size; ++i) {
        const float wanted = -gradient(i) / (diagonal[i] + penalty[i]);
        if (std::abs(wanted) <= 0.5F) continue;
        const float step = nearest_allowed(point[i] + wanted, i, point) - point[i];
        if (step == 0) continue;
        moved = true;
        point[i] += step;
        for (int64_t j = 0; j < size; ++j) of_hessian[j] += step * hessian[i * size + j];
      }
    }
    float& error = result.errors.emplace_back();
    for (int64_t i = 0; i < size; ++i) error += gradient(i) * (point[i] - target[i]);
  }
  result.points = transposed(rows);
  return result;
}

}  // namespace qatc::tuning
