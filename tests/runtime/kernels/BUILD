load("//runtime/kernels/simd:isa.bzl", "isa_kernels")

cc_library(
    name = "tester",
    testonly = True,
    srcs = [
        "conv_case.cc",
        "conv_case.h",
        "conv_cost_test.cc",
        "conv_test.cc",
        "elementwise_test.cc",
        "fence.cc",
        "float_test.cc",
        "inverted_residual_test.cc",
        "matmul_test.cc",
        "recurrent_test.cc",
        "sparse_test.cc",
        "token_test.cc",
        "winograd_test.cc",
    ],
    hdrs = ["tester.h"],
    deps = [
        "//runtime/kernels",
        "//tests/support",
    ],
    alwayslink = True,
)

cc_test(
    name = "native_test",
    size = "small",
    srcs = ["native.cc"],
    deps = [":tester"],
)

cc_test(
    name = "emulated_test",
    srcs = ["emulated.cc"],
    deps = [
        ":emulated_amx",
        ":emulated_avx512_vnni",
        ":emulated_avx_vnni",
        ":tester",
    ],
)

cc_library(
    name = "emulate_x86",
    hdrs = [
        "emulate_tiles.h",
        "emulate_x86.h",
    ],
    deps = ["//third_party:simde"],
)

[
    isa_kernels(
        name = name,
        testonly = True,
        copts = [
            "-O1",
            "-march=x86-64-v3",
            "-Wno-psabi",
            "-Wno-maybe-uninitialized",
            "-include",
            "tests/runtime/kernels/emulate_x86.h",
        ],
        floats = "avx2_floats",
        pipelined = name == "emulated_avx512_vnni",
        target = target,
        without_tiles = "emulated_avx512_vnni" if name == "emulated_amx" else None,
        deps = [":emulate_x86"],
    )
    for name, target in {
        "emulated_amx": "HWY_AVX3",
        "emulated_avx512_vnni": "HWY_AVX3",
        "emulated_avx_vnni": "HWY_AVX2",
    }.items()
]
