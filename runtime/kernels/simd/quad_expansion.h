// A matrix product that writes quads. Packing the sums of four pixels already brings their bytes
// into one 128-bit lane, so a quad costs no more than a vector of channels would.
#pragma once

#include "runtime/kernels/simd/reserved_registers.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

struct Quad {
  uint8_t bytes[kBytes];
};

/// A register tile is four pixels of a group of blocks. While one is multiplied, the last is
/// narrowed.
template <int Blocks>
class QuadExpansion {
 public:
  /// Computes the blocks from `first` to `end`, which are whole groups.
  static HWY_FLATTEN HWY_NOINLINE void compute(const QuadExpansionArgs& args, int64_t first,
                                               int64_t end) {
    const int64_t words = args.words;
    const int64_t block_bytes = (kQuadTerms + words) * kBytes;
    const std::byte* terms = args.weights + first * block_bytes;
    Quad* out = as<Quad>(args.out) + first * (args.quads + 1);
    QuadExpansion tiles(args, out);
    for (int64_t block = first; block < end; block += Blocks, terms += Blocks * block_bytes) {
      const std::byte* window = args.input;
      for (const Quad* const padding = out + args.quads; out != padding; ++out) {
        tiles.add_tile(window, terms, words, out);
        window += kQuadPixels * tiles.pixel_step_;
      }
      out += 1 + (Blocks - 1) * tiles.block_step_;
    }
    for_each_constant<kLeastQuadWords>([&](auto word) HWY_ATTR {
      for_each_constant<kSums>([&](auto i) HWY_ATTR { tiles.narrow<word, i>(); });
    });
  }

 private:
  static constexpr int kSums = kQuadPixels * Blocks;  ///< [pixel][block]
  static constexpr int64_t kStep = Blocks * kBytes;   ///< From one word's weights to the next.

  /// The first tile has none before it: it writes rubbish, which the second replaces.
  HWY_INLINE QuadExpansion(const QuadExpansionArgs& args, Quad* out)
      : pixel_step_(args.pixel_step),
        word_step_(args.word_step),
        block_step_(args.quads + 1),
        out_(out) {
    for_each_constant<kSums>([&](auto i) HWY_ATTR { registers_.set<i>(hn::Zero(kI32)); });
  }

  HWY_INLINE void add_tile(const std::byte* window, const std::byte* terms, int64_t words,
                           Quad* out) {
    terms = opaque(terms);
    const std::byte* weights = terms + kQuadTerms * kStep;
    I32 bias[Blocks];
    QATC_UNROLL
    for (int b = 0; b < Blocks; ++b) bias[b] = finished(load_words(terms + b * kBytes));
    for_each_constant<kLeastQuadWords>([&](auto word) HWY_ATTR {
      add_word(window, weights + word * kStep, [&](auto i) HWY_ATTR {
        narrow<word, i>();
        if constexpr (word == 0) registers_.set<i>(bias[i % Blocks]);
      });
    });
    out_ = out;
    for (int64_t word = kLeastQuadWords; word < words; ++word)
      add_word(window, weights + word * kStep, [](auto /*i*/) {});
    for_each_constant<kSums>([&](auto i) HWY_ATTR {
      const std::byte* const multipliers = terms + kStep + i % Blocks * kBytes;
      registers_.scale<i>(hn::LoadU(kF32, as<float>(multipliers)),
                          hn::LoadU(kF32, as<float>(multipliers + kStep)));
    });
  }

  /// Calls `before` with the number of each sum that it is about to add to. `input` moves on.
  template <class Before>
  HWY_INLINE void add_word(const std::byte*& input, const std::byte* weights,
                           const Before& before) {
    for_each_constant<Blocks>(
        [&](auto block) HWY_ATTR { registers_.load<kSums + block>(weights + block * kBytes); });
    I32 a = hn::Zero(kI32);
    for_each_constant<kSums>([&](auto i) HWY_ATTR {
      if constexpr (i % Blocks == 0) a = broadcast_word(input + i / Blocks * pixel_step_);
      before(i);
      registers_.step<i, kSums + i % Blocks>(a);
    });
    input = opaque(input + word_step_);
  }

  /// The share of the last tile's narrowing that goes beside one multiplication of this one. The
  /// first word rounds every sum, and each of the next stores one block.
  template <int Word, int Sum>
  HWY_INLINE void narrow() {
    if constexpr (Word == 0) rounded_[Sum % Blocks][Sum / Blocks] = registers_.rounded<Sum>();
    if constexpr (Word > 0 && Word <= Blocks && Sum % Blocks == 0) pack<Word - 1, Sum / Blocks>();
  }

  /// One of the four shuffles that make a quad. Zen 5 has two units for them, and one is also a
  /// multiplier, which a burst of shuffles would hold up.
  template <int Block, int Step>
  HWY_INLINE void pack() {
    if constexpr (Step < 2) {
      const I32* const pair = &rounded_[Block][2 * Step];
      pairs_[Step] = in_turn(hn::ReorderDemote2To(kI16, in_turn(pair[0]), pair[1]));
    } else if constexpr (Step == 2) {
      by_pixel_ = in_turn(hn::ReorderDemote2To(kU8, pairs_[0], in_turn(pairs_[1])));
    } else {
      const U8 by_channel =
          hn::Dup128VecFromValues(kU8, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
      hn::Store(hn::TableLookupBytes(in_turn(by_pixel_), by_channel), kU8,
                out_[Block * block_step_].bytes);
    }
  }

  int64_t pixel_step_, word_step_, block_step_;
  ReservedRegisters<16> registers_;  ///< The sums, and then one word's weights.

  // Of the tile that is being narrowed.
  Quad* out_;
  I32 rounded_[Blocks][kQuadPixels];
  I16 pairs_[2];
  U8 by_pixel_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
