#pragma once

#include "compiler/eval/script_module.h"
#include "qatc/data/dataset.h"
#include "qatc/training/recipe.h"

namespace qatc::training {

/// The label that the loss skips, besides data::kIgnoredLabel.
constexpr int64_t kNoLabel = -100;

/// A prepared module with its optimizer and loss: the part of training that needs LibTorch.
class Learner {
 public:
  /// Moves `model` to `device`. If the recipe distills, `teacher` is a module of its own.
  Learner(const eval::ScriptModule& model, const std::optional<eval::ScriptModule>& teacher,
          const Recipe& recipe, const std::string& device);
  ~Learner();

  /// Seeds dropout.
  static void seed(uint64_t seed);

  /// Takes one step, and returns its loss. If that or a gradient is not finite, it returns NaN and
  /// leaves the parameters alone.
  double step(const data::Batch& batch, double rate_factor);

  std::string save_optimizer() const;
  void load_optimizer(const std::string& bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace qatc::training
