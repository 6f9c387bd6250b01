// Included first, this makes a build of the kernels for AVX-VNNI or AVX-512 run on AVX2: SIMDe
// stands in for the wider intrinsics, and the loops below for the two VNNI instructions.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define HWY_DISABLE_ATTR
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

template <class A, class W, class Vector>
inline void emulate_dot_product(Vector& sum, const Vector& a, const Vector& w) {
  constexpr size_t kEach = 4 / sizeof(A);
  uint32_t sums[sizeof(Vector) / 4];
  A inputs[sizeof(Vector) / sizeof(A)];
  W weights[sizeof(Vector) / sizeof(W)];
  std::memcpy(sums, &sum, sizeof sums);
  std::memcpy(inputs, &a, sizeof inputs);
  std::memcpy(weights, &w, sizeof weights);
  for (size_t i = 0; i < sizeof inputs / sizeof(A); ++i) sums[i / kEach] += inputs[i] * weights[i];
  std::memcpy(&sum, sums, sizeof sums);
}

#define QATC_EMULATE_vpdpbusd emulate_dot_product<uint8_t, int8_t>
#define QATC_EMULATE_vpdpwssd emulate_dot_product<int16_t, int16_t>
#define QATC_VNNI(op, sum, a, w) QATC_EMULATE_##op(sum, a, w)

