#pragma once

#include "runtime/kernels/inverted_residual.h"

namespace qatc::runtime {

class Convolution;

/// How a planned value is made. With this, its one reader can *absorb* the stage that makes it.
struct Maker {
  std::variant<ImageQuantization, Convolution*> how;
  Image in;
  std::shared_ptr<const Maker> input;  ///< If that can be absorbed too.
};

}  // namespace qatc::runtime
