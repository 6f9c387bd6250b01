// The matrix product where a pixel has few words, on CPUs with spare adders. Those do most of the
// narrowing, and the multiplications leave them idle, so the two are done side by side.
//
// A register tile is four *strips* of pixels, each of which gives one vector of bytes. All take the
// same word at the same time, and go round the words again and again. But each strip has its own
// word at which it is narrowed, and starts on new pixels. Those words are the *lead*.
//
//   word      0 1 2 3 4 5 0 1 2 3 4 5 0 1 2 3
//   strip 0  |a a a a a a|e e e e e e|
//   strip 1    |b b b b b b|f f f f f f|
//   strip 2      |c c c c c c|g g g g g g|
//   strip 3        |d d d d d d|h h h h h h|
#pragma once

#include "runtime/kernels/simd/pixel_walk.h"
#include "runtime/kernels/simd/reserved_registers.h"
#include "runtime/kernels/simd/strip_walk.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Two words, in every pair of lanes.
HWY_INLINE I32 broadcast_words(const void* from) {
#if defined(QATC_AVX512_VNNI)
  I32 words;  // In assembly for the reason that `broadcast_word` gives.
  asm("vpbroadcastq %1, %0" : "=v"(words.raw) : "m"(*static_cast<const std::byte(*)[8]>(from)));
  return words;
#else
  int64_t words = 0;
  std::memcpy(&words, from, sizeof words);
  return hn::BitCast(kI32, hn::Set(hn::ScalableTag<int64_t>(), words));
#endif
}

/// One block of channels of a layer.
struct BlockArgs {
  const GemmArgs& layer;
  const Writer& writer;
  const int32_t* offsets;  ///< Of the words in a window.
  int64_t channel;
  const std::byte* weights;
  const int32_t* bias;
};

/// Where the words of a window are.
enum class Words : uint8_t {
  Anywhere,
  Contiguous,  ///< They follow each other, and no tile passes the end of a row.
  InQuads,     ///< Each row has four pixels, and is [word][pixel].
};

/// Sweeps the pixels of a region past one block of channels, which is `Halves` half vectors wide.
/// `IsWhole` says that no lane is past the last channel.
template <Words Input, int Halves, Shortcut Ops, int Lead, bool IsWhole = false>
class PipelinedBlock {
 public:
  /// Says whether the region suits it. If not, it has done nothing.
  static bool compute(BlockArgs args) {
    const Region& region = args.layer.regions[0];
    const int64_t pixels = region.rows * region.columns;
    if (args.layer.words < Lead || args.layer.words % kStepWords != 0) return false;
    if (pixels < kRows || (Input == Words::Anywhere && region.columns % kPixels != 0)) return false;
    I32 side_by_side[kReadsTwo ? (1 + kMostPipelinedWords / kStepWords) * kSums : 1];
    if constexpr (kReadsTwo) put_side_by_side(args, side_by_side);
    compute_tiles(args, pixels / kRows);
    for (int64_t next = pixels / kRows * kRows; next < pixels; next += kPixels)
      compute_strip(args, std::min(next, pixels - kPixels));
    return true;
  }

 private:
  /// 24 channels would leave lanes idle. So two neighbouring words are read at once there, and a
  /// channel has a lane for each. In quads they are of two pixels. Otherwise a step takes two words
  /// of one pixel, whose lanes are added at the end, and the registers hold only two strips.
  static constexpr bool kReadsTwo = Halves == 3;
  /// In quads a read is of two pixels, which are narrowed as one of 48 channels. So the output
  /// must have no gaps.
  static constexpr bool kJoinsPixels = kReadsTwo && Input == Words::InQuads;
  static constexpr int kReadPixels = kJoinsPixels ? 2 : 1;
  static constexpr int kStepWords = kReadsTwo && !kJoinsPixels ? 2 : 1;
  static constexpr int kStrips = 4 / kStepWords;
  static constexpr int kVectors = (Halves + 1) / 2;
  static constexpr int kSums = kReadsTwo ? Halves : kVectors;  ///< Of one read.
  /// Of a pixel, or of a joined pair.
  static constexpr int kScaled = kJoinsPixels ? Halves : kVectors;
  static constexpr int kWritten = written_vectors(kScaled);
  static constexpr int kPixels = 4 / kWritten * kReadPixels;  ///< Of a strip.
  static constexpr int kReads = kPixels / kReadPixels;        ///< Of a strip, in each step.
  static constexpr int kStripSums = kReads * kSums;
  static constexpr int kRows = kStrips * kPixels;
  /// What a word of each channel takes among the weights.
  static constexpr int64_t kWordBytes = kSums * kBytes / kStepWords;
  using Walk = std::conditional_t<Input == Words::InQuads, QuadWalk<kRows>,
                                  StripWalk<Input == Words::Contiguous ? kRows : kPixels>>;

