// A 3x3 depthwise convolution on quads. A row of a window is three bytes of one word, or of two
// neighbours. Those are blended, not shifted: the weights are turned to meet the bytes.
#pragma once

#include "runtime/kernels/simd/quad_expansion.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A register tile is four pixels of one block. While one is multiplied, the last is narrowed.
template <int Stride, bool WritesQuads>
class QuadDepthwise {
 public:
  static HWY_FLATTEN HWY_NOINLINE void compute(const QuadDepthwiseArgs& args) {
    QuadDepthwise tiles(args);
    for (int64_t block = 0; block < args.blocks; ++block) tiles.add_block(args, block);
    for_each_constant<kQuadPixels>([&](auto pixel) HWY_ATTR {
      tiles.rounded_[pixel] = tiles.registers_.template rounded<pixel>();
    });
    tiles.store();
  }

 private:
  static constexpr int kWindows = quad_windows(Stride, kHasDotProduct);
  static constexpr int kWeights = 3 * kWindows;

  /// The first tile has none before it: it writes rubbish, which the second replaces.
  HWY_INLINE explicit QuadDepthwise(const QuadDepthwiseArgs& args)
      : pixel_step_(args.blocks * kLanes), out_(as<uint8_t>(args.out)) {
    for_each_constant<kQuadPixels>([&](auto i) HWY_ATTR { registers_.set<i>(hn::Zero(kI32)); });
  }

  /// The last two pixels of one quad, and the first two of the next, each in its own byte.
  static HWY_INLINE I32 between(I32 left, I32 right) {
    return hn::BitCast(kI32, hn::OddEven(hn::BitCast(kI16, left), hn::BitCast(kI16, right)));
  }

  HWY_INLINE void add_block(const QuadDepthwiseArgs& args, int64_t block) {
    const std::byte* const terms = args.weights + block * (kQuadTerms + kWeights) * kBytes;
    for_each_constant<kWeights>([&](auto i) HWY_ATTR {
      registers_.load<kQuadPixels + i>(terms + (kQuadTerms + i) * kBytes);
    });
    const I32 bias = load_words(terms);
    const F32 multipliers = hn::LoadU(kF32, as<float>(terms + kBytes));
    const F32 offsets = hn::LoadU(kF32, as<float>(terms + 2 * kBytes));
    const Quad* rows[3];
    I32 carried[3];
    QATC_UNROLL
    for (int r = 0; r < 3; ++r) {
      rows[r] = as<Quad>(args.rows[r]) + block * (args.quads + 1);
      const I32 padding = load_words(rows[r] - 1);
      carried[r] = Stride == 1 ? between(padding, load_words(rows[r])) : padding;
    }
    uint8_t* out = as<uint8_t>(args.out) + block * (WritesQuads ? kBytes : kLanes);
    for (int64_t quad = 0, quads = args.quads, step = args.blocks * kBytes; quad < quads;
         quad += Stride, out += step) {
      I32 own = hn::Zero(kI32);
      for_each_constant<3 * kQuadPixels>([&](auto i) HWY_ATTR {
        constexpr int kRow = i / kQuadPixels;
        constexpr int kPixel = i % kQuadPixels;
        const I32 words =
            in_safe_pairs<kPixel>(read<kPixel>(rows[kRow] + quad, own, carried[kRow]));
        if constexpr (kRow == 0) {
          rounded_[kPixel] = registers_.rounded<kPixel>();
          registers_.set<kPixel>(bias);
        }
        registers_.step<kPixel, kQuadPixels + kRow * kWindows + kPixel % kWindows>(words);
      });
      store();
      for_each_constant<kQuadPixels>(
          [&](auto pixel) HWY_ATTR { registers_.scale<pixel>(multipliers, offsets); });
      out_ = out;
    }
  }

  /// The word that has one row of a pixel's window. `carried` goes on to the next tile. With stride
  /// 1 it is between two quads, and `own` is the tile's quad. With stride 2 it is the last quad.
  template <int Pixel>
  static HWY_INLINE I32 read(const Quad* quad, I32& own, I32& carried) {
    if constexpr (Stride == 1) {
      if constexpr (Pixel == 0) own = finished(load_words(quad));
      if constexpr (Pixel == 3) carried = between(own, load_words(quad + 1));
      return Pixel == 1 || Pixel == 2 ? own : carried;
    }
    if constexpr (Pixel % 2 == 1) return carried;
    const I32 left = std::exchange(carried, finished(load_words(quad + Pixel / 2)));
    return between(left, carried);
  }

  /// Turned weights would lose their safe pairs, so without a dot product the bytes are turned.
  template <int Pixel>
  static HWY_INLINE I32 in_safe_pairs(I32 words) {
    if constexpr (kHasDotProduct) return words;
    constexpr uint8_t kMiddle = Pixel * Stride % kQuadPixels;
    constexpr std::array<uint8_t, 4> kTaps = {(kMiddle + 3) % 4, kMiddle, kMiddle,
                                              (kMiddle + 1) % 4};
    return hn::BitCast(kI32, pick_in_words<kTaps>(hn::BitCast(kU8, words)));
  }

  HWY_INLINE void store() {
    // Each 128-bit lane gets four channels of the first pixel, then of the second, and so on.
    const U8 bytes = hn::ReorderDemote2To(kU8, hn::ReorderDemote2To(kI16, rounded_[0], rounded_[1]),
                                          hn::ReorderDemote2To(kI16, rounded_[2], rounded_[3]));
    if constexpr (WritesQuads) return hn::Store(bytes, kU8, out_);
    PixelBytes<1>::store(Narrower::in_order(bytes),
                         {out_, out_ + pixel_step_, out_ + 2 * pixel_step_, out_ + 3 * pixel_step_},
                         kLanes);
  }

  int64_t pixel_step_;
  ReservedRegisters<16> registers_;  ///< The sums, and then the block's weights.

  // Of the tile that is being narrowed.
  uint8_t* out_;
  I32 rounded_[kQuadPixels];
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
