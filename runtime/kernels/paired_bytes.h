// Winograd's inner product (1968) on bytes, for CPUs with more vector adders than multipliers. Of
// each group of three words, the first two are a pair, and take one multiplication:
//   x0 * w0 + x1 * w1 = (x0 + 64 + w1) * (x1 - 64 + w0) - (x0 + 64) * (x1 - 64)
//                       - (w0 * w1 + 64 * (w0 - w1))
// The last two terms are the *corrections*, of a token and of a channel. With 7 bits on each side,
// the first factor fits uint8 and the second int8. The third word is multiplied as it is, so that
// two adders and two multipliers have equal work.
#pragma once

#include <span>

#include "runtime/base/tokens.h"
#include "runtime/kernels/scratch_arrays.h"

namespace qatc::runtime::paired_bytes {

constexpr int32_t kTokenBits = 7;
constexpr int32_t kLargestWeight = 64;
constexpr int32_t kOffset = 64;
constexpr int64_t kGroupWords = 3;
constexpr int64_t kGroupBytes = 4 * kGroupWords;

/// The corrections and the narrower tile take back the gain of a smaller layer. Fewer tokens would
/// also wait for the weights.
constexpr int64_t kLeastInputs = 192;
constexpr int64_t kLeastOutputs = 128;
constexpr int64_t kLeastTokens = 60;

/// Of one channel. It wraps, as the sums do.
constexpr uint32_t weight_correction(std::span<const int8_t> row) {
  const size_t grouped = token_scale_offset(std::ssize(row)) / kGroupBytes * kGroupBytes;
  uint32_t sum = 0;
  for (size_t first = 0; first < grouped; first += kGroupBytes) {
    for (size_t i = first; i < first + 4; ++i)
      sum += row[i] * row[i + 4] + kOffset * (row[i] - row[i + 4]);
  }
  return sum;
}

/// A token's words, cut evenly at whole groups. The kernel reads weights faster than the
/// second-level cache gives them, so those of one block and one chunk stay in the first.
class Chunks {
 public:
  static constexpr int64_t kMostGroups = 36;
  /// The last chunk also has the words that are in no group.
  static constexpr int64_t kRoomInWords = round_up((kMostGroups + 1) * kGroupWords - 1, 16);

  explicit constexpr Chunks(int64_t words)
      : words_(words), count_(ceil_div(words / kGroupWords, kMostGroups)) {}

  constexpr int64_t count() const { return count_; }
  constexpr int64_t first_word(int64_t chunk) const {
    return chunk == count_ ? words_ : words_ / kGroupWords * chunk / count_ * kGroupWords;
  }
  constexpr int64_t words(int64_t chunk) const { return first_word(chunk + 1) - first_word(chunk); }

 private:
  int64_t words_, count_;
};

struct Scratch : ScratchArrays {
  struct Terms {
    TokenScale scale;
    int32_t correction;
  };

  Scratch(int64_t tokens, int64_t token_words, int64_t block, std::byte* memory)
      : ScratchArrays(memory) {
    take(terms, tokens);
    take(words, Chunks(token_words).count() * tokens * Chunks::kRoomInWords);
    take(sums, tokens * block);
  }

  Terms* terms;    ///< [token]
  int32_t* words;  ///< With their offsets: [chunk][token][kRoomInWords].
  int32_t* sums;   ///< What each token carries from one chunk to the next, up to a block.
};

}  // namespace qatc::runtime::paired_bytes
