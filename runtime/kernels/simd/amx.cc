// Matrix products on AMX tiles. A tile of weights is 16 words of 16 channels, which is how they are
// packed for AVX-512 already. The pixels' words are gathered into rows first.
// All else is left to the AVX-512 kernels, which QATC_WITHOUT_TILES names.
#include "runtime/kernels/simd/pixel_walk.h"
#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

namespace qatc::runtime::QATC_WITHOUT_TILES {
const Kernels& kernels();
}

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The operand of ldtilecfg: eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64 && kLanes == 16 && kTilePixels == 32 && kTileWords == 16);

#ifndef QATC_EMULATED_TILES
// GCC's intrinsics do not tell it which memory these instructions touch.
struct Tiles {
  static HWY_INLINE void configure(const TileConfig& config) {
    asm volatile("ldtilecfg %0" ::"m"(config));
  }
  static HWY_INLINE void release() { asm volatile("tilerelease"); }
  template <int Tile>
  static HWY_INLINE void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  static HWY_INLINE void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  /// Sum += A times W, where A is unsigned and W is signed.
  template <int Sum, int A, int W>
  static HWY_INLINE void multiply() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sum), "i"(A), "i"(W));
  }
};
#endif

/// Copies the words of `count` pixels into the panel, which is [tile of words][pixel][64 bytes].
/// What it lacks of a whole tile is zeros, so the weights beyond a block's last count for nothing.
inline void gather_panel(const GemmArgs& args, const Region& region, const std::byte* const* pixels,
                         int64_t count) {
  for (const Segment& segment : region.segments) {
    for (int64_t done = 0, run = 0; done < segment.words; done += run) {
      const int64_t word = segment.first_word + done;
      run = std::min(segment.words - done, kTileWords - word % kTileWords);
      uint8_t* to = as<uint8_t>(args.panel) +
                    (word / kTileWords * kTilePixels * kTileWords + word % kTileWords) * 4;
      for (int64_t p = 0; p < count; ++p, to += kBytes) {
        const U8 bytes =
            load_some(kU8, as<uint8_t>(pixels[p]) + segment.offset + 4 * done, 4 * run);
        store_some(bytes, kU8, to, word % kTileWords == 0 ? kBytes : 4 * run);
      }
    }
  }
}

/// Two tiles of pixels, or the first alone, times two tiles of channels from `channel` on.
/// `weights` are theirs, within a block of `vectors`.
template <bool Both>
HWY_INLINE void multiply_tiles(const GemmArgs& args, int64_t channel, const std::byte* weights,
                               int64_t vectors, I32 (&sums)[kTilePixels][2]) {
  const int32_t* bias = args.out.bias + channel;
  const int64_t word_bytes = vectors * kBytes;
  Tiles::load<0>(bias, 0);
  Tiles::load<1>(bias + kLanes, 0);
  if constexpr (Both) {
    Tiles::load<2>(bias, 0);
    Tiles::load<3>(bias + kLanes, 0);
  }
  for (int64_t word = 0; word < args.words; word += kTileWords) {
    const std::byte* pixels = args.panel + word * kTilePixels * 4;
    Tiles::load<4>(pixels, kBytes);
    Tiles::load<6>(weights + word * word_bytes, word_bytes);
    Tiles::multiply<0, 4, 6>();
    Tiles::load<7>(weights + word * word_bytes + kBytes, word_bytes);
    Tiles::multiply<1, 4, 7>();
    if constexpr (Both) {
      Tiles::load<5>(pixels + 16 * kBytes, kBytes);
      Tiles::multiply<2, 5, 6>();
      Tiles::multiply<3, 5, 7>();
    }
  }
  Tiles::store<0>(&sums[0][0], sizeof sums[0]);
  Tiles::store<1>(&sums[0][1], sizeof sums[0]);
  if constexpr (Both) {
    Tiles::store<2>(&sums[16][0], sizeof sums[0]);
    Tiles::store<3>(&sums[16][1], sizeof sums[0]);
  }
}

inline void gemm_on_tiles(const GemmArgs& args) {
  // A tile that is mostly empty costs as much as a full one.
  const bool of_bytes = args.product == Product::PairSafeBytes || args.product == Product::AnyBytes;
  const Region& region = args.regions[0];
  const int64_t total = region.rows * region.columns;
  if (!of_bytes || !args.is_uniform() || args.words < kTileWords / 2 || total < 4)
    return QATC_WITHOUT_TILES::kernels().gemm(args);
  static constexpr TileConfig kConfig;
  Tiles::configure(kConfig);
  const Writer writer(args.out, Order::Plain);
  PixelWalk walk(args, region);
  for (int64_t first = 0; first < total; first += kTilePixels) {
    const int64_t count = std::min(kTilePixels, total - first);
    const std::byte* inputs[kTilePixels];
    int64_t pixels[kTilePixels];
    walk.take(count, inputs, pixels);
    gather_panel(args, region, inputs, count);
    for (int64_t channel = 0; channel < args.out.channels; channel += 2 * kLanes) {
      const int64_t block = channel / kBlock * kBlock;
      const int64_t vectors = ceil_div(std::min(args.out.channels - block, kBlock), kLanes);
      const std::byte* weights = args.weights + (block * args.words + channel - block) * 4;
      I32 sums[kTilePixels][2];
      count > 16 ? multiply_tiles<true>(args, channel, weights, vectors, sums)
                 : multiply_tiles<false>(args, channel, weights, vectors, sums);
      writer.write<2>(sums[0], pixels, count, channel);
    }
  }
  Tiles::release();  // Or every switch of threads would save them.
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();

namespace qatc::runtime::QATC_ISA {

const Kernels& kernels() {
  static const Kernels kKernels = [] {
    Kernels all = QATC_WITHOUT_TILES::kernels();
    all.isa = QATC_NAME_OF(QATC_ISA);
    all.has_tiles = true;
    all.gemm = gemm_on_tiles;
    return all;
  }();
  return kKernels;
}

}  // namespace qatc::runtime::QATC_ISA
