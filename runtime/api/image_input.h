#pragma once

#include "runtime/format/program.h"

namespace qatc::runtime {

/// The program with uint8 [batch, height, width, channels] as its first input, which it turns into
/// the floats that torchvision's ToTensor and Normalize give.
Program with_image_input(const Program& program, const std::vector<float>& mean,
                         const std::vector<float>& deviation);

}  // namespace qatc::runtime
