// Quantizes two rows of a planar RGB image straight into the words of a stem's windows.
#pragma once

#include "runtime/kernels/simd/elementwise.h"
#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Hands each word of a row to its right neighbour.
class LeftNeighbours {
 public:
  HWY_INLINE explicit LeftNeighbours(U8 padding) : last_(hn::BitCast(kI32, padding)) {}

  HWY_INLINE U8 of(U8 next) {
    const I32 words = hn::BitCast(kI32, next);
    const auto lanes = hn::IndicesFromVec(kI32, hn::Iota(kI32, kLanes - 1));
    return hn::BitCast(kU8, hn::TwoTablesLookupLanes(std::exchange(last_, words), words, lanes));
  }

 private:
  I32 last_;
};

/// A window's *own* pixels are the 2x2 at its bottom right. They are one word for each colour. A
/// second word has the bottom of those above, and the right of those to the left. The three top
/// left corners share the last.
///
///   last   second second
///   second own    own
///   second own    own
HWY_FLATTEN inline bool stem_windows(const StemWindowsArgs& shared) {
  // The quantizer's 128-bit lanes hold two pairs of pixels of each half of each row.
  static constexpr auto kPairs = [] {
    std::array<int16_t, 2 * kLanes> pairs{};
    for (int i = 0; i < 2 * kLanes; ++i)
      pairs[i] = static_cast<int16_t>(i % kLanes / 4 * 8 + i % 2 * 4 + i / kLanes * 2 + i / 2 % 2);
    return pairs;
  }();
  const auto pairs = hn::SetTableIndices(kI16, kPairs.data());
  const U8 byte_in_word = hn::And(hn::Iota(kU8, 0), hn::Set(kU8, 3));

  const StemWindowsArgs args = shared;  // No store of bytes can be thought to change this copy.
  Quantizer bytes_of(args.inverse_scale, args.stage);
  const LeftNeighbours start(hn::Set(kU8, args.stage.zero_point));
  LeftNeighbours left_of_own[3] = {start, start, start};
  LeftNeighbours left_of_corners = start;
  const auto step = [&](int64_t column, int64_t columns) HWY_ATTR {
    // Left alone, GCC keeps a pointer for each load and store, and runs out of registers.
    const float* plane = opaque(args.input + column);
    uint8_t* word = opaque(as<uint8_t>(args.words) + 2 * column);
    const auto put = [&](U8 words) HWY_ATTR {
      hn::Store(words, kU8, std::exchange(word, opaque(word + args.word_step)));
    };
    U8 corners = hn::Zero(kU8);
    QATC_UNROLL
    for (int colour = 0; colour < 3; ++colour, plane = opaque(plane + args.plane)) {
      const U8 bytes = bytes_of.within_lanes([&](int i) HWY_ATTR {
        const float* from = plane + i / 2 * args.width + i % 2 * kLanes;
        prefetch(from, 2 * args.width * sizeof(float));
        return load_some(kF32, from, columns - i % 2 * kLanes);
      });
      const U8 own = hn::BitCast(kU8, hn::TableLookupLanes(hn::BitCast(kI16, bytes), pairs));
      const U8 above = hn::Load(kU8, word);
      put(own);
      put(hn::OddEven(left_of_own[colour].of(own), pick_in_words<{2, 0, 3, 0}>(above)));
      corners = hn::IfThenElse(hn::Eq(byte_in_word, hn::Set(kU8, colour)),
                               pick_in_words<{3, 3, 3, 3}>(above), corners);
    }
    put(left_of_corners.of(corners));
  };
  int64_t column = 0;
  for (; column + 2 * kLanes <= args.width; column += 2 * kLanes) step(column, 2 * kLanes);
  if (column < args.width) step(column, args.width - column);
  return bytes_of.were_finite();
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
