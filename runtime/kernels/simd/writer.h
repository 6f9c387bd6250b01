// Takes a kernel's sums through an Epilogue to their Destination.
#pragma once

#include "runtime/kernels/simd/look_up.h"
#include "runtime/kernels/simd/token_epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// How the channels of four vectors of sums lie: one vector after another, or by `depthwise_slot`.
enum class Order : uint8_t { Plain, Interleaved };

/// Undoes `depthwise_slot`, which leaves each 16 channels in one 128-bit lane of all four vectors.
HWY_INLINE Floats in_channel_order(const Floats& x) {
  if constexpr (kLanes == 4) return x;
  const F32 even01 = hn::InterleaveEvenBlocks(kF32, x.part[0], x.part[1]);
  const F32 even23 = hn::InterleaveEvenBlocks(kF32, x.part[2], x.part[3]);
  const F32 odd01 = hn::InterleaveOddBlocks(kF32, x.part[0], x.part[1]);
  const F32 odd23 = hn::InterleaveOddBlocks(kF32, x.part[2], x.part[3]);
  if constexpr (kLanes == 8) return {{even01, even23, odd01, odd23}};
  return {{hn::ConcatLowerLower(kF32, even23, even01), hn::ConcatLowerLower(kF32, odd23, odd01),
           hn::ConcatUpperUpper(kF32, even23, even01), hn::ConcatUpperUpper(kF32, odd23, odd01)}};
}

/// One vector of bytes is `Vectors` vectors' worth of channels of each of 4 / `Vectors` pixels.
template <int Vectors>
struct PixelBytes {
  static constexpr int kPixels = 4 / Vectors;
  using Tag = hn::FixedTag<uint8_t, Vectors * kLanes>;

  static HWY_INLINE void store(U8 bytes, uint8_t* const (&to)[kPixels], int64_t count) {
    if constexpr (Vectors == 4) {
      store_some(bytes, kU8, to[0], count);
    } else if constexpr (Vectors == 2) {
      store_some(hn::LowerHalf(Tag(), bytes), Tag(), to[0], count);
      store_some(hn::UpperHalf(Tag(), bytes), Tag(), to[1], count);
    } else {
      const auto lower = hn::LowerHalf(kHalfU8, bytes);
      const auto upper = hn::UpperHalf(kHalfU8, bytes);
      store_some(hn::LowerHalf(Tag(), lower), Tag(), to[0], count);
      store_some(hn::UpperHalf(Tag(), lower), Tag(), to[1], count);
      store_some(hn::LowerHalf(Tag(), upper), Tag(), to[2], count);
      store_some(hn::UpperHalf(Tag(), upper), Tag(), to[3], count);
    }
  }
};

/// One of the four vectors of residuals that belong to one vector of bytes, centred.
template <int Vectors>
HWY_INLINE F32 centred_residual(const uint8_t* const (&from)[4 / Vectors], int part, int64_t count,
                                I32 zero_point) {
  const int64_t at = part % Vectors * kLanes;
  return load_centred(from[part / Vectors] + at, count - at, zero_point);
}

HWY_INLINE Floats scaled(U8 bytes, int32_t zero_point, float multiplier) {
  alignas(kBytes) uint8_t stored[kBytes];
  hn::Store(bytes, kU8, stored);
  const ScaleFormula formula(stored, zero_point, multiplier);
  return {{formula(0, kLanes), formula(kLanes, kLanes), formula(2 * kLanes, kLanes),
           formula(3 * kLanes, kLanes)}};
}

template <int Vectors>
HWY_INLINE U8 apply_post_ops(const Epilogue& epilogue, U8 bytes,
                             const uint8_t* const (&residuals)[4 / Vectors], int64_t count) {
  for (const PostOp& op : epilogue.post_ops) {
    if (const auto* table = std::get_if<Table>(&op)) {
      bytes = look_up_vector(table->data(), bytes);
    } else if (const auto* rescale = std::get_if<Rescale>(&op)) {
      bytes = Narrower(rescale->stage)(scaled(bytes, rescale->zero_point, rescale->multiplier));
    } else if (const auto* fixed_point = std::get_if<FixedPointRescale>(&op)) {
      bytes = FixedPointRescaler(*fixed_point)(bytes);
    } else if (const auto* sum = std::get_if<Addition>(&op)) {
      Floats x = scaled(bytes, sum->zero_point_a, sum->multiplier_a);
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const F32 other =
            centred_residual<Vectors>(residuals, i, count, hn::Set(kI32, sum->zero_point_b));
        x.part[i] = hn::Add(x.part[i], hn::Mul(other, hn::Set(kF32, sum->multiplier_b)));
      }
      bytes = Narrower(sum->stage)(x);
    }
  }
  return bytes;
}

