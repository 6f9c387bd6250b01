INTERFACE = [
    "epilogue.h",
    "float_loops.h",
    "functions.h",
    "kernels.h",
]

cc_library(
    name = "interface",
    hdrs = INTERFACE,
    visibility = ["//:sees_runtime"],
    deps = [
        "//runtime/base",
        "//runtime/ops",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = INTERFACE,
    ),
    copts = ["-O3"],  # Vectorizes the packing of weights.
    visibility = ["//:sees_runtime"],
    deps = [
        ":interface",
        "//runtime/base",
        "//runtime/kernels/simd:amx",
        "//runtime/kernels/simd:avx2",
        "//runtime/kernels/simd:avx512_vnni",
        "//runtime/kernels/simd:avx_vnni",
        "//runtime/kernels/simd:sse4",
    ],
)
