#pragma once

#include "runtime/base/geometry.h"

namespace qatc::frontend {

/// Inputs on which a model runs while it is imported.
struct Example {
  std::vector<Tensor> inputs;
  /// Which arguments of `forward` they are. Without names, they are its first ones.
  std::vector<std::string> names;
  /// As attrs::Input has them. Without any, the first axes count samples.
  Ints sample_axes;
};

}  // namespace qatc::frontend
