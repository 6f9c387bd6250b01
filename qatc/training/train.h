#pragma once

#include "compiler/eval/script_module.h"
#include "qatc/data/dataset.h"
#include "qatc/training/recipe.h"

namespace qatc::training {

struct Setup {
  /// Makes the module as it is before training, anew at each call.
  std::function<eval::ScriptModule()> prepare;
  data::Dataset data;
  std::optional<data::Dataset> validation;  ///< Without it, some of the training samples serve.
  Recipe recipe;
  std::string device = "cpu";
  Path output;
  bool resume = false;
};

/// Where a run keeps its progress: "trained.checkpoint.pt" for "trained.pt". It is a prepared file
/// like any other, with the optimizer's state added, and goes once the output is written.
Path checkpoint_path(const Path& output);

/// Trains, and gives `report` one line after each epoch. Every epoch is seeded on its own, so a
/// resumed run ends with the same weights as an unbroken one on the same machine and threads.
void train(const Setup& setup, const std::function<void(const std::string&)>& report);

}  // namespace qatc::training
