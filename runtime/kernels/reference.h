// Plain loops that the scalar reference and the float operators share.
#pragma once

#include <cmath>

#include "runtime/kernels/kernels.h"

namespace qatc::runtime::reference {

/// Folds `step` over the pixels of channel `c` of a patch, in reading order.
template <class T, class Sum, class Combine>
Sum fold(const Patch<T>& patch, int64_t c, Sum sum, const Combine& step) {
  for (int64_t y = 0; y < patch.rows; ++y) {
    for (int64_t x = 0; x < patch.columns; ++x) {
      sum = step(sum, patch.first[y * patch.row_step + x * patch.column_step + c]);
    }
  }
  return sum;
}

inline void max_pool(const Patch<uint8_t>& patch, uint8_t* out) {
  for (int64_t c = 0; c < patch.channels; ++c)
    out[c] = fold(patch, c, uint8_t{0}, [](uint8_t most, uint8_t x) { return std::max(most, x); });
}

template <class T>
void blend_columns(const T* row, const Blend* columns, int64_t count, int64_t channels,
                   int32_t zero_point, float* out) {
  const auto at = [&](int64_t x, int64_t c) {
    return static_cast<float>(row[x * channels + c]) - static_cast<float>(zero_point);
  };
  for (const Blend& blend : std::span(columns, count)) {
    for (int64_t c = 0; c < channels; ++c) *out++ = blend(at(blend.first, c), at(blend.second, c));
  }
}

template <class T>
void transpose(const T* in, int64_t rows, int64_t columns, int64_t in_stride, T* out,
               int64_t out_stride) {
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) out[c * out_stride + r] = in[r * in_stride + c];
  }
}

void attend(const AttentionArgs& args);

}  // namespace qatc::runtime::reference
