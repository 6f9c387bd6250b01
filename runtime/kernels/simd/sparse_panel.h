// The weights of a sparse convolution: from the dense kernel's words to a panel with a row for each
// input.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// One level of a transposition within 128-bit lanes, on units of type `T`.
template <class T>
HWY_INLINE void interleave(I32& a, I32& b) {
  constexpr hn::ScalableTag<T> kTag;
  const auto first = hn::BitCast(kTag, a);
  const auto second = hn::BitCast(kTag, b);
  a = hn::BitCast(kI32, hn::InterleaveLower(kTag, first, second));
  b = hn::BitCast(kI32, hn::InterleaveUpper(kTag, first, second));
}

/// The inverse of `interleave_rows`. `by_input` sorts the bytes of four words by their input.
HWY_INLINE void words_to_rows(I32 (&v)[4], U8 by_input) {
  QATC_UNROLL
  for (I32& each : v)
    each = hn::BitCast(kI32, hn::TableLookupBytes(hn::BitCast(kU8, each), by_input));
  interleave<uint32_t>(v[0], v[1]);
  interleave<uint32_t>(v[2], v[3]);
  interleave<uint64_t>(v[0], v[2]);
  interleave<uint64_t>(v[1], v[3]);
  std::swap(v[1], v[2]);
}

HWY_INLINE int64_t words_of(const SparseArgs& args, const SparseSweep& sweep) {
  return std::min(kPanelInputs, args.channels - sweep.part * kPanelInputs) / 4;
}

/// Copies a sweep's weights for the block of outputs from `channel` on, a row for each input. So
/// the weights are held once, in the order of the dense kernel.
HWY_NOINLINE inline void fill_panel(const SparseArgs& args, const SparseSweep& sweep,
                                    int64_t channel, uint8_t* panel) {
  const WeightWords& weights = args.weights;
  const int64_t vectors = ceil_div(args.out.channels, kLanes);
  const std::byte* from[4];
  int64_t steps[4];
  for (int v = 0; v < 4; ++v) {
    const int64_t vector = std::min(channel / kLanes + v, vectors - 1);
    const int64_t first = vector - vector % weights.interleaved;
    const int64_t entry_bytes = std::min(weights.interleaved, vectors - first) * kBytes;
    from[v] =
        weights.data + (first * args.entries + vector - first) * kBytes + sweep.entry * entry_bytes;
    steps[v] = weights.word_step * entry_bytes;
  }
  uint8_t order[16];
  for (int i = 0; i < 16; ++i) order[i] = i % 4 * 4 + weights.bytes[i / 4];
  const U8 by_input = hn::LoadDup128(kU8, order);
  const I32 flipped = broadcast_word(&weights.flipped);
  const int64_t words = words_of(args, sweep);
  for (int64_t word = 0; word < words; ++word) {
    I32 four[4];
    QATC_UNROLL
    for (int v = 0; v < 4; ++v) four[v] = hn::Xor(load_words(from[v] + word * steps[v]), flipped);
    words_to_rows(four, by_input);
    QATC_UNROLL
    for (const I32 row : four) {
      hn::Store(hn::BitCast(kU8, row), kU8, panel);
      panel += kPanelOutputs;
    }
  }
}

/// Says which weights to prefetch. The outputs of a panel have several streams, so it gives a piece
/// of each in turn.
class WeightsAhead {
 public:
  /// It asks for the first panels itself.
  HWY_INLINE explicit WeightsAhead(const SparseArgs& args)
      : first_(reinterpret_cast<uintptr_t>(args.weights.data)),
        streams_(kPanelOutputs / kLanes / args.weights.interleaved),
        stream_bytes_(args.entries * args.weights.interleaved * kBytes) {
    constexpr int64_t kPanelsAhead = 2;
    const int64_t entries = kPanelsAhead * words_of(args, args.sweeps[0]) * args.weights.word_step;
    const int64_t lead = entries * args.weights.interleaved * kBytes;
    for (int64_t i = 0; i < streams_; ++i) {
      const uintptr_t piece = take(lead);
      for (int64_t at = 0; at < lead; at += kCacheLine) prefetch<Cache::Second>(piece + at);
    }
  }

  /// Returns where the piece starts. That is no pointer: it may be past the end of the weights.
  HWY_INLINE uintptr_t take(int64_t bytes) {
    turn_ = turn_ + 1 < streams_ ? turn_ + 1 : 0;
    const int64_t at = std::exchange(taken_[turn_], taken_[turn_] + bytes);
    return first_ + (at / stream_bytes_ * streams_ + turn_) * stream_bytes_ + at % stream_bytes_;
  }

 private:
  uintptr_t first_;
  int64_t streams_, stream_bytes_;
  int64_t turn_ = 0;
  int64_t taken_[kPanelOutputs / kLanes] = {};  ///< Bytes, over the outputs of all panels.
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