/// For the depthwise kernels, which seldom need it, and write in too many places to inline it.
HWY_NOINLINE inline U8 call_post_ops(const Epilogue& epilogue, U8 bytes, const uint8_t* residual,
                                     int64_t count) {
  return apply_post_ops<4>(epilogue, bytes, {residual}, count);
}

/// The epilogues that have code of their own. The first four need sums that still fit int32 when
/// they are scaled.
enum class Shortcut : uint8_t {
  Nothing,
  OneTable,
  OneRescale,
  OneAddition,
  AnyPostOps,
  Float,
  Tokens
};

inline Shortcut shortcut_for(const Destination& out, Order order) {
  if (out.epilogue->kind == Epilogue::Kind::Float)
    return out.tokens ? Shortcut::Tokens : Shortcut::Float;
  const std::vector<PostOp>& ops = out.epilogue->post_ops;
  if (!out.shrinks || ops.size() > 1) return Shortcut::AnyPostOps;
  if (ops.empty()) return Shortcut::Nothing;
  if (std::holds_alternative<Table>(ops[0]) && has_fastest_look_up()) return Shortcut::OneTable;
  if (std::holds_alternative<FixedPointRescale>(ops[0])) return Shortcut::OneRescale;
  const auto* sum = std::get_if<Addition>(ops.data());
  const bool fits = sum && std::abs(sum->multiplier_a) + std::abs(sum->multiplier_b) < 0x1p20F;
  return fits && order == Order::Plain ? Shortcut::OneAddition : Shortcut::AnyPostOps;
}

/// A Destination with its constants in vectors. A kernel writes through a copy on its own stack,
/// which no store of bytes can be thought to change, so that they stay in registers.
class Writer {
 public:
  HWY_NOINLINE Writer(const Destination& out, Order order)
      : out_(out),
        shortcut_(shortcut_for(out, order)),
        narrow_(out.epilogue->stage),
        rescaler_(FixedPointRescale{}) {
    const auto& [kind, stage, interval, post_ops] = *out.epilogue;
    if (shortcut_ == Shortcut::OneTable) table_ = std::get_if<Table>(post_ops.data())->data();
    if (shortcut_ == Shortcut::OneRescale)
      rescaler_ = FixedPointRescaler(*std::get_if<FixedPointRescale>(post_ops.data()));
    if (kind == Epilogue::Kind::Float) {
      floor_ = hn::Set(kF32, interval.low);
      ceiling_ = hn::Set(kF32, interval.high);
    }
    if (shortcut_ != Shortcut::OneAddition) return;
    const Addition& sum = *std::get_if<Addition>(post_ops.data());
    narrow_ = Narrower(sum.stage);
    floor_ = hn::Set(kF32, static_cast<float>(stage.low - stage.zero_point));
    ceiling_ = hn::Set(kF32, static_cast<float>(stage.high - stage.zero_point));
    multiplier_a_ = hn::Set(kF32, sum.multiplier_a);
    multiplier_b_ = hn::Set(kF32, sum.multiplier_b);
    zero_point_b_ = hn::Set(kI32, sum.zero_point_b);
  }

  Shortcut shortcut() const { return shortcut_; }

  /// Makes that pixel and that channel the first, for `write_vector` of bytes. Unless the addresses
  /// are opaque, GCC keeps one for each pixel of a tile.
  template <Shortcut Ops>
  HWY_INLINE void skip(int64_t pixels, int64_t channels = 0) {
    out_.data = opaque(out_.data + pixels * out_.stride + channels);
    out_.channels -= channels;
    if constexpr (Ops == Shortcut::OneAddition)
      out_.residual = opaque(out_.residual + pixels * out_.residual_stride + channels);
  }

  /// Lets the channels of a pixel run on into those of the next.
  HWY_INLINE void join_two_pixels() { out_.channels *= 2; }

