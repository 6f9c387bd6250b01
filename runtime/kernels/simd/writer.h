// Takes a kernel's sums through an Epilogue to their Destination.
#pragma once

#include "runtime/kernels/simd/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// How the channels of four vectors of sums lie: one vector after another, or by `depthwise_slot`.
enum class Order : uint8_t { Plain, Interleaved };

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

/// The four vectors of residuals that belong to one vector of bytes, centred and scaled.
template <int Vectors>
HWY_INLINE F32 scaled_residual(const uint8_t* const (&from)[4 / Vectors], int part, int64_t count,
                               const Addition& sum) {
  const int64_t at = part % Vectors * kLanes;
  const F32 x =
      load_centred(from[part / Vectors] + at, count - at, hn::Set(kI32, sum.zero_point_b));
  return hn::Mul(x, hn::Set(kF32, sum.multiplier_b));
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
      bytes = ByteTable(table->data())(bytes);
    } else if (const auto* rescale = std::get_if<Rescale>(&op)) {
      bytes = Narrower(rescale->stage)(scaled(bytes, rescale->zero_point, rescale->multiplier));
    } else if (const auto* sum = std::get_if<Addition>(&op)) {
      Floats x = scaled(bytes, sum->zero_point_a, sum->multiplier_a);
      QATC_UNROLL
      for (int i = 0; i < 4; ++i)
        x.part[i] = hn::Add(x.part[i], scaled_residual<Vectors>(residuals, i, count, *sum));
      bytes = Narrower(sum->stage)(x);
    }
  }
  return bytes;
}

/// The lists of post-ops that have a loop of their own. They need sums that still fit int32 when
/// they are scaled; `Any` does not.
enum class Shortcut : uint8_t { Nothing, OneTable, OneAddition, Any };

inline Shortcut shortcut_for(const Destination& out, Order order) {
  const std::vector<PostOp>& ops = out.epilogue->post_ops;
  if (!out.shrinks || ops.size() > 1) return Shortcut::Any;
  if (ops.empty()) return Shortcut::Nothing;
  if (std::holds_alternative<Table>(ops[0])) return Shortcut::OneTable;
  const auto* sum = std::get_if<Addition>(ops.data());
  const bool fits = sum && std::abs(sum->multiplier_a) + std::abs(sum->multiplier_b) < 0x1p20F;
  return fits && order == Order::Plain ? Shortcut::OneAddition : Shortcut::Any;
}

/// Writes the block at `channel` of `count` pixels. `sums` is [pixel][Vectors], and has room for a
/// whole number of vectors of bytes.
using Writer = void (*)(const Destination& out, const I32* sums, const int64_t* pixels,
                        int64_t count, int64_t channel);

template <int Vectors, Order Channels, Shortcut Ops>
HWY_NOINLINE void write_bytes(const Destination& destination, const I32* sums,
                              const int64_t* pixels, int64_t count, int64_t channel) {
  constexpr int kPixels = 4 / Vectors;
  // Copies, which no store of bytes can be thought to change.
  const Destination out = destination;
  const Epilogue& epilogue = *out.epilogue;
  const OutputStage stage = epilogue.stage;
  Addition sum;
  if constexpr (Ops == Shortcut::OneAddition)
    sum = *std::get_if<Addition>(epilogue.post_ops.data());
  const Narrower narrow(Ops == Shortcut::OneAddition ? sum.stage : stage);
  const ByteTable table(
      Ops == Shortcut::OneTable ? std::get_if<Table>(epilogue.post_ops.data())->data() : nullptr);
  const F32 floor = hn::Set(kF32, static_cast<float>(stage.low - stage.zero_point));
  const F32 ceiling = hn::Set(kF32, static_cast<float>(stage.high - stage.zero_point));
  const int64_t channels = out.channels - channel;
  F32 multipliers[Vectors];
  QATC_UNROLL
  for (int v = 0; v < Vectors; ++v)
    multipliers[v] = hn::LoadU(kF32, out.multipliers + channel + v * kLanes);

  // The last vector is filled up with its last pixel, which is then written more than once.
  for (int64_t first = 0; first < count; first += kPixels) {
    uint8_t* to[kPixels];
    const uint8_t* residuals[kPixels] = {};
    Floats x;
    QATC_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const int64_t index = p == 0 ? first : std::min(first + p, count - 1);
      to[p] = as<uint8_t>(out.data) + pixels[index] * out.stride + channel;
      if (Ops == Shortcut::OneAddition || (Ops == Shortcut::Any && out.residual))
        residuals[p] = out.residual + pixels[index] * out.residual_stride + channel;
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v)
        x.part[p * Vectors + v] =
            hn::Mul(hn::ConvertTo(kF32, sums[index * Vectors + v]), multipliers[v]);
    }
    if constexpr (Ops == Shortcut::OneAddition) {
      // Equation (8), with the layer's own result rounded as if it had been stored.
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const F32 own = hn::Round(hn::Min(hn::Max(x.part[i], floor), ceiling));
        x.part[i] = hn::Add(hn::Mul(own, hn::Set(kF32, sum.multiplier_a)),
                            scaled_residual<Vectors>(residuals, i, channels, sum));
      }
    }
    U8 bytes = Ops == Shortcut::Any ? narrow.within_lanes(x) : narrow.small_within_lanes(x);
    if constexpr (Channels == Order::Plain) bytes = Narrower::in_order(bytes);
    if constexpr (Ops == Shortcut::OneTable) bytes = table(bytes);
    if constexpr (Ops == Shortcut::Any)
      bytes = apply_post_ops<Vectors>(epilogue, bytes, residuals, channels);
    PixelBytes<Vectors>::store(bytes, to, channels);
  }
}

/// `OfFloats` says that the sums are the bits of floats already.
template <int Vectors, bool OfFloats>
HWY_NOINLINE void write_floats(const Destination& destination, const I32* sums,
                               const int64_t* pixels, int64_t count, int64_t channel) {
  const Destination out = destination;
  const Interval interval = out.epilogue->interval;
  for (int64_t p = 0; p < count; ++p, sums += Vectors) {
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t c = channel + v * kLanes;
      const F32 x =
          OfFloats ? hn::BitCast(kF32, sums[v])
                   : hn::Mul(hn::ConvertTo(kF32, sums[v]), hn::LoadU(kF32, out.multipliers + c));
      if (c < out.channels)
        store_some(clamp(x, interval), kF32, as<float>(out.data) + pixels[p] * out.stride + c,
                   out.channels - c);
    }
  }
}

template <int Vectors, Order Channels = Order::Plain>
Writer writer_for(const Destination& out) {
  if constexpr (Channels == Order::Plain) {
    if (out.epilogue->kind == Epilogue::Kind::Float) return write_floats<Vectors, false>;
    if (shortcut_for(out, Channels) == Shortcut::OneAddition)
      return write_bytes<Vectors, Channels, Shortcut::OneAddition>;
  }
  switch (shortcut_for(out, Channels)) {
    case Shortcut::Nothing:
      return write_bytes<Vectors, Channels, Shortcut::Nothing>;
    case Shortcut::OneTable:
      return write_bytes<Vectors, Channels, Shortcut::OneTable>;
    default:
      return write_bytes<Vectors, Channels, Shortcut::Any>;
  }
}

/// A Writer takes a block of three vectors as one of four.
constexpr int written_vectors(int vectors) { return vectors == 3 ? 4 : vectors; }

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
