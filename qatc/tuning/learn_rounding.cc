// For inputs X, targets Y and float weights W, the rounded weights Q should have the least
//
//   |Y - X Q|^2 + (Q - W)' D (Q - W)
//
// with X centred, since the bias takes care of the means. The diagonal damping D holds Q to W where
// the samples say little. That sum is a constant plus (Q - T)' H (Q - T), for the Hessian
// H = X'X + D and T = W + H^-1 X'(Y - X W). This is a problem of integer least squares, and all
// that it needs of the data are its Moments.
#include "qatc/tuning/learn_rounding.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/math.h"
#include "qatc/tuning/integer_least_squares.h"

namespace qatc::tuning {
namespace {

using namespace math;

/// The scales to try, as shares of those that clip no weight. Fewer bits gain more from clipping,
/// so their search goes further: down to 0.7 at 8 bits, and to 0.28 at 2.
std::vector<float> scales_to_try(const passes::WeightScheme& scheme) {
  constexpr float kShrink = 0.89F;  // A sixth of a bit.
  constexpr int kLeastTries = 4;
  constexpr int kTriesPerMissingBit = 2;
  if (scheme.power_of_two) return {1, 0.5, 0.25};
  std::vector<float> shares = {1};
  while (std::ssize(shares) < std::max(kLeastTries, kTriesPerMissingBit * (8 - scheme.bits)))
    shares.push_back(shares.back() * kShrink);
  return shares;
}

/// H = X'X + D, divided by the number of places.
Tensor damped(const Tensor& covariance, int64_t places) {
  // With ample data, 1% of the diagonal keeps H well conditioned. It is GPTQ's default too.
  constexpr double kLeastDamping = 0.01;
  // A covariance of n inputs from m places overfits by about n / m, so the damping grows with that.
  constexpr double kDampingPerRatio = 1.5;
  // An input that was always 0 has no diagonal of its own, so each also gets a share of the mean.
  constexpr double kShareOfMean = 0.5;
  constexpr double kNoVariance = 0x1p-100;

  const int64_t depth = covariance.shape()[0];
  const Tensor hessian = covariance.clone();
  const auto diagonal = [&](int64_t i) -> float& { return hessian.values<float>()[i * depth + i]; };
  double average = 0;
  for (int64_t i = 0; i < depth; ++i) average += diagonal(i) / static_cast<double>(depth);
  const double damping =
      kLeastDamping + kDampingPerRatio * static_cast<double>(depth) / static_cast<double>(places);
  const double floor = average > kNoVariance ? kShareOfMean * average : 1;
  for (int64_t i = 0; i < depth; ++i)
    diagonal(i) += static_cast<float>(damping * (diagonal(i) + floor));
  return hessian;
}

/// An extra penalty on changing large weights. An output matters most where it is large, and there
/// the inputs of its large weights are large too. X'X averages over all places and misses that, so
/// alone it would clip just those weights. Where no input is negative, this holds for the positive
/// weights only.
Tensor penalties_for(const Tensor& weight, const LayerProblem& problem, const Tensor& hessian) {
  // As shares of H's diagonal, for a weight of the row's typical size. Narrow weights are clipped
  // more, and so need more protection.
  constexpr double kPenalty = 0.03;
  constexpr double kNarrowPenalty = 0.12;
  const bool has_signs = problem.moments.has_signs();
  const double protected_share = has_signs ? 1 : 0.5;  // Of the weights. The total is the same.
  const double strength =
      (is_narrow(problem.scheme) ? kNarrowPenalty : kPenalty) / (2 * protected_share);
  const Array sizes = square(has_signs ? Array(weight) : at_least(weight, 0));
  return transposed(finite(sizes / mean(square(weight), 1)) * (diagonal_of(hessian) * strength));
}

/// The weights of one group of a layer that lie in one block of its moments.
class Part {
 public:
  Part(const LayerProblem& problem, const Moments::Block& block, int64_t group,
       const Bounds& bounds)
      : first_(block.first),
        group_(group),
        groups_(block.covariance.shape()[0]),
        solver_(damped(of_group(block.covariance), problem.moments.places()), bounds) {
    const Tensor weight = slice(rows_of(problem.weight), 1, first_, block.depth);
    targets_ = {transposed(weight), penalties_for(weight, problem, solver_.hessian())};
    if (block.with_error.size() > 0)
      targets_.points = targets_.points + solver_.solve(of_group(block.with_error));
  }

