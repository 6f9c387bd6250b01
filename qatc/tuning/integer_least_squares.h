// Integer least squares: for each output of a layer, the integers `q` near the real weights `w`
// that make (q - w)' (H + P) (q - w) small. The Hessian H is the same for all outputs, and the
// diagonal penalty P is each one's own. The exact problem is NP-hard, so these are heuristics.
#pragma once

#include <vector>

#include "runtime/base/tensor.h"

namespace qatc::tuning {

/// Which integers are allowed.
struct Bounds {
  float top;           ///< The largest magnitude of an integer.
  float pair_top = 0;  ///< The largest magnitude of the sum of a pair.
  std::vector<std::pair<int64_t, int64_t>> pairs;
};

/// Both are float matrices [dimensions, points], with a column for each output.
struct Targets {
  Tensor points;     ///< The real weights `w`.
  Tensor penalties;  ///< The diagonals of P.
};

class IntegerLeastSquares {
 public:
  /// `hessian` must be positive definite.
  IntegerLeastSquares(const Tensor& hessian, const Bounds& bounds);

  const Tensor& hessian() const { return hessian_; }

  /// The `x` with H x = `right`.
  Tensor solve(const Tensor& right) const;

  struct Rounded {
    Tensor points;
    std::vector<float> errors;  ///< The value of the objective for each point.
  };

  /// Babai's nearest plane, which is also GPTQ: rounds one dimension at a time, those with the
  /// largest diagonal of H first, and moves the unrounded ones to make up for each error.
  Rounded round(const Targets& targets) const;

  /// ADMM: alternates between a real solution and its rounding, and couples the two ever more
  /// tightly. That takes longer, and does better where much is clipped. It ignores bounds on pairs.
  Tensor anneal(const Targets& targets) const;

  /// Coordinate descent: changes single integers of `points` for as long as that helps.
  Rounded descend(const Tensor& points, const Targets& targets) const;

 private:
  /// The allowed integer nearest to `wanted`, while the other dimensions of the point stay.
  float nearest_allowed(float wanted, int64_t dimension, const float* point) const;

  Tensor hessian_;
  Tensor order_;   // The dimensions, by rising diagonal of H.
  Tensor factor_;  // The Cholesky factor of H in that order.
  float top_, pair_top_;
  std::vector<std::vector<int64_t>> partners_;  // For each dimension, those that it is paired with.
};

}  // namespace qatc::tuning
