#include "runtime/kernels/byte_shuffle.h"

#include <algorithm>

namespace qatc::runtime {
namespace {

using Load = ByteShuffle::Load;
constexpr int64_t kPiece = ByteShuffle::kPiece;

/// The fewest loads that hold one piece's bytes, with none that starts past `last_start`.
std::vector<Load> loads_for(std::span<const int64_t> piece, int64_t last_start) {
  std::vector<int64_t> sorted(piece.begin(), piece.end());
  std::ranges::sort(sorted);
  std::vector<Load> loads;
  for (const int64_t offset : sorted) {
    if (!loads.empty() && offset < loads.back().offset + kPiece) continue;
    Load& load = loads.emplace_back(std::min(offset, last_start));
    std::ranges::transform(piece, load.picks.begin(), [&](int64_t each) {
      const int64_t index = each - load.offset;
      return 0 <= index && index < kPiece ? static_cast<uint8_t>(index) : ByteShuffle::kElsewhere;
    });
  }
  return loads;
}

}  // namespace

std::optional<ByteShuffle> ByteShuffle::of(std::span<const int64_t> offsets) {
  constexpr size_t kMostLoads = 8;  // Each costs about as much as copying one or two bytes.
  const int64_t size = std::ssize(offsets);
  if (size < kPiece) return std::nullopt;
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  const int64_t last_start = highest + 1 - kPiece;
  if (lowest < 0 || last_start < lowest) return std::nullopt;

  std::vector<std::vector<Load>> pieces;
  size_t most = 0;
  for (int64_t first = 0; first < size; first += kPiece) {
    pieces.push_back(
        loads_for(offsets.subspan(std::min(first, size - kPiece), kPiece), last_start));
    most = std::max(most, pieces.back().size());
    if (most > kMostLoads) return std::nullopt;
  }
  ByteShuffle shuffle{size, static_cast<int64_t>(most), {}};
  for (std::vector<Load>& loads : pieces) {
    loads.resize(most, loads.front());  // Picking a byte twice does no harm.
    shuffle.loads.insert(shuffle.loads.end(), loads.begin(), loads.end());
  }
  return shuffle;
}

}  // namespace qatc::runtime
