#include "qatc/tuning/lattice.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <utility>

#include "compiler/eval/aten.h"

namespace qatc::tuning {

namespace {

using eval::aten;

/// std::rint for magnitudes below 2^22, in a form that vectorizes on every CPU.
float nearest_integer(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

}  // namespace

Lattice::Lattice(const Tensor& form, const Bounds& bounds)
    : form_(form),
      order_(aten("aten::argsort.stable(aten::diagonal($0), stable=true)", {form})),
      factor_(aten("aten::linalg_cholesky(aten::index_select(aten::index_select($0, 0, $1), 1, "
                   "$1), upper=true)",
                   {form, order_})),
      top_(bounds.top),
      pair_top_(bounds.pair_top),
      partners_(form.shape()[0]) {
  for (const auto& [a, b] : bounds.pairs) {
    partners_[a].push_back(b);
    partners_[b].push_back(a);
  }
}

Tensor Lattice::solve(const Tensor& right) const {
  return aten(
      "aten::index_copy($0, 0, $1, aten::cholesky_solve(aten::index_select($0, 0, $1), $2, true))",
      {right, order_, factor_});
}

float Lattice::nearest_allowed(float wanted, int64_t dimension, const float* point) const {
  float low = -top_, high = top_;
  for (const int64_t partner : partners_[dimension]) {
    low = std::max(low, -pair_top_ - point[partner]);
    high = std::min(high, pair_top_ - point[partner]);
  }
  return std::rint(std::clamp(wanted, low, high));
}

Lattice::Rounded Lattice::round(const Targets& goal) const {
  constexpr int64_t kBlock = 32;
  const auto& [targets, stress] = goal;
  const int64_t size = targets.shape()[0];
  const int64_t count = targets.shape()[1];
  // What is not rounded yet is 0, which forbids its partner nothing.
  Rounded result{{DType::F32, targets.shape()}, std::vector<float>(count)};
  const Tensor misses(DType::F32, targets.shape());  // q - w, in the order of the factor.
  std::vector<float> lows(count), highs(count);

  for (int64_t end = size; end > 0; end -= kBlock) {
    const int64_t begin = std::max<int64_t>(end - kBlock, 0);
    const Tensor pulls =
        aten("aten::mm(aten::slice.Tensor($0, 1, $1), $2)",
             {factor_.rows(begin, end), Tensor::of_size(end), misses.rows(end, size)});
    for (int64_t i = end - 1; i >= begin; --i) {
      const int64_t dimension = order_.values<int64_t>()[i];
      const float* u = &factor_.values<float>()[i * size];
      float* pull = &pulls.values<float>()[(i - begin) * count];
      float* miss = misses.values<float>().data();
      for (int64_t j = i + 1; j < end; ++j) {
        const float share = u[j];
        for (int64_t p = 0; p < count; ++p) pull[p] += share * miss[j * count + p];
      }
      const float* target = &targets.values<float>()[dimension * count];
      const float* own = &stress.values<float>()[dimension * count];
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
        const float wanted = target[p] - pull[p] * diagonal / (diagonal * diagonal + own[p]);
        point[p] = nearest_integer(std::min(std::max(wanted, lows[p]), highs[p]));
      }
      for (int64_t p = 0; p < count; ++p) {
        const float off = miss[i * count + p] = point[p] - target[p];
        const float left = diagonal * off + pull[p];
        result.errors[p] += left * left + own[p] * off * off;
      }
    }
  }
  return result;
}

Tensor Lattice::anneal(const Targets& goal) const {
  constexpr int kStages = 10;
  constexpr int kSteps = 14;
  constexpr float kFirstPull = 0.1F;
  constexpr float kGrowth = 1.33F;
  const auto& [targets, stress] = goal;
  const std::span<float> target = targets.values<float>();
  const auto nearest = [&](float x) { return std::rint(std::clamp(x, -top_, top_)); };
  Tensor points(DType::F32, targets.shape());
  std::ranges::transform(target, points.values<float>().begin(), nearest);
  const Tensor aims = aten("aten::sub.Tensor($0, $1)",
                           {points, targets});  // Where the pull is towards, from the target.
  std::vector<float> debts(target.size());      // What rounding has taken from each real so far.

  float pull = kFirstPull;
  for (int stage = 0; stage < kStages; ++stage, pull *= kGrowth) {
    const Tensor springs = aten(sformat("aten::mul.Scalar(aten::diagonal($0), {})", pull), {form_});
    const Tensor follow = aten(
        "aten::mul_.Tensor(aten::cholesky_inverse(aten::linalg_cholesky(aten::add_.Tensor(aten::"
        "diag($1), $0))), $1)",
        {form_, springs});
    const Tensor slack = aten("aten::div.Tensor($0, aten::add.Tensor($0, $1))",
                              {springs.reshaped({springs.size(), 1}), stress});
    for (int step = 0; step < kSteps; ++step) {
      const Tensor moves = aten("aten::mm($0, $1)", {follow, aims});
      const float easing = step + 1 < kSteps ? 1 : 1 / kGrowth;
      for (auto [point, aim, debt, start, move, give] :
           llvm::zip_equal(points.values<float>(), aims.values<float>(), debts, target,
                           moves.values<float>(), slack.values<float>())) {
        const float real = start + move + debt;
        point = nearest(start + (move + debt) * give);
        debt = (real - point) * easing;
        aim = point - debt - start;
      }
    }
  }
  return points;
}

Lattice::Rounded Lattice::descend(const Tensor& points, const Targets& goal) const {
  constexpr int kMostSweeps = 8;
  const auto& [targets, stress] = goal;
  const int64_t size = points.shape()[0];
  const int64_t count = points.shape()[1];
  const Tensor slopes =
      aten("aten::mm(aten::t(aten::sub.Tensor($0, $1)), $2)", {points, targets, form_});
  const auto by_point = [](const Tensor& columns) {
    return aten("aten::clone(aten::t($0))", {columns});
  };
  const Tensor rows = by_point(points), target_rows = by_point(targets),
               stress_rows = by_point(stress);
  Rounded result;
  const float* form = form_.values<float>().data();
  std::vector<float> diagonal(size);
  for (int64_t i = 0; i < size; ++i) diagonal[i] = form[i * size + i];

  for (int64_t p = 0; p < count; ++p) {
    float* point = &rows.values<float>()[p * size];
    float* slope = &slopes.values<float>()[p * size];
    const float* target = &target_rows.values<float>()[p * size];
    const float* own = &stress_rows.values<float>()[p * size];
    const auto gradient = [&](int64_t i) { return slope[i] + own[i] * (point[i] - target[i]); };
    bool moved = true;
    for (int sweep = 0; sweep < kMostSweeps && std::exchange(moved, false); ++sweep) {
      for (int64_t i = 0; i < size; ++i) {
        const float wanted = -gradient(i) / (diagonal[i] + own[i]);
        if (std::abs(wanted) <= 0.5F) continue;
        const float step = nearest_allowed(point[i] + wanted, i, point) - point[i];
        if (step == 0) continue;
        moved = true;
        point[i] += step;
        for (int64_t j = 0; j < size; ++j) slope[j] += step * form[i * size + j];
      }
    }
    float& error = result.errors.emplace_back();
    for (int64_t i = 0; i < size; ++i) error += gradient(i) * (point[i] - target[i]);
  }
  result.points = aten("aten::t($0)", {rows});
  return result;
}

}  // namespace qatc::tuning
