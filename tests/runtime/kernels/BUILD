filegroup(
    name = "tester",
    srcs = [
        "conv_test.cc",
        "elementwise_test.cc",
        "fence.cc",
        "tester.h",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = [
        "native.cc",
        ":tester",
    ],
    deps = [
        "//runtime/kernels",
        "//tests/support",
    ],
)