  /// Adds the error of rounding at `scales` to that of each output. Both are for the whole layer.
  void add_errors(const Tensor& scales, const Tensor& errors) const {
    const Tensor own = rows_of(scales);
    const std::vector<float> found = solver_.round(in_steps(own)).errors;
    for (const auto [sum, error, scale] :
         llvm::zip_equal(rows_of(errors).values<double>(), found, own.values<float>()))
      sum += double{error} * scale * scale;
  }

  /// Rounds at `scales`, and writes the result into its part of the layer's `weight`.
  void round(const Tensor& scales, Search search, const Tensor& weight) const {
    const Targets steps = in_steps(rows_of(scales));
    auto [points, errors] = solver_.round(steps);
    if (search != Search::NearestPlane) {
      const IntegerLeastSquares::Rounded better = solver_.descend(points, steps);
      points = better.points;
      errors = better.errors;
    }
    constexpr int64_t kLeastToAnneal =
        32;  // With fewer weights to an output, it is not worth its time.
    if (search == Search::Annealing && points.shape()[0] >= kLeastToAnneal) {
      const auto [others, other_errors] = solver_.descend(solver_.anneal(steps), steps);
      const Shape outputs = {std::ssize(errors)};
      points = where(less(Tensor::of(outputs, other_errors), Tensor::of(outputs, errors)), others,
                     points);
    }
    assign(slice(rows_of(weight), 1, first_, points.shape()[0]),
           transposed(points) * rows_of(scales));
  }

 private:
  Tensor of_group(const Tensor& all) const {
    return all.rows(group_, group_ + 1).reshaped({all.shape()[1], all.shape()[2]});
  }

  /// The rows of this group's outputs, as a matrix.
  Tensor rows_of(const Tensor& all) const {
    const int64_t each = all.shape()[0] / groups_;
    return all.rows(group_ * each, (group_ + 1) * each)
        .reshaped({each, all.size() / all.shape()[0]});
  }

  Targets in_steps(const Tensor& scales) const {
    return {targets_.points / transposed(scales), targets_.penalties};
  }

  int64_t first_, group_, groups_;
  IntegerLeastSquares solver_;
  Targets targets_;
};

std::vector<Part> parts_of(const LayerProblem& problem) {
  std::vector<std::pair<int64_t, int64_t>> pairs;
  if (problem.scheme.limits_pairs()) pairs = passes::weight_pairs(problem.weight.shape());
  std::vector<Part> parts;
  for (size_t index = 0; index < problem.moments.block_count(); ++index) {
    const Moments::Block block = problem.moments.block(index);
    Bounds bounds{static_cast<float>(problem.scheme.top()), kMaxPairSum - 1};
    for (const auto& [a, b] : pairs) {
      if (a >= block.first && a < block.first + block.depth)
        bounds.pairs.emplace_back(a - block.first, b - block.first);
    }
    for (int64_t group = 0; group < block.covariance.shape()[0]; ++group)
      parts.emplace_back(problem, block, group, bounds);
  }
  return parts;
}

/// One entry for each output, from one for each or one for the whole layer.
Tensor by_output(const std::vector<float>& scales, int64_t outputs) {
  return Tensor::of({outputs}, scales.size() > 1 ? scales : std::vector(outputs, scales[0]));
}

std::vector<float> best_scales(const LayerProblem& problem, std::span<const Part> parts) {
  const int64_t outputs = problem.weight.shape()[0];
  std::vector<float> best = problem.nearest.scales;
  std::vector<double> least(best.size(), INFINITY);
  for (const float share : scales_to_try(problem.scheme)) {
    std::vector<float> scales = problem.nearest.scales;
    for (float& scale : scales) scale = std::max(scale * share, kMinScale);
    const Tensor found(DType::F64, {outputs});
    for (const Tensor all = by_output(scales, outputs); const Part& part : parts)
      part.add_errors(all, found);
    std::vector<double> errors(scales.size());
    for (const auto [output, error] : llvm::enumerate(found.values<double>()))
      errors[output % errors.size()] += error;
    for (size_t i = 0; i < scales.size(); ++i) {
      if (errors[i] < least[i]) std::tie(least[i], best[i]) = std::pair(errors[i], scales[i]);
    }
  }
  return best;
}

}  // namespace

RoundedWeights learn_rounding(const LayerProblem& problem, Search search) {
  const std::vector<Part> parts = parts_of(problem);
  if (parts.empty()) return problem.nearest;
  if (search == Search::Annealing && !is_narrow(problem.scheme)) search = Search::Descent;
  const RoundedWeights rounded{{DType::F32, problem.weight.shape()}, best_scales(problem, parts)};
  const Tensor scales = by_output(rounded.scales, problem.weight.shape()[0]);
  for (const Part& part : parts) part.round(scales, search, rounded.values);
  return rounded;
}

}  // namespace qatc::tuning
