#pragma once

#include <cstdint>
#include <optional>

#include "runtime/base/arithmetic.h"

namespace qatc::runtime {

/// A Rescale in 16-bit integers, which takes half the instructions that floats do.
struct FixedPointRescale {
  int16_t multiplier, offset;    ///< Their whole parts.
  uint16_t multiplier_fraction;  ///< In units of 2^-16.
  uint8_t offset_fraction;       ///< In units of 2^-8.
  uint8_t input_fraction;        ///< Stands below the input. Its product refines the offset.

  /// One that equals the formula on all 256 inputs. There is nearly always one, if the formula
  /// clamps to the range of a byte.
  static std::optional<FixedPointRescale> of(const Rescale& formula);

  uint8_t operator()(uint8_t q) const {
    const uint32_t product = (uint32_t{q} << 8 | input_fraction) * multiplier_fraction >> 16;
    const auto carry = static_cast<int32_t>((product + offset_fraction) >> 8);
    return static_cast<uint8_t>(std::clamp(q * multiplier + offset + carry, 0, UINT8_MAX));
  }
};

}  // namespace qatc::runtime