  // It has copies of all it needs, which no store of bytes can be thought to change.
  HWY_INLINE PipelinedBlock(const BlockArgs& args, int64_t pixel)
      : writer_(args.writer),
        multipliers_(args.writer.multipliers<written_vectors(kVectors)>(args.channel)),
        is_dense_(args.layer.out.stride == kVectors * kLanes &&
                  args.layer.out.channels == args.layer.out.stride),
        offsets_(args.offsets),
        words_(args.layer.words),
        step_(Input == Words::InQuads ? args.layer.row_step : args.layer.column_step),
        weights_(args.weights) {
    writer_.skip<Ops>(args.layer.regions[0].first_pixel + pixel, args.channel);
    if constexpr (kJoinsPixels) {
      writer_.join_two_pixels();
      const F32 low = multipliers_.part[0];
      const F32 high = multipliers_.part[1];
      multipliers_.part[1] = hn::ConcatLowerLower(kF32, low, high);
      multipliers_.part[2] = hn::ConcatLowerUpper(kF32, high, low);
    }
    QATC_UNROLL
    for (int v = 0; v < kSums; ++v) bias_[v] = load_words(args.bias + v * kLanes);
    QATC_UNROLL
    for (const std::byte*& window : windows_) window = window_of(args.layer, pixel);
  }

  /// Copies the bias and the weights for reads of two words, and points `args` at the copies.
  static HWY_INLINE void put_side_by_side(BlockArgs& args, I32* to) {
    const auto append = [&](const auto& first, const auto& second) HWY_ATTR {
      QATC_UNROLL
      for (int h = 0; h < Halves; ++h) {
        *to++ = h % 2 == 0 ? hn::InterleaveWholeLower(kI32, first(h / 2), second(h / 2))
                           : hn::InterleaveWholeUpper(kI32, first(h / 2), second(h / 2));
      }
    };
    const int32_t* const bias = std::exchange(args.bias, reinterpret_cast<const int32_t*>(to));
    append([&](int v) HWY_ATTR { return load_words(bias + v * kLanes); },
           [&](int v) HWY_ATTR {
             return kStepWords == 2 ? hn::Zero(kI32) : load_words(bias + v * kLanes);
           });
    const std::byte* from = std::exchange(args.weights, reinterpret_cast<const std::byte*>(to));
    for (int64_t word = 0; word < args.layer.words; word += kStepWords) {
      const std::byte* const last = from + (kStepWords - 1) * kVectors * kBytes;
      append([&](int v) HWY_ATTR { return load_words(from + v * kBytes); },
             [&](int v) HWY_ATTR { return load_words(last + v * kBytes); });
      from = last + kVectors * kBytes;
    }
  }

  /// The first lead has nothing to finish: it writes rubbish, which the second replaces. The last
  /// has nothing to start, and reads some pixels again.
  static HWY_FLATTEN HWY_NOINLINE void compute_tiles(const BlockArgs& args, int64_t tiles) {
    PipelinedBlock block(args, 0);
    const int64_t words = block.words_;
    Prefetcher next_weights(args.layer.weights + (args.channel + kVectors * kLanes) * words * 4,
                            words * kBlock * 4, tiles * ((words - Lead) / 2 + 1));
    // The next block's terms.
    QATC_UNROLL
    for (int v = kBlockVectors; v < 2 * kBlockVectors; ++v) {
      prefetch(args.layer.out.bias + args.channel, v * kBytes);
      prefetch(args.layer.out.multipliers + args.channel, v * kBytes);
    }
    for_each_constant<kStrips>([&](auto strip) HWY_ATTR { block.template start<strip>(); });
    Walk walk(args.layer);
    for (int64_t left = tiles;;) {
      block.add_lead(walk);
      if (left == 0) break;
      if (HWY_UNLIKELY(left == tiles)) block.writer_.template skip<Ops>(-kRows);
      block.add_rest(next_weights);
      --left;
    }
  }

