// Without a dot product, a word of bytes takes two multiplications: one gives pairs of products in
// int16, and one adds those into int32. Most weights are small, so the pairs of several words can
// be added in int16 first, and share the second. Such words are a bundle. docs/performance.md has
// the bound that keeps this exact for every input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// The order of the words in each block of a layer's packed weights.
///
/// Words stay within their span, a run that is contiguous in the input. A span's entry in the
/// index is its header (see kBundleHeader), and then the offset of each word from the span's start,
/// in bytes. The longest bundles come first, and the words that are alone last.
class Bundles {
 public:
  struct Extents {
    int64_t blocks;
    int64_t channels;  ///< Of a block.
    int64_t spans;     ///< Of a block.
    int64_t words;     ///< Of a span.
  };

  /// No bundles: every word is in its own place.
  Bundles() = default;

  /// Reorders pair-safe weights, which are [block][span][word][channel][4]. If too few words fit
  /// together to save time, it leaves them as they are, and gives no bundles. The sums are exact
  /// for inputs of up to `input_bits`.
  static Bundles arrange(int8_t* weights, const Extents& extents, int32_t input_bits = 8);

  explicit operator bool() const { return !index_.empty(); }

  int64_t span_words() const { return extents_.words; }
  int64_t span_entries() const { return kBundleHeader + extents_.words; }

  /// The index of each block from this one on.
  Rows<const uint16_t> index_from(int64_t block) const {
    const int64_t entries = extents_.spans * span_entries();
    return {index_.data() + block * entries, entries};
  }

  /// Which of a block's words is packed at `place`.
  int64_t word_at(int64_t block, int64_t place) const;

  /// The other way round: how far each word is packed from its own place, as [block][word].
  std::vector<int16_t> moves(int64_t blocks) const;

 private:
  Extents extents_{};
  std::vector<uint16_t> index_;
};

}  // namespace qatc::runtime
