#pragma once

#include <cstdint>

namespace qatc::passes {

/// What a model is prepared for.
enum class Purpose : uint8_t { Calibration, Training };

}  // namespace qatc::passes