  /// One strip has too few sums to keep the multipliers busy, so a second takes every other step.
  static HWY_FLATTEN HWY_NOINLINE void compute_strip(const BlockArgs& args, int64_t pixel) {
    PipelinedBlock block(args, pixel);
    ReservedRegisters<16>& sums = block.sums_;
    block.template start<0>();
    for_each_constant<kStripSums>([&](auto i)
                                      HWY_ATTR { sums.set<kStripSums + i>(hn::Zero(kI32)); });
    for (int64_t word = 0; word < block.words_;) {
      for_each_constant<2>([&](auto strip) HWY_ATTR {
        if (word < block.words_) block.template add_step<strip, 1>(word, block.weights_at(word));
        word += kStepWords;
      });
    }
    for_each_constant<kStripSums>(
        [&](auto i) HWY_ATTR { sums.set<i>(hn::Add(sums.get<i>(), sums.get<kStripSums + i>())); });
    Floats x = block.template totals<0>();
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) block.narrow(x, i);
  }

  HWY_INLINE void add_lead(Walk& walk) {
    constexpr int kTurn = Lead / kStrips;  // Words from one strip's start to the next.
    weights_ = opaque(weights_);
    for_each_constant<kStrips>([&](auto strip) HWY_ATTR {
      Floats x = totals<strip>();
      start<strip>();
      if constexpr (Input == Words::Anywhere || strip == 0) {
        windows_[strip] = walk.next();
      } else if constexpr (Input == Words::Contiguous) {
        windows_[strip] = opaque(windows_[strip - 1] + kPixels * step_);
      } else {
        constexpr bool kStartsQuad = strip * kPixels % kQuadPixels == 0;
        windows_[strip] =
            opaque(windows_[strip - 1] + 4 * kPixels + (kStartsQuad ? step_ - 4 * kQuadPixels : 0));
      }
      QATC_UNROLL
      for (int since = 0; since < kTurn; since += kStepWords) {
        add_step(strip * kTurn + since, weights_at(strip * kTurn + since));
        QATC_UNROLL
        for (int i = 4 * since / kTurn; i < 4 * (since + kStepWords) / kTurn; ++i) narrow(x, i);
      }
    });
  }

  HWY_INLINE void add_rest(Prefetcher& next_weights) {
    int64_t word = Lead;
    const std::byte* weights = weights_at(Lead);
    const auto add_words = [&](int count) HWY_ATTR {
      QATC_UNROLL
      for (int i = 0; i < count; i += kStepWords) add_step(word + i, weights + i * kWordBytes);
      word = opaque(word + count);
      weights += count * kWordBytes;
    };
    if (kStepWords == 1 && words_ % 2 == 1) add_words(1);
    for (next_weights.step(); word != words_; next_weights.step()) add_words(2);
  }

  HWY_INLINE const std::byte* weights_at(int64_t word) const {
    return weights_ + word * kWordBytes;
  }

  template <int Strip>
  HWY_INLINE void start() {
    for_each_constant<kStripSums>(
        [&](auto i) HWY_ATTR { sums_.set<Strip * kStripSums + i>(bias_[i % kSums]); });
  }

  template <int FirstStrip = 0, int Strips = kStrips>
  HWY_INLINE void add_step(int64_t word, const std::byte* weights) {
    I32 w[kSums];
    QATC_UNROLL
    for (int v = 0; v < kSums; ++v) w[v] = load_words(weights + v * kBytes);
    // On Zen 5 a scalar load holds up the vector loads around it, so a table has its price.
    int64_t offset = Input == Words::Anywhere  ? offsets_[word]
                     : Input == Words::InQuads ? 4 * kQuadPixels * word
                                               : 4 * word;
    for_each_constant<kReads * Strips>([&](auto i) HWY_ATTR {
      constexpr int kStrip = FirstStrip + i % Strips;
      constexpr int kPixel = kStrip * kStripSums + i / Strips * kSums;
      if constexpr (i > 0 && i % Strips == 0 && Input == Words::InQuads) {
        offset += 4 * kReadPixels;
      } else if constexpr (i > 0 && i % Strips == 0) {
        // Left alone, GCC keeps an offset for each pixel and word, and runs out of registers.
        step_ = opaque(step_);
        offset = opaque(offset + step_);
      }
      const std::byte* const input = windows_[kStrip] + offset;
      const I32 a = kReadsTwo ? broadcast_words(input) : broadcast_word(input);
      for_each_constant<kSums>([&](auto v) HWY_ATTR {
        if constexpr (!kReadsTwo && 2 * v + 1 == Halves) {
          sums_.step_lower_half<kPixel + v>(a, w[v]);
        } else {
          sums_.step<kPixel + v>(a, w[v]);
        }
      });
    });
  }

  /// The sums of a strip, in the order of its bytes.
  template <int Strip>
  HWY_INLINE Floats totals() const {
    Floats all{};
    for_each_constant<kReads * kScaled>([&](auto i) HWY_ATTR {
      constexpr int kRead = Strip * kStripSums + i / kScaled * kSums;
      constexpr int kVector = i % kScaled;
      if constexpr (kJoinsPixels) {
        all.part[i] = hn::ConvertTo(kF32, joined_halves<i>(sums_.get<kRead + 2 * i % 3>(),
                                                           sums_.get<kRead + (2 * i + 1) % 3>()));
      } else if constexpr (kReadsTwo) {
        const I32 low = sums_.get<kRead + 2 * kVector>();
        const I32 high = kVector == 0 ? sums_.get<kRead + 1>() : low;
        all.part[i] = hn::ConvertTo(
            kF32, hn::Add(hn::ConcatEven(kI32, high, low), hn::ConcatOdd(kI32, high, low)));
      } else {
        all.part[i] = sums_.as_floats<kRead + kVector>();
      }
    });
    return all;
  }

  /// One of the three vectors of two joined pixels. Its lower half is from `low` and its upper from
  /// `high`, where the first pixel has the even lanes and the second the odd ones.
  template <int Vector>
  static HWY_INLINE I32 joined_halves(I32 low, I32 high) {
    static constexpr auto kPicks = [] {
      std::array<int32_t, kLanes> picks{};
      for (int i = 0; i < kLanes; ++i) picks[i] = 2 * i + (Vector * kLanes + i >= 3 * kLanes / 2);
      return picks;
    }();
    return hn::TwoTablesLookupLanes(low, high, hn::IndicesFromVec(kI32, load_words(kPicks.data())));
  }

  /// Scales one vector of a strip's totals. After the fourth, it writes them and moves on.
  HWY_INLINE void narrow(Floats& x, int index) {
    const int pixel = index / kWritten;
    const int v = index % kWritten;
    if (Ops == Shortcut::OneAddition && v == 0) writer_.prefetch_residual(8 + pixel, 0);
    F32& part = x.part[index];
    constexpr bool kIsFull = IsWhole || kJoinsPixels;
    if (v < kScaled)
      part = in_turn(writer_.scale<Ops, kIsFull>(part, multipliers_.part[v], pixel, v * kLanes));
    if (index < 3) return;
    const int64_t pixels[] = {0, 1, 2, 3};
    if (kPixels > 1 && Halves % 2 == 0 && opaque(is_dense_)) {
      writer_.write_scaled<4, Order::Plain, Ops, true>(x, pixels, 0);
    } else {
      writer_.write_scaled<kWritten, Order::Plain, Ops, IsWhole>(x, pixels, 0);
    }
    writer_.skip<Ops>(kPixels);
  }

  Writer writer_;  ///< It stands at the strip that is to be written next.
  Floats multipliers_;
  I32 bias_[kSums];
  bool is_dense_;  ///< Whether the bytes of a strip follow each other in the output.
  const int32_t* offsets_;
  int64_t words_;
  int64_t step_;  ///< To the next pixel, or to the next quad.
  const std::byte* weights_;
  const std::byte* windows_[kStrips];  ///< Of each strip's first pixel.
  ReservedRegisters<16> sums_;         ///< [strip][read][kSums]
};

