#include "qatc/training/recipe.h"

#include <array>
#include <cmath>
#include <numbers>

#include "runtime/base/error.h"

namespace qatc::training {

Recipe Recipe::completed(int64_t bits) const {
  if (float_epochs >= epochs)
    fail("--float-epochs is {}, which leaves none of the {} epochs to quantize in", float_epochs,
         epochs);
  if (float_epochs > 0 && distill > 0)
    fail("--distill needs a trained float model; drop it or --float-epochs");
  Recipe recipe = *this;
  const bool far_to_go = bits < 8 || float_epochs > 0;
  const double usual = optimizer == Optimizer::Adam ? 1e-3 : 2e-2;
  const auto after = [&](double share) {
    return static_cast<double>(float_epochs) + share * static_cast<double>(epochs - float_epochs);
  };
  recipe.learning_rate = learning_rate.value_or(far_to_go ? usual : usual / 10);
  recipe.freeze_bn_after = freeze_bn_after.value_or(after(0.75));
  recipe.freeze_observers_after = freeze_observers_after.value_or(after(0.9));
  return recipe;
}

double Recipe::rate_factor(double progress) const {
  if (schedule == Schedule::Constant) return 1;
  if (schedule == Schedule::Step) return progress < 0.5 ? 1 : (progress < 0.75 ? 0.1 : 0.01);
  // Warm-up: an optimizer's first steps are erratic, and would damage a trained model at the full
  // rate.
  constexpr double kRamp = 0.02;
  return std::min(progress / kRamp + 0.05, 1.0) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

std::string Recipe::describe() const {
  constexpr std::array<std::string_view, 3> kSchedules = {"cosine", "step", "constant"};
  return sformat(
      "--epochs {} --batch-size {} --optimizer {} --lr {:g} --schedule {} --weight-decay {:g}{} "
      "--random-crop {} "
      "--float-epochs {} --distill {:g} --freeze-bn-after {:g} --freeze-observers-after {:g} "
      "--seed {}",
      epochs, batch_size, optimizer == Optimizer::Adam ? "adam" : "sgd", learning_rate.value_or(0),
      kSchedules.at(static_cast<size_t>(schedule)), weight_decay, flip ? " --flip" : "", shift,
      float_epochs, distill, freeze_bn_after.value_or(0), freeze_observers_after.value_or(0), seed);
}

}  // namespace qatc::training
