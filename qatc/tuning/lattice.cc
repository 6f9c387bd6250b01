#include "qatc/tuning/lattice.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <utility>

#include "compiler/eval/aten.h"

namespace qatc::tuning {

using eval::aten;

Lattice::Lattice(const Tensor& form, const Bounds& bounds)
    : form_(form),
      order_(aten("aten::argsort.stable(aten::diagonal($0), stable=true)", {form})),
      factor_(aten("aten::linalg_cholesky(aten::index_select(aten::index_select($0, 0, $1), 1, $1), upper=true)", {form, order_})),
      top_(bounds.top), pair_top_(bounds.pair_top), partners_(form.shape()[0]) {
  for (const auto& [a, b] : bounds.pairs) {
    partners_[a].push_back(b);
    partners_[b].push_back(a);
  }
}

Tensor Lattice::solve(const Tensor& right) const {
  return aten("aten::index_copy($0, 0, $1, aten::cholesky_solve(aten::index_select($0, 0, $1), $2, true))", {right, order_, factor_});
}

float Lattice::nearest_allowed(float wanted, int64_t dimension, const float* point, int64_t stride) const {
  float low = -top_, high = top_;
  for (const int64_t partner : partners_[dimension]) {
    low = std::max(low, -pair_top_ - point[partner * stride]);
    high = std::min(high, pair_top_ - point[partner * stride]);
  }
  return std::rint(std::clamp(wanted, low, high));
}

Lattice::Rounded Lattice::round(const Tensor& targets) const {
  constexpr int64_t kBlock = 32;
  const int64_t size = targets.shape()[0];
  const int64_t count = targets.shape()[1];
  // What is not rounded yet is 0, which forbids its partner nothing.
  Rounded result{{DType::F32, targets.shape()}, std::vector<float>(count)};
  const Tensor misses(DType::F32, targets.shape());  // q - w, in the order of the factor.

  for (int64_t end = size; end > 0; end -= kBlock) {
    const int64_t begin = std::max<int64_t>(end - kBlock, 0);
    const Tensor pulls = aten("aten::mm(aten::slice.Tensor($0, 1, $1), $2)",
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
      float* points = result.points.values<float>().data();
      for (int64_t p = 0; p < count; ++p) {
        const float q = nearest_allowed(target[p] - pull[p] / u[i], dimension, points + p, count);
        points[dimension * count + p] = q;
        miss[i * count + p] = q - target[p];
        const float left = u[i] * miss[i * count + p] + pull[p];
        result.errors[p] += left * left;
      }
    }
  }
  return result;
}

Tensor Lattice::anneal(const Tensor& targets) const {
  constexpr int kStages = 10;
  constexpr int kSteps = 14;
  constexpr float kFirstPull = 0.1F;
  constexpr float kGrowth = 1.33F;
  const std::span<float> target = targets.values<float>();
  const auto nearest = [&](float x) { return std::rint(std::clamp(x, -top_, top_)); };
  Tensor points(DType::F32, targets.shape());
  std::ranges::transform(target, points.values<float>().begin(), nearest);
  const Tensor aims = aten("aten::sub.Tensor($0, $1)", {points, targets});  // Where the pull is towards, from the target.
  std::vector<float> debts(target.size());  // What rounding has taken from each real so far.

  float pull = kFirstPull;
  for (int stage = 0; stage < kStages; ++stage, pull *= kGrowth) {
    const Tensor springs = aten(sformat("aten::mul.Scalar(aten::diagonal($0), {})", pull), {form_});
    const Tensor follow = aten("aten::mul_.Tensor(aten::cholesky_inverse(aten::linalg_cholesky(aten::add_.Tensor(aten::diag($1), $0))), $1)", {form_, springs});
    for (int step = 0; step < kSteps; ++step) {
      const Tensor moves = aten("aten::mm($0, $1)", {follow, aims});
      const float easing = step + 1 < kSteps ? 1 : 1 / kGrowth;
      for (auto [point, aim, debt, start, move] : llvm::zip_equal(points.values<float>(), aims.values<float>(), debts, target, moves.values<float>())) {
        const float real = start + move + debt;
        point = nearest(real);
        debt = (real - point) * easing;
        aim = point - debt - start;
      }
    }
  }
  return points;
}

Lattice::Rounded Lattice::descend(const Tensor& points, const Tensor& targets) const {
  constexpr int kMostSweeps = 8;
  const int64_t size = points.shape()[0];
  const int64_t count = points.shape()[1];
  const Tensor slopes = aten("aten::mm(aten::t(aten::sub.Tensor($0, $1)), $2)", {points, targets, form_});
  const Tensor rows = aten("aten::clone(aten::t($0))", {points});
  const float* form = form_.values<float>().data();
  std::vector<float> diagonal(size);
  for (int64_t i = 0; i < size; ++i) diagonal[i] = form[i * size + i];

  for (int64_t p = 0; p < count; ++p) {
    float* point = &rows.values<float>()[p * size];
    float* slope = &slopes.values<float>()[p * size];
    bool moved = true;
    for (int sweep = 0; sweep < kMostSweeps && std::exchange(moved, false); ++sweep) {
      for (int64_t i = 0; i < size; ++i) {
        if (2 * std::abs(slope[i]) <= diagonal[i]) continue;
        const float step = nearest_allowed(point[i] - slope[i] / diagonal[i], i, point, 1) - point[i];
        if (step == 0) continue;
        moved = true;
        point[i] += step;
        for (int64_t j = 0; j < size; ++j) slope[j] += step * form[i * size + j];
      }
    }
  }
  const Tensor errors = aten("aten::linalg_vecdot(aten::sub.Tensor($0, aten::t($1)), $2)", {rows, targets, slopes});
  return {aten("aten::t($0)", {rows}), {errors.values<float>().begin(), errors.values<float>().end()}};
}

}  // namespace qatc::tuning
