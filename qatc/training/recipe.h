#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace qatc::training {

enum class Optimizer : uint8_t { Adam, Sgd };
enum class Schedule : uint8_t { Cosine, Step, Constant };

/// Everything that decides what training does with a model and its data. Points in time are in
/// epochs from the start, and may be fractions.
struct Recipe {
  int64_t epochs = 1;
  int64_t batch_size = 64;
  Optimizer optimizer = Optimizer::Adam;
  std::optional<double> learning_rate;
  Schedule schedule = Schedule::Cosine;
  double weight_decay = 0;
  bool flip = false;
  int64_t shift = 0;         ///< Pixels by which a random crop may move an image.
  int64_t float_epochs = 0;  ///< The first of `epochs`, in which nothing is rounded or observed.
  double distill = 0;        ///< The share of the loss that follows the float model's answers.
  std::optional<double> freeze_bn_after;
  std::optional<double> freeze_observers_after;
  uint64_t seed = 0;

  /// Fills in what was left open. A model of few `bits` has further to go, and gets a higher rate.
  Recipe completed(int64_t bits) const;

  /// The share of the learning rate at `progress`, from 0 to 1.
  double rate_factor(double progress) const;

  /// One line, as flags of `qatc train`.
  std::string describe() const;
};

}  // namespace qatc::training