  /// The multipliers for `write_vector`.
  template <int Vectors, Order Channels = Order::Plain>
  HWY_INLINE Floats multipliers(int64_t channel) const {
    constexpr int kDistinct = Channels == Order::Plain ? Vectors : 4;
    Floats all;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      all.part[i] = hn::LoadU(kF32, out_.multipliers + channel + i % kDistinct * kLanes);
    return all;
  }

  /// Writes one vector of bytes, or four of floats: the channels from `channel` on of one, two or
  /// four pixels. `IsWhole` says that the Destination has that many channels left.
  template <int Vectors, Order Channels, Shortcut Ops, bool IsWhole = false>
  HWY_INLINE void write_vector(const I32 (&sums)[4], const Floats& multipliers,
                               const int64_t* pixels, int64_t channel) const {
    Floats x;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) {
      x.part[i] = scale<Ops, IsWhole>(hn::ConvertTo(kF32, sums[i]), multipliers.part[i],
                                      pixels[i / Vectors], channel + i % Vectors * kLanes);
    }
    write_scaled<Vectors, Channels, Ops, IsWhole>(x, pixels, channel);
  }

  /// The first half of `write_vector`, for the sums of one pixel from `channel` on.
  template <Shortcut Ops, bool IsWhole = false>
  HWY_INLINE F32 scale(F32 sums, F32 multipliers, int64_t pixel, int64_t channel) const {
    const F32 x = hn::Mul(sums, multipliers);
    if constexpr (Ops != Shortcut::OneAddition) return x;
    // Equation (8), with the layer's own result rounded as if it had been stored.
    const F32 own = hn::Round(hn::Min(hn::Max(x, floor_), ceiling_));
    const F32 other = load_centred(out_.residual + pixel * out_.residual_stride + channel,
                                   IsWhole ? kLanes : out_.channels - channel, zero_point_b_);
    return hn::Add(hn::Mul(own, multiplier_a_), hn::Mul(other, multiplier_b_));
  }

  /// The second half.
  template <int Vectors, Order Channels, Shortcut Ops, bool IsWhole = false>
  HWY_INLINE void write_scaled(const Floats& x, const int64_t* pixels, int64_t channel) const {
    if constexpr (Ops == Shortcut::Float) {
      const Floats ordered = Channels == Order::Plain ? x : in_channel_order(x);
      QATC_UNROLL
      for (int i = 0; i < 4; ++i)
        store_floats<IsWhole>(ordered.part[i], pixels[i / Vectors], channel + i % Vectors * kLanes);
    } else {
      store_bytes<Vectors, Channels, Ops, IsWhole>(x, pixels, channel);
    }
  }

  /// Writes the block at `channel` of `count` pixels, from memory. `sums` is [pixel][Vectors].
  template <int Vectors, bool OfFloats = false>
  HWY_INLINE void write(const I32* sums, const int64_t* pixels, int64_t count,
                        int64_t channel) const {
    using enum Shortcut;
    if (!OfFloats && shortcut_ == Tokens)
      return write_tokens<Vectors>(sums, pixels[0], count, channel);
    if (OfFloats || shortcut_ == Float)
      return write_floats<Vectors, OfFloats>(sums, pixels, count, channel);
    if (shortcut_ == Nothing) return write_bytes<Vectors, Nothing>(sums, pixels, count, channel);
    if (shortcut_ == OneTable) return write_bytes<Vectors, OneTable>(sums, pixels, count, channel);
    if (shortcut_ == OneRescale)
      return write_bytes<Vectors, OneRescale>(sums, pixels, count, channel);
    if (shortcut_ == OneAddition)
      return write_bytes<Vectors, OneAddition>(sums, pixels, count, channel);
    write_bytes<Vectors, AnyPostOps>(sums, pixels, count, channel);
  }

  /// Asks for the residual of a pixel, which is often no longer in the second-level cache.
  HWY_INLINE void prefetch_residual(int64_t pixel, int64_t channel) const {
    prefetch(out_.residual, pixel * out_.residual_stride + channel);
  }

 private:
  template <bool IsWhole = false>
  HWY_INLINE void store_floats(F32 x, int64_t pixel, int64_t channel) const {
    store_some(clamp(x, floor_, ceiling_), kF32,
               as<float>(out_.data) + pixel * out_.stride + channel,
               IsWhole ? kLanes : out_.channels - channel);
  }

  template <int Vectors, Order Channels, Shortcut Ops, bool IsWhole>
  HWY_INLINE void store_bytes(const Floats& x, const int64_t* pixels, int64_t channel) const {
    constexpr int kPixels = 4 / Vectors;
    const int64_t channels = IsWhole ? Vectors * kLanes : out_.channels - channel;
    uint8_t* to[kPixels];
    const uint8_t* residuals[kPixels] = {};
    QATC_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      to[p] = as<uint8_t>(out_.data) + pixels[p] * out_.stride + channel;
      if (Ops == Shortcut::AnyPostOps && out_.residual)
        residuals[p] = out_.residual + pixels[p] * out_.residual_stride + channel;
    }
    U8 bytes =
        Ops == Shortcut::AnyPostOps ? narrow_.within_lanes(x) : narrow_.small_within_lanes(x);
    if constexpr (Channels == Order::Plain) bytes = Narrower::in_order(bytes);
    if constexpr (Ops == Shortcut::OneTable) bytes = fastest_look_up(table_, bytes);
    if constexpr (Ops == Shortcut::OneRescale) bytes = rescaler_(bytes);
    if constexpr (Ops == Shortcut::AnyPostOps && Channels == Order::Interleaved && Vectors == 4) {
      bytes = call_post_ops(*out_.epilogue, bytes, residuals[0], channels);
    } else if constexpr (Ops == Shortcut::AnyPostOps) {
      bytes = apply_post_ops<Vectors>(*out_.epilogue, bytes, residuals, channels);
    }
    PixelBytes<Vectors>::store(bytes, to, channels);
  }

  template <int Vectors, Shortcut Ops>
  HWY_NOINLINE void write_bytes(const I32* sums, const int64_t* pixels, int64_t count,
                                int64_t channel) const {
    constexpr int kPixels = 4 / Vectors;
    const Writer writer = *this;
    const Floats scales = multipliers<Vectors>(channel);
    for (int64_t first = 0; first < count; first += kPixels) {
      I32 four[4];
      int64_t places[kPixels];
      QATC_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        // The last vector is filled up with its last pixel, which is then written more than once.
        const int64_t index = p == 0 ? first : std::min(first + p, count - 1);
        places[p] = pixels[index];
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) four[p * Vectors + v] = sums[index * Vectors + v];
      }
      writer.write_vector<Vectors, Order::Plain, Ops>(four, scales, places, channel);
    }
  }

  /// `OfFloats` says that the sums are the bits of floats already.
  template <int Vectors, bool OfFloats>
  HWY_NOINLINE void write_floats(const I32* sums, const int64_t* pixels, int64_t count,
                                 int64_t channel) const {
    const Writer writer = *this;
    const Floats scales = multipliers<Vectors>(channel);
    for (int64_t p = 0; p < count; ++p, sums += Vectors) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const F32 x = OfFloats ? hn::BitCast(kF32, sums[v])
                               : hn::Mul(hn::ConvertTo(kF32, sums[v]), scales.part[v]);
        writer.store_floats(x, pixels[p], channel + v * kLanes);
      }
    }
  }

  template <int Vectors>
  HWY_NOINLINE void write_tokens(const I32* sums, int64_t first, int64_t count,
                                 int64_t channel) const {
    const Destination out = out_;
    const TokenTerms terms = *out.tokens;
    const int64_t width = std::min(out.channels - channel, Vectors * kLanes);
    for (int64_t token = first; token < first + count; ++token, sums += Vectors) {
      const auto [scale, zero_point] = terms.scale_of(token);
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int64_t c = channel + v * kLanes;
        if (c >= out.channels) break;
        const I32 term = hn::Mul(hn::Set(kI32, zero_point), load_words(terms.weight_sums + c));
        store_some(token_result(hn::Sub(sums[v], term), out.multipliers + c, hn::Set(kF32, scale),
                                terms.bias + c),
                   kF32, as<float>(out.data) + token * out.stride + c, out.channels - c);
      }
    }
    finish_tokens(out, first, count, channel, width);
  }

  Destination out_;
  Shortcut shortcut_;
  const uint8_t* table_ = nullptr;
  Narrower narrow_;
  FixedPointRescaler rescaler_;
  F32 floor_{}, ceiling_{}, multiplier_a_{}, multiplier_b_{};
  I32 zero_point_b_{};
};

/// A Writer takes a block of three vectors as one of four.
constexpr int written_vectors(int vectors) { return vectors == 3 ? 4 : vectors; }

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
