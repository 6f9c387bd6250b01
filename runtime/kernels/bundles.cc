#include "runtime/kernels/bundles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace qatc::runtime {
namespace {

/// Two bytes for each int16 lane of a block: the sum of its positive weights, and that of its
/// negative ones in magnitude. Inputs of 255 under the one kind and 0 under the other are the worst
/// case, and that fits int16 while both sums are below 128. Inputs with fewer bits are less than
/// half as large, so for them the sums are halved.
class WeightSums {
 public:
  /// Of one word, which is pair-safe, so that no sum leaves its byte.
  WeightSums(const int8_t* word, int64_t channels, int32_t input_bits) {
    for (int64_t i = 0; i < channels / 4; ++i) {
      Bytes weights;
      std::memcpy(&weights, word + i * sizeof(Bytes), sizeof(Bytes));
      const auto is_negative = Bytes(weights > INT8_MAX);
      sums_[i] = Bytes(add_pairs(weights & ~is_negative) | add_pairs(-weights & is_negative) << 8);
      if (input_bits < 8) sums_[i] = (sums_[i] + 1) >> 1;
    }
  }

  /// Adds the other, unless some input could then overflow a lane.
  bool try_add(const WeightSums& other) {
    Bytes bits{};
    for (size_t i = 0; i < std::size(sums_); ++i)
      bits |= sums_[i] | other.sums_[i] | (sums_[i] + other.sums_[i]);
    const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(bits & 128);
    if ((low | high) != 0) return false;
    for (size_t i = 0; i < std::size(sums_); ++i) sums_[i] += other.sums_[i];
    return true;
  }

 private:
  // GCC's vectors, because it does not vectorize these short loops by itself.
  using Bytes = uint8_t __attribute__((vector_size(16)));
  using Pairs = uint16_t __attribute__((vector_size(16)));

  static Pairs add_pairs(Bytes bytes) { return (Pairs(bytes) & UINT8_MAX) + (Pairs(bytes) >> 8); }

  Bytes sums_[kMostBundledChannels / 4]{};
};

struct Bundle {
  WeightSums sums;
  std::array<uint16_t, kBundleSizes[0]> offsets;
  int64_t size;
};

int64_t longest_bundle(int32_t input_bits) { return kBundleSizes[input_bits < 8 ? 0 : 1]; }

/// First fit, among the latest bundles that have room. Looking no further back bounds the time that
/// a model takes to load, and keeps the kernel's reads of the input nearly in order.
class FirstFit {
 public:
  explicit FirstFit(int32_t input_bits) : input_bits_(input_bits) {}

  /// Writes the span's entry of the index. Returns the number of its bundles.
  int64_t pack(const int8_t* weights, int64_t channels, int64_t words, uint16_t* entry) {
    bundles_.clear();
    open_.clear();
    for (int64_t word = 0; word < words; ++word)
      place({weights + word * channels * 4, channels, input_bits_},
            static_cast<uint16_t>(4 * word));
    // Any part of a bundle fits too, so one whose size has no kernel is cut up.
    uint16_t* offsets = entry + kBundleHeader;
    int64_t total = 0;
    for (const int size : kBundleSizes) {
      uint16_t count = 0;
      for (Bundle& bundle : bundles_) {
        for (; bundle.size >= size; bundle.size -= size, ++count)
          offsets = std::copy_n(&bundle.offsets[bundle.size - size], size, offsets);
      }
      if (size > 1) *entry++ = count;
      total += count;
    }
    return total;
  }

 private:
  static constexpr size_t kMostOpen = 16;

  void place(const WeightSums& sums, uint16_t offset) {
    for (auto open = open_.begin(); open != open_.end(); ++open) {
      Bundle& bundle = bundles_[*open];
      if (!bundle.sums.try_add(sums)) continue;
      bundle.offsets[bundle.size++] = offset;
      if (bundle.size == longest_bundle(input_bits_)) open_.erase(open);
      return;
    }
    if (open_.size() == kMostOpen) open_.erase(open_.begin());
    open_.push_back(bundles_.size());
    bundles_.push_back({sums, {offset}, 1});
  }

  int32_t input_bits_;
  std::vector<Bundle> bundles_;
  std::vector<size_t> open_;
};

}  // namespace

Bundles Bundles::arrange(int8_t* weights, const Extents& extents, int32_t input_bits) {
  const auto [blocks, channels, spans, words] = extents;
  // The kernel has a smaller tile than the plain one, and three loops for each span. This many
  // widenings must be saved in a block to make up for that, as measured on Zen 3.
  const int64_t break_even = 4 + spans * (2 + words / 8);
  const int64_t most_saved = spans * (words - ceil_div(words, longest_bundle(input_bits)));
  if (most_saved <= break_even || 4 * words > UINT16_MAX) return {};
  const int64_t word_bytes = 4 * channels;
  const int64_t span_bytes = words * word_bytes;
  Bundles made;
  made.extents_ = extents;
  made.index_.resize(blocks * spans * made.span_entries());

  FirstFit fit(input_bits);
  int64_t saved = 0;
  for (int64_t span = 0; span < blocks * spans; ++span) {
    saved += words - fit.pack(weights + span * span_bytes, channels, words,
                              &made.index_[span * made.span_entries()]);
  }
  if (saved <= blocks * break_even) return {};

  std::vector<int8_t> plain(span_bytes);
  for (int64_t span = 0; span < blocks * spans; ++span, weights += span_bytes) {
    std::copy_n(weights, span_bytes, plain.begin());
    const uint16_t* offsets = &made.index_[span * made.span_entries() + kBundleHeader];
    for (int64_t i = 0; i < words; ++i)
      std::copy_n(&plain[offsets[i] * channels], word_bytes, weights + i * word_bytes);
  }
  return made;
}

int64_t Bundles::word_at(int64_t block, int64_t place) const {
  if (block >= extents_.blocks) return place;
  const int64_t span = place / extents_.words;
  const uint16_t* offsets = index_from(block).first + span * span_entries() + kBundleHeader;
  return span * extents_.words + offsets[place % extents_.words] / 4;
}

std::vector<int16_t> Bundles::moves(int64_t blocks) const {
  const int64_t words = extents_.spans * extents_.words;
  std::vector<int16_t> all(blocks * words);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t place = 0; place < words; ++place) {
      const int64_t word = word_at(block, place);
      all[block * words + word] = static_cast<int16_t>(place - word);
    }
  }
  return all;
}

}  // namespace qatc::runtime
