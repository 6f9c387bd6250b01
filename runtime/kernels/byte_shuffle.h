// A gather of bytes that lie close together, as those of a channel shuffle do.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace qatc::runtime {

/// `out[i] = in[offsets[i]]`, in pieces of 16 results. Each piece is picked from a few loads of 16
/// bytes, none of which passes the lowest or the highest offset.
struct ByteShuffle {
  static constexpr int64_t kPiece = 16;
  static constexpr uint8_t kElsewhere = 0x80;

  struct Load {
    int64_t offset;
    std::array<uint8_t, kPiece> picks;  ///< For each result: one of these bytes, or kElsewhere.
  };

  int64_t size;  ///< The last piece ends here, so it may overlap the one before it.
  int64_t loads_of_piece;
  std::vector<Load> loads;

  /// None if an offset is negative, or if the bytes are too few or too far apart to gain by it.
  static std::optional<ByteShuffle> of(std::span<const int64_t> offsets);
};

}  // namespace qatc::runtime
