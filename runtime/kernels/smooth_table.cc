#include "runtime/kernels/smooth_table.h"

#include <algorithm>

namespace qatc::runtime {
namespace {

std::optional<SmoothTable> with_knees(const Table& table, int first, int second) {
  SmoothTable smooth{{static_cast<uint8_t>(first), static_cast<uint8_t>(second)}, {}, {}};
  for (int start = 0; start < 256; start += 16) {
    std::array<int, 16> rests{};
    for (int q = start; q < start + 16; ++q)
      rests[q - start] = table[q] - std::max(q - first, 0) - std::max(q - second, 0);
    const auto [least, most] = std::ranges::minmax(rests);
    if (most - least > 15) return std::nullopt;
    smooth.bases[start / 16] = static_cast<uint8_t>(least);
    for (int i = 0; i < 16; ++i)
      smooth.remainders[start % 128 + i] |= (rests[i] - least) << (start / 128 * 4);
  }
  return smooth;
}

}  // namespace

std::optional<SmoothTable> SmoothTable::of(const Table& table) {
  constexpr int kStep = 15;  // It divides 255, at which a knee has no effect.
  for (int first = UINT8_MAX; first >= 0; first -= kStep) {
    for (int second = UINT8_MAX; second >= first; second -= kStep) {
      if (const auto smooth = with_knees(table, first, second)) return smooth;
    }
  }
  return std::nullopt;
}

}  // namespace qatc::runtime
