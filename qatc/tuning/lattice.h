// The nearest point of a grid, where "near" is measured by a quadratic form: integers `q` that make
// (q - w)' (H + S) (q - w) small. The diagonal S is each point's own. The exact problem is NP-hard.
#pragma once

#include <vector>

#include "runtime/base/tensor.h"

namespace qatc::tuning {

/// Which integers are allowed.
struct Bounds {
  float top;           ///< Of each magnitude.
  float pair_top = 0;  ///< Of the magnitude of the sum of each pair.
  std::vector<std::pair<int64_t, int64_t>> pairs;
};

/// Points are the columns of float matrices [dimensions, points], so many are solved at once.
struct Targets {
  Tensor points;
  Tensor stress;  ///< The diagonals S.
};

class Lattice {
 public:
  /// `form` is H, and must be positive definite.
  Lattice(const Tensor& form, const Bounds& bounds);

  const Tensor& form() const { return form_; }

  /// The `x` with H x = `right`.
  Tensor solve(const Tensor& right) const;

  struct Rounded {
    Tensor points;
    std::vector<float> errors;
  };

  /// Rounds one dimension after the other, the weightiest first, and lets those that are left make
  /// up for each error. This is Babai's nearest plane, which GPTQ is too.
  Rounded round(const Targets& targets) const;

  /// Relaxes the integers to reals, and pulls those ever harder towards the grid (ADMM). That takes
  /// longer, and does better where much is clipped. It cannot keep bounds on pairs.
  Tensor anneal(const Targets& targets) const;

  /// Moves single integers of `points` up or down for as long as that helps.
  Rounded descend(const Tensor& points, const Targets& targets) const;

 private:
  /// The allowed integer nearest to `wanted`, while the other dimensions of the point stay.
  float nearest_allowed(float wanted, int64_t dimension, const float* point) const;

  Tensor form_;
  Tensor order_;   // The dimensions, by rising weight.
  Tensor factor_;  // Upper triangular U, with U'U = H in that order.
  float top_, pair_top_;
  std::vector<std::vector<int64_t>> partners_;
};

}  // namespace qatc::tuning