template <Shortcut Ops, Words Input = Words::Anywhere>
constexpr int kLead = pipeline_lead(Ops == Shortcut::OneAddition, Input == Words::InQuads);

/// For a last block of `width` channels. Of the odd numbers of half vectors, 24 and 40 are common.
template <Words Input, Shortcut Ops>
bool compute_partial_block(const BlockArgs& args, int64_t width) {
  const auto compute = [&]<int Halves, int Lead = kLead<Ops>>(Constant<Halves>,
                                                              Constant<Lead> = {}) {
    return PipelinedBlock<Input, Halves, Ops, Lead>::compute(args);
  };
  const int64_t halves = ceil_div(width, kLanes / 2);
  if (halves <= 2) return compute(Constant<2>());
  if constexpr (Input == Words::Contiguous) {
    // Adding its two lanes needs a longer lead.
    if constexpr (Ops == Shortcut::OneAddition) {
      if (halves == 3 && compute(Constant<3>(), Constant<32>())) return true;
    }
    if (halves == 3 && compute(Constant<3>(), Constant<16>())) return true;
  }
  if (halves <= 4) return compute(Constant<4>());
  if (halves == 5) return compute(Constant<5>());
  return halves == 6 ? compute(Constant<6>()) : compute(Constant<8>());
}

