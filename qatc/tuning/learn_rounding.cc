// For inputs X, targets Y and float weights W, the rounded weights Q should have the least
//
//   |Y - X Q|^2 + (Q - W)' D (Q - W)
//
// with X centred, since the bias takes care of the means. The diagonal D holds Q to W where the
// samples say little. That sum is a constant plus (Q - T)' H (Q - T), for H = X'X + D and
// T = W + H^-1 X'(Y - X W): a Lattice's problem.
#include "qatc/tuning/learn_rounding.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/aten.h"
#include "qatc/tuning/lattice.h"

namespace qatc::tuning {
namespace {

using eval::aten;

/// H would take more than 256 MB, and no calibration set has the places to fill it.
constexpr int64_t kMostDepth = 8192;

/// Shares of the scales that clip nothing. Fewer bits gain more from clipping.
std::vector<float> scales_to_try(const passes::WeightScheme& scheme) {
  if (scheme.power_of_two) return {1, 0.5, 0.25};
  std::vector<float> shares = {1};
  while (std::ssize(shares) < std::max(4, 16 - 2 * scheme.bits))
    shares.push_back(shares.back() * 0.89F);
  return shares;
}

/// X'X + D. D grows with the number of weights for each place.
Tensor damped_form(const Tensor& centred) {
  const int64_t depth = centred.shape()[1];
  const Tensor form = aten("aten::mm(aten::t($0), $0)", {centred});
  const auto diagonal = [&](int64_t i) -> float& { return form.values<float>()[i * depth + i]; };
  double mean = 0;
  for (int64_t i = 0; i < depth; ++i) mean += diagonal(i) / static_cast<double>(depth);
  const double damping =
      0.01 + 1.5 * static_cast<double>(depth) / static_cast<double>(centred.shape()[0]);
  for (int64_t i = 0; i < depth; ++i)
    diagonal(i) += static_cast<float>(damping * (diagonal(i) + (mean > 0 ? 0.5 * mean : 1)));
  return form;
}

/// An output counts most where it is large, and there the inputs of its large weights are large
/// too: of the positive ones, if inputs are never negative. X'X averages over all places, so on its
/// own it would have just those weights clipped.
Tensor stress_for(const Tensor& weight, const Tensor& inputs, const Tensor& form) {
  const bool has_signs = aten("aten::min($0)", {inputs}).values<float>()[0] < 0;
  const Tensor sizes =
      aten(has_signs ? "aten::square($0)" : "aten::square(aten::relu($0))", {weight});
  const Tensor relative =
      aten("aten::nan_to_num(aten::div.Tensor($0, aten::mean.dim(aten::square($1), [1], true)))",
           {sizes, weight});
  return aten(sformat("aten::t(aten::mul.Tensor($0, aten::mul.Scalar(aten::diagonal($1), {})))",
                      (has_signs ? 0.5 : 1) * 0.12),
              {relative, form});
}

/// One group of a layer. `weight` is [outputs, depth], and the rest have a row for each place.
class Group {
 public:
  static Group of(const Tensor& inputs, const Tensor& results, const Tensor& weight,
                  const Bounds& bounds) {
    const Tensor centred = aten("aten::sub.Tensor($0, aten::mean.dim($0, [0]))", {inputs});
    const Tensor form = damped_form(centred);
    Lattice lattice(form, bounds);
    const Tensor pull = aten("aten::mm(aten::t($0), aten::sub.Tensor($1, aten::linear($2, $3)))",
                             {centred, results, inputs, weight});
    const Tensor best = aten("aten::add.Tensor(aten::t($0), $1)", {weight, lattice.solve(pull)});
    return {std::move(lattice), {best, stress_for(weight, inputs, form)}};
  }

  /// For each output, the error of rounding at these scales.
  std::vector<float> errors(const Tensor& scales) const {
    std::vector<float> errors = lattice_.round(in_steps(scales)).errors;
    for (auto [error, scale] : llvm::zip_equal(errors, scales.values<float>()))
      error *= scale * scale;
    return errors;
  }

