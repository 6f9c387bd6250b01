load(":isa.bzl", "isa_kernels")

package(default_visibility = [
    "//runtime/kernels:__pkg__",
    "//tests:__subpackages__",
])

exports_files(glob(["*.cc"]))

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
)

isa_kernels(
    name = "sse4",
    target = "HWY_SSE4",
)

isa_kernels(
    name = "avx2",
    target = "HWY_AVX2",
)

isa_kernels(
    name = "avx_vnni",
    defines = ["QATC_AVX_VNNI"],
    target = "HWY_AVX2",
)

isa_kernels(
    name = "avx512",
    defines = ["QATC_AVX512"],
    target = "HWY_AVX3",
)

isa_kernels(
    name = "avx512_vnni",
    defines = ["QATC_AVX512_VNNI"],
    target = "HWY_AVX3",
)

isa_kernels(
    name = "amx",
    defines = ["QATC_AVX512_VNNI"],
    target = "HWY_AVX3",
    without_tiles = "avx512_vnni",
)

isa_kernels(
    name = "neon",
    target = "HWY_NEON_WITHOUT_AES",
)

isa_kernels(
    name = "neon_dot",
    defines = ["QATC_NEON_DOT"],
    target = "HWY_NEON_WITHOUT_AES",
)

isa_kernels(
    name = "neon_i8mm",
    defines = ["QATC_NEON_I8MM"],
    target = "HWY_NEON_WITHOUT_AES",
)