/// Returns how many channels it has computed.
template <Words Input, Shortcut Ops>
int64_t compute_blocks(const GemmArgs& args, const Writer& writer, const int32_t* offsets) {
  const auto block = [&](int64_t channel) -> BlockArgs {
    const std::byte* const weights = args.weights + channel * args.words * 4;
    return {args, writer, offsets, channel, weights, args.out.bias + channel};
  };
  const int64_t rest = args.out.channels % kBlock;
  const int64_t whole = args.out.channels - rest;
  for (int64_t channel = 0; channel < whole; channel += kBlock) {
    if (!PipelinedBlock<Input, 8, Ops, kLead<Ops>, true>::compute(block(channel))) return channel;
  }
  // Windows with an addition are too rare to be worth the code for their last block.
  if constexpr (Input == Words::Contiguous || Ops != Shortcut::OneAddition) {
    if (rest > 0 && compute_partial_block<Input, Ops>(block(whole), rest)) return args.out.channels;
  }
  return whole;
}

/// A layer that reads quads is one narrow block.
template <Shortcut Ops>
bool compute_from_quads(const GemmArgs& args, const Writer& writer) {
  const BlockArgs block{args, writer, nullptr, 0, args.weights, args.out.bias};
  const auto compute = [&]<int Halves, int Lead = kLead<Ops, Words::InQuads>>(Constant<Halves>,
                                                                              Constant<Lead> = {}) {
    return PipelinedBlock<Words::InQuads, Halves, Ops, Lead>::compute(block);
  };
  const Destination& out = args.out;
  const int64_t halves = ceil_div(out.channels, kLanes / 2);
  if (halves <= 2) return compute(Constant<2>());
  const bool has_gaps = out.stride != out.channels || out.residual_stride != out.channels;
  if (out.channels == 3 * kLanes / 2 && !has_gaps) {
    // Sorting the lanes by pixel is more to do, which a longer lead hides better.
    return compute(Constant<3>(), Constant<2 * kLead<Ops, Words::InQuads>>()) ||
           compute(Constant<3>());
  }
  if (halves <= 4) return compute(Constant<4>());
  return out.channels <= kMostQuadOutputs && compute(Constant<6>());
}

template <Shortcut Ops>
int64_t pipelined_gemm_with(const GemmArgs& args, const Writer& writer) {
  int32_t offsets[kMostPipelinedWords];
  if (args.words > kMostPipelinedWords || !find_word_offsets(args, offsets)) return 0;
  // With few pixels, the extra lead would cost more than the pipeline saves.
  const Region& region = args.regions[0];
  if (region.rows * region.columns < 24) return 0;
  using enum Words;
  if (region.segments.size() == 1 && offsets[0] == 0 &&
      (region.rows == 1 || region.columns % kLanes == 0)) {
    return compute_blocks<Contiguous, Ops>(args, writer, offsets);
  }
  if constexpr (Ops != Shortcut::OneTable) {
    if (args.is_in_quads) return compute_from_quads<Ops>(args, writer) ? args.out.channels : 0;
  }
  return compute_blocks<Anywhere, Ops>(args, writer, offsets);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
