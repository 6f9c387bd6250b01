// Included first, this makes a build of the kernels for AVX-VNNI or AVX-512 run on AVX2: SIMDe
// stands in for the wider intrinsics, and the loops below for the two VNNI instructions.
#pragma once

#pragma GCC system_header

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "tests/runtime/kernels/emulate_tiles.h"

// Highway would spell some conversions in assembly for GCC, where SIMDe cannot replace them.
#include <hwy/base.h>
#undef HWY_COMPILER_GCC_ACTUAL
#define HWY_COMPILER_GCC_ACTUAL 0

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

// What SIMDe lacks. A masked access touches only its lanes, as the real one does.

template <size_t kLane>
inline void copy_lanes(void* to, const void* from, uint64_t mask, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLane, mask >>= 1) {
    if (mask & 1)
      std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, kLane);
  }
}

template <size_t kLane, class Vector>
inline Vector merge_lanes(Vector v, uint64_t mask, const void* from) {
  copy_lanes<kLane>(&v, from, mask, sizeof v);
  return v;
}

template <size_t kLane, class Vector>
inline Vector load_lanes(uint64_t mask, const void* from) {
  return merge_lanes<kLane>(Vector{}, mask, from);
}

template <size_t kLane, class Vector>
inline void store_lanes(void* to, uint64_t mask, Vector v) {
  copy_lanes<kLane>(to, &v, mask, sizeof v);
}

template <class Wide, class Vector>
inline __m512i widen_bytes(Vector v) {
  uint8_t bytes[sizeof v];
  Wide wide[sizeof v];
  std::memcpy(bytes, &v, sizeof v);
  std::copy_n(bytes, sizeof v, wide);
  return std::bit_cast<__m512i>(wide);
}

inline __m512i align_bytes(__m512i high, __m512i low, int shift) {
  using Bytes = std::array<uint8_t, 64>;
  const std::array both = {std::bit_cast<Bytes>(low), std::bit_cast<Bytes>(high)};
  Bytes result{};
  for (int i = 0; i < 64; ++i)
    result[i] = both.at((i % 16 + shift) / 16)[i / 16 * 16 + (i + shift) % 16];
  return std::bit_cast<__m512i>(result);
}

inline __m512i align_lanes(__m512i high, __m512i low, int shift) {
  const __m512i both[] = {low, high};
  __m512i result;
  std::memcpy(&result, reinterpret_cast<const char*>(both) + 8 * shift, sizeof result);
  return result;
}

inline __m512i multiply_high(__m512i a, __m512i b) {
  using Halves = std::array<__m256i, 2>;
  const auto [x, y] = std::array{std::bit_cast<Halves>(a), std::bit_cast<Halves>(b)};
  return std::bit_cast<__m512i>(
      Halves{_mm256_mulhi_epu16(x[0], y[0]), _mm256_mulhi_epu16(x[1], y[1])});
}

inline __m512i shift_right(__m512i v, __m128i bits) {
  using Halves = std::array<__m256i, 2>;
  const auto x = std::bit_cast<Halves>(v);
  return std::bit_cast<__m512i>(Halves{_mm256_sra_epi32(x[0], bits), _mm256_sra_epi32(x[1], bits)});
}

/// The kernels ask for no other class than NaN.
inline __mmask16 nan_lanes(__m512 v, int /*classes*/) {
  return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q);
}

#undef _mm512_alignr_epi8
#undef _mm512_alignr_epi64
#undef _mm512_bsrli_epi128
#undef _mm512_fpclass_ps_mask
#define _mm512_alignr_epi8 align_bytes
#define _mm512_alignr_epi64 align_lanes
#define _mm512_bsrli_epi128(v, shift) align_bytes(__m512i{}, v, shift)
#define _mm512_fpclass_ps_mask nan_lanes
#define _mm512_cmpneq_epi8_mask(a, b) (~_mm512_cmpeq_epi8_mask(a, b))
#define _mm512_mulhi_epu16 multiply_high
#define _mm512_sra_epi32 shift_right
#define _mm512_cvtepu8_epi16 widen_bytes<uint16_t>
#define _mm512_cvtepu8_epi32 widen_bytes<uint32_t>
#define _mm_maskz_loadu_ps (load_lanes<4, __m128>)
#define _mm_maskz_loadu_epi8 (load_lanes<1, __m128i>)
#define _mm512_maskz_loadu_epi8 (load_lanes<1, __m512i>)
#define _mm512_maskz_loadu_epi32 (load_lanes<4, __m512i>)
#define _mm512_mask_loadu_epi8 merge_lanes<1>
#define _mm_mask_storeu_ps store_lanes<4>
#define _mm_mask_storeu_epi32 store_lanes<4>
#define _mm_mask_storeu_epi8 store_lanes<1>
#define _mm256_mask_storeu_epi8 store_lanes<1>
#define _mm512_mask_storeu_epi8 store_lanes<1>

// SIMDe has these, but reads or writes the whole vector.
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm256_maskz_loadu_epi8
#define _mm512_maskz_loadu_ps (load_lanes<4, __m512>)
#define _mm512_mask_storeu_ps store_lanes<4>
#define _mm256_maskz_loadu_epi8 (load_lanes<1, __m256i>)
