// What becomes of a layer's sums on their way to memory.
#pragma once

#include <variant>
#include <vector>

#include "runtime/base/tokens.h"
#include "runtime/kernels/fixed_point.h"
#include "runtime/kernels/functions.h"
#include "runtime/kernels/rows.h"
#include "runtime/kernels/smooth_table.h"

namespace qatc::runtime {

/// An op on uint8 values that a kernel applies to its result before storing it, with the bits that
/// the op has alone. In an Addition, `a` is that result and `b` the residual.
using PostOp = std::variant<Addition, Rescale, FixedPointRescale, Table>;

struct Epilogue {
  enum class Kind : uint8_t { Quantized, Float };

  Kind kind = Kind::Quantized;
  OutputStage stage;             ///< Quantized.
  Interval interval;             ///< Float.
  std::vector<PostOp> post_ops;  ///< Quantized. At most one is an Addition.

  int64_t element_size() const { return kind == Kind::Float ? 4 : 1; }

  bool has_residual() const {
    return std::ranges::any_of(
        post_ops, [](const PostOp& op) { return std::holds_alternative<Addition>(op); });
  }

  /// Equation (6), and then the post-ops.
  uint8_t narrow(float x, uint8_t residual) const {
    uint8_t q = stage.narrow(x);
    for (const PostOp& op : post_ops) {
      if (const auto* sum = std::get_if<Addition>(&op)) q = (*sum)(q, residual);
      if (const auto* rescale = std::get_if<Rescale>(&op)) q = (*rescale)(q);
      if (const auto* rescale = std::get_if<FixedPointRescale>(&op)) q = (*rescale)(q);
      if (const auto* table = std::get_if<Table>(&op)) q = (*table)[q];
    }
    return q;
  }
};

/// What takes the sums of tokens to float: equation (16), the epilogue's interval, `function`, and
/// then the residual. The arrays start at the Destination's first channel and pixel.
struct TokenTerms {
  Rows<const std::byte> scales;  ///< The TokenScale behind each token's words.
  const int32_t* weight_sums;
  const int32_t* weight_corrections;  ///< Null, unless it is to multiply as in paired_bytes.h.
  const float* bias;
  std::optional<Unary> function;
  const float* residual = nullptr;  ///< With the Destination's stride.

  TokenScale scale_of(int64_t token) const { return TokenScale::at(scales[token]); }
};

/// A range of output channels of a channels-last image, and what is applied on the way there.
struct Destination {
  const Epilogue* epilogue;
  /// Four vectors can be read from any channel of both. For float weights, `bias` is the bits of
  /// floats.
  const int32_t* bias;
  const float* multipliers;
  bool shrinks;  ///< Every multiplier is below 1, so a scaled sum still fits int32.
  int64_t channels;
  std::byte* data;  ///< The first channel of pixel 0.
  int64_t stride;   ///< Elements from one pixel to the next.
  const uint8_t* residual = nullptr;
  int64_t residual_stride = 0;
  const TokenTerms* tokens = nullptr;  ///< For a Float epilogue, if the pixels are tokens.
};

}  // namespace qatc::runtime
