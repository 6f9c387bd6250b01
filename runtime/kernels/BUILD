INTERFACE = [
    "attention_args.h",
    "byte_shuffle.h",
    "epilogue.h",
    "fixed_point.h",
    "float_depthwise.h",
    "float_loops.h",
    "functions.h",
    "kernels.h",
    "paired_bytes.h",
    "quad_args.h",
    "rows.h",
    "scratch_arrays.h",
    "smooth_table.h",
    "sparse_args.h",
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

# Instrumenting each instruction set would take minutes. The tester's guard pages cover the others.
config_setting(
    name = "sanitized",
    define_values = {"sanitized": "true"},
)

cc_library(
    name = "kernels",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = INTERFACE,
    ),
    copts = ["-O3"],  # Vectorizes the packing of weights.
    local_defines = select({
        ":sanitized": ["QATC_AVX2_ALONE"],
        "//conditions:default": [],
    }),
    visibility = ["//:sees_runtime"],
    deps = [
        ":interface",
        "//runtime/base",
    ] + select({
        ":sanitized": ["//runtime/kernels/simd:avx2"],
        "@platforms//cpu:aarch64": [
            "//runtime/kernels/simd:neon",
            "//runtime/kernels/simd:neon_dot",
            "//runtime/kernels/simd:neon_i8mm",
        ],
        "//conditions:default": [
            "//runtime/kernels/simd:amx",
            "//runtime/kernels/simd:avx2",
            "//runtime/kernels/simd:avx512",
            "//runtime/kernels/simd:avx512_vnni",
            "//runtime/kernels/simd:avx_vnni",
            "//runtime/kernels/simd:sse4",
        ],
    }),
)
