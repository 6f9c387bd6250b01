// The kernels of one instruction set; see vector.h.

#include "runtime/kernels/simd/attention.h"
#include "runtime/kernels/simd/depthwise.h"
#include "runtime/kernels/simd/depthwise_3x3.h"
#include "runtime/kernels/simd/elementwise.h"
#include "runtime/kernels/simd/floats.h"
#include "runtime/kernels/simd/gemm.h"
#include "runtime/kernels/simd/grouped.h"
#include "runtime/kernels/simd/im2col.h"
#include "runtime/kernels/simd/look_up.h"
#include "runtime/kernels/simd/peak.h"
#include "runtime/kernels/simd/pipelined.h"
#include "runtime/kernels/simd/quads.h"
#include "runtime/kernels/simd/sliding_depthwise.h"
#include "runtime/kernels/simd/sparse.h"
#include "runtime/kernels/simd/spatial.h"
#include "runtime/kernels/simd/stem_windows.h"
#include "runtime/kernels/simd/tokens.h"
#include "runtime/kernels/simd/winograd.h"
#include "runtime/kernels/simd/winograd_stem.h"

namespace qatc::runtime::QATC_ISA {

/// The kernels that a dot product does not change.
static Kernels common_kernels() {
#ifdef QATC_WITHOUT_DOT_PRODUCT
  return QATC_WITHOUT_DOT_PRODUCT::kernels();
#else
  return {.lanes = kLanes,
          .block = kBlock,
          .has_spare_adders = has_spare_adders(),
          .halves_vectors = halves_vectors(),
          .float_depthwise = floats::float_depthwise,
          .im2col = im2col,
          .quantize = quantize,
          .quantize_rgb = quantize_rgb,
          .dequantize = dequantize,
          .rescale = rescale,
          .rescale_fixed_point = rescale_fixed_point,
          .add = add,
          .multiply = multiply,
          .affine = affine,
          .look_up_smooth = look_up_smooth,
          .max_pool = max_pool,
          .sum_pool = sum_pool,
          .blend_columns = blend_columns,
          .blend_rows = blend_rows,
          .transpose = transpose,
          .transpose_bytes = transpose_bytes,
          .shuffle_bytes = shuffle_bytes,
          .dequantize_weights = floats::dequantize_weights,
          .map = floats::map,
          .combine = floats::combine,
          .add_scaled = floats::add_scaled,
          .add_rows = floats::add_rows,
          .softmax = floats::softmax,
          .normalize = floats::normalize,
          .hadamard = floats::hadamard,
          .quantize_tokens = quantize_tokens,
          .quantize_rotated_tokens = quantize_rotated_tokens};
#endif
}

const Kernels& kernels() {
  static const Kernels kKernels = [] {
    Kernels all = common_kernels();
    all.isa = QATC_NAME_OF(QATC_ISA);
    all.has_dot_product = kHasDotProduct;
    all.has_byte_permute = has_byte_permute();
    all.input_offset = kInputOffset;
    all.word_pairs = kWordPairs;
    all.gemm = gemm;
    all.sparse = can_compress() ? sparse : nullptr;
    all.winograd = winograd;
    all.winograd_stem = winograd_stem;
    all.grouped = grouped;
    all.depthwise = depthwise;
    all.depthwise_3x3 = depthwise_3x3;
    all.sliding_depthwise = sliding_depthwise;
    all.quad_expansion = quad_expansion;
    all.quad_depthwise = quad_depthwise;
    if constexpr (kHasWideDotProduct) {
      all.flat_depthwise = flat_depthwise;
      all.stem_windows = stem_windows;
    }
    all.look_up = look_up;
    all.attend = attend;
    all.peak = peak;
    return all;
  }();
  return kKernels;
}

}  // namespace qatc::runtime::QATC_ISA
