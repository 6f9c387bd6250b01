// The scalar reference: the formulas of arithmetic.h in plain loops. Every other instruction set
// must give its bits.
#include "runtime/kernels/reference.h"

#include "runtime/base/hadamard.h"
#include "runtime/kernels/float_loops.h"
#include "runtime/kernels/isa.h"

namespace qatc::runtime {
namespace {

bool are_finite(const float* in, int64_t count) {
  return std::all_of(in, in + count, [](float x) { return std::isfinite(x); });
}

bool quantize(const float* in, int64_t count, float inverse, OutputStage stage, uint8_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = stage.narrow(in[i] * inverse);
  return are_finite(in, count);
}

bool quantize_rgb(const float* in, int64_t plane, int64_t count, float inverse, OutputStage stage,
                  uint8_t* out) {
  for (int64_t i = 0; i < 3 * count; ++i)
    out[i] = stage.narrow(in[i % 3 * plane + i / 3] * inverse);
  return are_finite(in, count) && are_finite(in + plane, count) &&
         are_finite(in + 2 * plane, count);
}

void dequantize(const uint8_t* in, int64_t count, float scale, int32_t zero_point, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = centred(in[i], zero_point) * scale;
}

template <class Formula>
void rescale_rows(const uint8_t* in, int64_t rows, int64_t columns, const Formula& rescale,
                  uint8_t* out, int64_t out_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    std::transform(in + r * columns, in + (r + 1) * columns, out + r * out_stride, rescale);
  }
}

void add(const uint8_t* a, const uint8_t* b, int64_t count, const Addition& sum, uint8_t* out) {
  std::transform(a, a + count, b, out, sum);
}

void multiply(const uint8_t* a, const uint8_t* b, int64_t rows, int64_t columns,
              const Multiplication& product, uint8_t* out) {
  for (int64_t i = 0; i < rows * columns; ++i) out[i] = product(a[i], b[i % columns]);
}

void affine(const uint8_t* in, int64_t rows, int64_t channels, int32_t zero_point,
            const float* multipliers, const float* offsets, OutputStage stage, uint8_t* out) {
  for (int64_t i = 0; i < rows * channels; ++i) {
    const int64_t c = i % channels;
    out[i] = stage.narrow(centred(in[i], zero_point) * multipliers[c] + offsets[c]);
  }
}

void look_up(const uint8_t* in, int64_t rows, int64_t columns, const Table& table, uint8_t* out,
             int64_t out_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) out[r * out_stride + c] = table[in[r * columns + c]];
  }
}

void sum_pool(const Patch<uint8_t>& patch, const Rescale& rescale, uint8_t* out) {
  for (int64_t c = 0; c < patch.channels; ++c) {
    const int32_t sum = reference::fold(
        patch, c, 0, [&](int32_t total, uint8_t q) { return total + q - rescale.zero_point; });
    out[c] = rescale.stage.narrow(static_cast<float>(sum) * rescale.multiplier);
  }
}

void blend_rows(const float* top, const float* bottom, int64_t count, Blend blend, float multiplier,
                OutputStage stage, uint8_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = stage.narrow(blend(top[i], bottom[i]) * multiplier);
}

void quantize_tokens(Rows<const float> in, int64_t count, const float* centre, int64_t width,
                     int32_t top, uint8_t* out) {
  for (int64_t row = 0; row < count; ++row, out += token_bytes(width)) {
    const TokenScale scale = token_scale_of(in[row], centre, width, top);
    std::fill_n(out, token_scale_offset(width), 0);
    for (int64_t i = 0; i < width; ++i)
      out[i] = scale.narrow(centre ? in[row][i] - centre[i] : in[row][i], top);
    std::memcpy(out + token_scale_offset(width), &scale, sizeof scale);
  }
}

void quantize_rotated_tokens(Rows<const float> in, int64_t count, const float* gains,
                             const float* centre, int64_t width, int32_t top, float* scratch,
                             uint8_t* out) {
  for (int64_t row = 0; row < count; ++row) {
    hadamard(in[row], gains, width, scratch);
    quantize_tokens({scratch}, 1, centre, width, top, out + row * token_bytes(width));
  }
}

}  // namespace

const Kernels& scalar_kernels() {
  static constexpr Kernels kKernels = {.isa = "scalar",
                                       .block = 1,
                                       .quantize = quantize,
                                       .quantize_rgb = quantize_rgb,
                                       .dequantize = dequantize,
                                       .rescale = rescale_rows<Rescale>,
                                       .rescale_fixed_point = rescale_rows<FixedPointRescale>,
                                       .add = add,
                                       .multiply = multiply,
                                       .affine = affine,
                                       .look_up = look_up,
                                       .max_pool = reference::max_pool,
                                       .sum_pool = sum_pool,
                                       .blend_columns = reference::blend_columns<uint8_t>,
                                       .blend_rows = blend_rows,
                                       .transpose = reference::transpose<float>,
                                       .transpose_bytes = reference::transpose<uint8_t>,
                                       .dequantize_weights = loops::dequantize_weights,
                                       .map = loops::map,
                                       .combine = loops::combine,
                                       .add_scaled = loops::add_scaled,
                                       .add_rows = loops::add_rows,
                                       .softmax = loops::softmax,
                                       .normalize = loops::normalize,
                                       .hadamard = hadamard,
                                       .quantize_tokens = quantize_tokens,
                                       .quantize_rotated_tokens = quantize_rotated_tokens,
                                       .attend = reference::attend};
  return kKernels;
}

}  // namespace qatc::runtime