  /// [outputs, depth]
  Tensor rounded(const Tensor& scales, bool anneals) const {
    const Targets steps = in_steps(scales);
    auto [points, errors] = lattice_.descend(lattice_.round(steps).points, steps);
    if (anneals) {
      const auto [others, other_errors] = lattice_.descend(lattice_.anneal(steps), steps);
      points = aten("aten::where.self(aten::lt.Tensor($0, $1), $2, $3)",
                    {Tensor::of({scales.size()}, other_errors), Tensor::of({scales.size()}, errors),
                     others, points});
    }
    return aten("aten::t(aten::mul.Tensor($0, $1))", {points, scales});
  }

 private:
  Group(Lattice lattice, Targets targets)
      : lattice_(std::move(lattice)), targets_(std::move(targets)) {}

  Targets in_steps(const Tensor& scales) const {
    return {aten("aten::div.Tensor($0, $1)", {targets_.points, scales}), targets_.stress};
  }

  Lattice lattice_;
  Targets targets_;
};

RoundedWeights solve(const LayerProblem& problem, bool may_anneal) {
  const auto& [weight, scheme, nearest, examples] = problem;
  const int64_t groups = examples.inputs.shape()[0];
  const int64_t places = examples.inputs.shape()[1];
  const int64_t depth = examples.inputs.shape()[2];
  const int64_t each = weight.shape()[0] / groups;
  if (depth > kMostDepth) return nearest;

  Bounds bounds{static_cast<float>(scheme.top()), kMaxPairSum - 1};
  if (scheme.limits_pairs()) bounds.pairs = passes::weight_pairs(weight.shape());
  const auto of_group = [&](const Tensor& all, int64_t group) {
    return all.rows(group * each, (group + 1) * each);
  };
  std::vector<Group> parts;
  for (int64_t g = 0; g < groups; ++g) {
    parts.push_back(Group::of(examples.inputs.rows(g, g + 1).reshaped({places, depth}),
                              examples.targets.rows(g, g + 1).reshaped({places, each}),
                              of_group(weight, g).reshaped({each, depth}), bounds));
  }

  // One entry for each scale, whether that is an output's or the whole layer's.
  std::vector<float> best = nearest.scales;
  std::vector<double> least(best.size(), INFINITY);
  const auto by_output = [&](const std::vector<float>& scales) {
    return Tensor::of({groups * each},
                      scheme.per_channel ? scales : std::vector(groups * each, scales[0]));
  };
  for (const float share : scales_to_try(scheme)) {
    std::vector<float> scales = nearest.scales;
    for (float& scale : scales) scale = std::max(scale * share, kMinScale);
    std::vector<double> errors(scales.size());
    const Tensor all = by_output(scales);
    for (size_t output = 0; const auto& [g, part] : llvm::enumerate(parts)) {
      for (const float error : part.errors(of_group(all, static_cast<int64_t>(g))))
        errors[output++ % errors.size()] += error;
    }
    for (size_t i = 0; i < scales.size(); ++i) {
      if (errors[i] < least[i]) std::tie(least[i], best[i]) = std::pair(errors[i], scales[i]);
    }
  }

  const Tensor values(DType::F32, weight.shape());
  const Tensor all = by_output(best);
  const bool anneals = may_anneal && is_narrow(scheme) && depth >= 32;
  for (int64_t g = 0; g < groups; ++g)
    aten("aten::copy_($0, $1)", {of_group(values, g).reshaped({each, depth}),
                                 parts[g].rounded(of_group(all, g), anneals)});
  return {values, best};
}

}  // namespace

RoundedWeights learn_rounding(const LayerProblem& problem) { return solve(problem, false); }

RoundedWeights anneal_rounding(const LayerProblem& problem) { return solve(problem, true); }

}  // namespace qatc::tuning
