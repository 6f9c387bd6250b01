// Functions of a byte, as tables.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/base/memory.h"

namespace qatc::runtime {

/// Each quarter is one load with AVX-512.
struct alignas(kCacheLine) Table : std::array<uint8_t, 256> {};

/// A table that keeps close to a bent line, as those of SiLU, GELU and hardswish do. An entry is
/// the line, plus a base for its row of 16, plus a remainder of four bits. A byte shuffle reads 16
/// bytes, so a lookup takes 9 shuffles where the plain table takes 16.
struct SmoothTable {
  std::array<uint8_t, 2> knees;  ///< The line is flat at first, and its slope grows by 1 at each.
  std::array<uint8_t, 16> bases;
  std::array<uint8_t, 128> remainders;  ///< That of q in the low bits, and of q + 128 in the high.

  /// One that equals the table on all 256 inputs, if there is one.
  static std::optional<SmoothTable> of(const Table& table);
};

}  // namespace qatc::runtime
