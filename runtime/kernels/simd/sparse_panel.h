// The weights of a sparse convolution: from the dense kernel's words to a panel with a row for each
// input.
#pragma once

#include "runtime/kernels/simd/nonzero_lists.h"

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

/// Finds the words of one sweep and one vector of outputs.
class WordReader {
 public:
  WordReader() = default;
  HWY_INLINE WordReader(const SparseArgs& args, const SparseSweep& sweep, int64_t vector) {
    const WeightWords& weights = args.weights;
    const int64_t first = vector - vector % weights.interleaved;
    const int64_t vectors = ceil_div(args.out.channels, kLanes);
    const int64_t entry_bytes = std::min(weights.interleaved, vectors - first) * kBytes;
    const int64_t in_stream =
        weights.is_in_halves ? (sweep.entry - sweep.tap) * entry_bytes +
                                   ((vector - first) * weights.word_step + sweep.tap) * kBytes / 2
                             : sweep.entry * entry_bytes + (vector - first) * kBytes;
    first_ = weights.data + first * args.entries * kBytes + in_stream;
    step_ = weights.word_step * entry_bytes;
    if (weights.moves.first) moves_ = weights.moves[first / weights.interleaved] + sweep.entry;
  }

  HWY_INLINE I32 in_place(int64_t word) const { return load_words(first_ + word * step_); }
  HWY_INLINE I32 moved(int64_t word) const { return in_place(word + moves_[word]); }
  HWY_INLINE I32 from_halves(int64_t word) const {
    constexpr hn::Rebind<uint16_t, decltype(kI32)> kHalves;
    const auto* const front = as<uint16_t>(first_ + word * step_);
    return hn::Or(hn::PromoteTo(kI32, hn::LoadU(kHalves, front)),
                  hn::ShiftLeft<16>(hn::PromoteTo(kI32, hn::LoadU(kHalves, front + step_ / 4))));
  }

 private:
  const std::byte* first_ = nullptr;
  int64_t step_ = 0;
  const int16_t* moves_ = nullptr;
};

/// Copies a sweep's weights for the outputs from `channel` on, a vector of bytes for each input. So
/// the weights are held once, in the order of the dense kernel.
HWY_NOINLINE inline void fill_panel(const SparseArgs& args, const SparseSweep& sweep,
                                    int64_t channel, uint8_t* panel) {
  const WeightWords& weights = args.weights;
  WordReader readers[4];
  for (int v = 0; v < 4; ++v)
    readers[v] = {args, sweep, std::min(channel + v * kLanes, args.out.channels - 1) / kLanes};
  uint8_t order[16];
  for (int i = 0; i < 16; ++i) order[i] = i % 4 * 4 + weights.bytes[i / 4];
  const U8 by_input = hn::LoadDup128(kU8, order);
  const I32 flipped = broadcast_word(&weights.flipped);
  const int64_t words = words_of(args, sweep);
  const auto fill = [&](const auto& read) HWY_ATTR {
    for (int64_t word = 0; word < words; ++word) {
      I32 four[4];
      QATC_UNROLL
      for (int v = 0; v < 4; ++v) {
        four[v] = read(readers[v], word);
        if constexpr (kHasWideDotProduct) four[v] = hn::Xor(four[v], flipped);
      }
      words_to_rows(four, by_input);
      QATC_UNROLL
      for (const I32 row : four) {
        hn::Store(hn::BitCast(kU8, row), kU8, panel);
        panel += kPanelOutputs;
      }
    }
  };
  if constexpr (kIsAvx2OrOlder) {
    if (weights.is_in_halves)
      return fill([](const WordReader& from, int64_t word)
                      HWY_ATTR { return from.from_halves(word); });
    if (weights.moves.first)
      return fill([](const WordReader& from, int64_t word) HWY_ATTR { return from.moved(word); });
  }
  fill([](const WordReader& from, int64_t word) HWY_ATTR { return from.in_place(word); });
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
