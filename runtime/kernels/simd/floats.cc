// The plain loops, inlined whole into functions that may use this build's instructions.
#include "runtime/kernels/simd/floats.h"

#include <hwy/highway.h>

#include "runtime/base/hadamard.h"
#include "runtime/kernels/float_depthwise.h"
#include "runtime/kernels/float_loops.h"

#define QATC_VECTORIZED __attribute__((flatten))

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_FLOATS {

QATC_VECTORIZED void dequantize_weights(const int8_t* in, int64_t count, float scale, float* out) {
  loops::dequantize_weights(in, count, scale, out);
}

QATC_VECTORIZED void map(Unary function, const float* in, int64_t count, float* out) {
  loops::map(function, in, count, out);
}

QATC_VECTORIZED void combine(const Binary& function, const Strided<float>& x,
                             const Strided<float>& y, int64_t rows, int64_t count,
                             Rows<float> out) {
  loops::combine(function, x, y, rows, count, out);
}

QATC_VECTORIZED void add_scaled(const float* in, float weight, int64_t count, float* sums) {
  loops::add_scaled(in, weight, count, sums);
}

QATC_VECTORIZED void add_rows(Rows<const float> in, int64_t rows, int64_t count, double* sums) {
  loops::add_rows(in, rows, count, sums);
}

QATC_VECTORIZED void softmax(const float* in, int64_t count, bool logarithm, bool safe,
                             float* out) {
  loops::softmax(in, count, logarithm, safe, out);
}

QATC_VECTORIZED void normalize(const float* in, int64_t rows, int64_t count, const Norm& norm,
                               float* out) {
  loops::normalize(in, rows, count, norm, out);
}

QATC_VECTORIZED void hadamard(const float* in, const float* gains, int64_t width, float* out) {
  qatc::hadamard(in, gains, width, out);
}

QATC_VECTORIZED void float_depthwise(const FloatDepthwiseArgs& args) { loops::depthwise(args); }

}  // namespace qatc::runtime::QATC_FLOATS
HWY_AFTER_NAMESPACE();
