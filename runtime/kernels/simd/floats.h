// The kernels of float_loops.h and float_depthwise.h. A dot product does nothing for them, so
// instruction sets that differ in no more than that share one build, which QATC_FLOATS names.
#pragma once

#include "runtime/kernels/kernels.h"

namespace qatc::runtime::QATC_FLOATS {

void dequantize_weights(const int8_t* in, int64_t count, float scale, float* out);
void map(Unary function, const float* in, int64_t count, float* out);
void combine(const Binary& function, const Strided<float>& x, const Strided<float>& y, int64_t rows,
             int64_t count, Rows<float> out);
void add_scaled(const float* in, float weight, int64_t count, float* sums);
void add_rows(Rows<const float> in, int64_t rows, int64_t count, double* sums);
void softmax(const float* in, int64_t count, bool logarithm, bool safe, float* out);
void normalize(const float* in, int64_t rows, int64_t count, const Norm& norm, float* out);
void hadamard(const float* in, const float* gains, int64_t width, float* out);
void float_depthwise(const FloatDepthwiseArgs& args);

}  // namespace qatc::runtime::QATC_FLOATS

namespace qatc::runtime {
namespace floats = QATC_FLOATS;
}
