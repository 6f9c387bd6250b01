// Makes convolutions with their inputs, and holds each algorithm to the reference on them.
#pragma once

#include <set>

#include "runtime/kernels/conv.h"
#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {

struct Case {
  ConvLayer layer;
  ConvProblem problem;
  Tensor input, residual;

  std::string describe() const;

  /// Runs the tasks backwards, on scratch memory full of rubbish.
  Tensor run(const ConvAlgorithm& algorithm, const Kernels& kernels,
             std::string* name = nullptr) const;

  Tensor run(const Job& job) const;

  void give_floats(Activation activation = Activation::None);

  /// Sets inputs to zero, so that about this share of them is left.
  void thin_out(test::Random& random, float density) const;

  /// Sets the multipliers from the accumulators, so that few results are hidden by the clamp.
  void fit_multipliers(test::Random& random);
};

enum class Family : uint8_t { Any, ThreeByThree, Pointwise, Depthwise, Grouped };

/// Up to three, of which one at most is an addition.
std::vector<PostOp> random_post_ops(test::Random& random, int32_t zero_point);

Case random_case(test::Random& random, Family family, bool is_float = false,
                 int64_t most_spare = 13);

/// Weights up to `reach`, and the commonest epilogue: no post-ops, and multipliers below 1.
Case plain_case(test::Random& random, const Shape& in, int64_t outputs, const Window& window,
                int64_t groups = 1, int64_t reach = 64);

/// A batch with room for at least one window.
Shape images_for(test::Random& random, const Window& window, int64_t channels, Pair most_spare);

/// Checks every algorithm that can run a case on every instruction set, and returns their names.
std::set<std::string> check_all(const Case& each, const std::vector<const Kernels*>& sets);

std::set<std::string> sweep(Family family, int cases, bool is_float = false);

}  // namespace qatc::runtime
