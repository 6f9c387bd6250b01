load(":isa.bzl", "float_kernels", "isa_kernels")

package(default_visibility = [
    "//runtime/kernels:__pkg__",
    "//tests:__subpackages__",
])

exports_files(glob(["*.cc"]))

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
)

float_kernels(
    name = "sse4_floats",
    target = "HWY_SSE4",
)

float_kernels(
    name = "avx2_floats",
    target = "HWY_AVX2",
)

float_kernels(
    name = "avx512_floats",
    target = "HWY_AVX3",
)

float_kernels(
    name = "neon_floats",
    target = "HWY_NEON_WITHOUT_AES",
)

isa_kernels(
    name = "sse4",
    floats = "sse4_floats",
    target = "HWY_SSE4",
)

isa_kernels(
    name = "avx2",
    floats = "avx2_floats",
    target = "HWY_AVX2",
)

isa_kernels(
    name = "avx_vnni",
    defines = ["QATC_AVX_VNNI"],
    floats = "avx2_floats",
    target = "HWY_AVX2",
    without_dot_product = "avx2",
)

isa_kernels(
    name = "avx512",
    defines = ["QATC_AVX512"],
    floats = "avx512_floats",
    target = "HWY_AVX3",
)

isa_kernels(
    name = "avx512_vnni",
    defines = ["QATC_AVX512_VNNI"],
    floats = "avx512_floats",
    pipelined = True,
    target = "HWY_AVX3",
    without_dot_product = "avx512",
)

isa_kernels(
    name = "amx",
    defines = ["QATC_AVX512_VNNI"],
    floats = "avx512_floats",
    target = "HWY_AVX3",
    without_tiles = "avx512_vnni",
)

isa_kernels(
    name = "neon",
    floats = "neon_floats",
    target = "HWY_NEON_WITHOUT_AES",
)

isa_kernels(
    name = "neon_dot",
    defines = ["QATC_NEON_DOT"],
    floats = "neon_floats",
    target = "HWY_NEON_WITHOUT_AES",
    without_dot_product = "neon",
)

isa_kernels(
    name = "neon_i8mm",
    defines = ["QATC_NEON_I8MM"],
    floats = "neon_floats",
    target = "HWY_NEON_WITHOUT_AES",
    without_dot_product = "neon",
)
