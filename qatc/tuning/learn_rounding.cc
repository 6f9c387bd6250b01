// For inputs X, targets Y and float weights W, the rounded weights Q should have the least
//
//   |Y - X Q|^2 + (Q - W)' D (Q - W)
//
// with X centred, since the bias takes care of the means. The diagonal D holds Q to W where the
// samples say little. That sum is a constant plus (Q - T)' H (Q - T), for H = X'X + D and
// T = W + H^-1 X'(Y - X W): a Lattice's problem. All that it takes of the data are Moments.
#include "qatc/tuning/learn_rounding.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/aten.h"
#include "qatc/tuning/lattice.h"

namespace qatc::tuning {
namespace {

using eval::aten;

/// Shares of the scales that clip nothing. Fewer bits gain more from clipping.
std::vector<float> scales_to_try(const passes::WeightScheme& scheme) {
  if (scheme.power_of_two) return {1, 0.5, 0.25};
  std::vector<float> shares = {1};
  while (std::ssize(shares) < std::max(4, 16 - 2 * scheme.bits))
    shares.push_back(shares.back() * 0.89F);
  return shares;
}

/// X'X + D, for one place. D grows with the number of weights for each place that was seen.
Tensor damped(const Tensor& covariance, int64_t places) {
  const int64_t depth = covariance.shape()[0];
  const Tensor form = covariance.clone();
  const auto diagonal = [&](int64_t i) -> float& { return form.values<float>()[i * depth + i]; };
  double mean = 0;
  for (int64_t i = 0; i < depth; ++i) mean += diagonal(i) / static_cast<double>(depth);
  const double damping = 0.01 + 1.5 * static_cast<double>(depth) / static_cast<double>(places);
  for (int64_t i = 0; i < depth; ++i)
    diagonal(i) += static_cast<float>(damping * (diagonal(i) + (mean > 0x1p-100 ? 0.5 * mean : 1)));
  return form;
}

/// An output counts most where it is large, and there the inputs of its large weights are large
/// too: of the positive ones, if inputs are never negative. X'X averages over all places, so on its
/// own it would have just those weights clipped.
Tensor stress_for(const Tensor& weight, const LayerProblem& problem, const Tensor& form) {
  const bool has_signs = problem.moments.has_signs();
  const double strength = (has_signs ? 0.5 : 1) * (is_narrow(problem.scheme) ? 0.12 : 0.03);
  const Tensor sizes =
      aten(has_signs ? "aten::square($0)" : "aten::square(aten::relu($0))", {weight});
  const Tensor relative =
      aten("aten::nan_to_num(aten::div.Tensor($0, aten::mean.dim(aten::square($1), [1], true)))",
           {sizes, weight});
  return aten(
      sformat("aten::t(aten::mul.Tensor($0, aten::mul.Scalar(aten::diagonal($1), {})))", strength),
      {relative, form});
}

/// The weights of one group of a layer that lie in one block of its moments.
class Part {
 public:
  Part(const LayerProblem& problem, const Moments::Block& block, int64_t group,
       const Bounds& bounds)
      : first_(block.first),
        group_(group),
        groups_(block.covariance.shape()[0]),
        lattice_(damped(of_group(block.covariance), problem.moments.places()), bounds) {
    const Tensor weight = aten(sformat("aten::narrow($0, 1, {}, {})", first_, block.depth),
                               {rows_of(problem.weight)});
    targets_ = {aten("aten::t($0)", {weight}), stress_for(weight, problem, lattice_.form())};
    if (block.with_error.size() > 0) {
      targets_.points = aten("aten::add.Tensor($0, $1)",
                             {targets_.points, lattice_.solve(of_group(block.with_error))});
    }
  }

  /// Adds the error of rounding at `scales` to that of each output. Both are for the whole layer.
  void add_errors(const Tensor& scales, const Tensor& errors) const {
    const Tensor own = rows_of(scales);
    const std::vector<float> found = lattice_.round(in_steps(own)).errors;
    for (const auto [sum, error, scale] :
         llvm::zip_equal(rows_of(errors).values<double>(), found, own.values<float>()))
      sum += double{error} * scale * scale;
  }

  /// Writes its share of the layer's `weight`.
  void round(const Tensor& scales, Search search, const Tensor& weight) const {
    const Targets steps = in_steps(rows_of(scales));
    auto [points, errors] = lattice_.round(steps);
    if (search != Search::NearestPlane) {
      const Lattice::Rounded better = lattice_.descend(points, steps);
      points = better.points;
      errors = better.errors;
    }
    if (search == Search::Annealing && points.shape()[0] >= 32) {
      const auto [others, other_errors] = lattice_.descend(lattice_.anneal(steps), steps);
      const Shape outputs = {std::ssize(errors)};
      points =
          aten("aten::where.self(aten::lt.Tensor($0, $1), $2, $3)",
               {Tensor::of(outputs, other_errors), Tensor::of(outputs, errors), others, points});
    }
    aten(sformat("aten::copy_(aten::narrow($0, 1, {}, {}), aten::mul.Tensor(aten::t($1), $2))",
                 first_, points.shape()[0]),
         {rows_of(weight), points, rows_of(scales)});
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
    return {aten("aten::div.Tensor($0, aten::t($1))", {targets_.points, scales}), targets_.stress};
  }

  int64_t first_, group_, groups_;
  Lattice lattice_;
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
