cc_test(
    name = "qatc_test",
    size = "small",
    srcs = glob(["*.cc"]),
    copts = ["-O0"],  # Nearly all of its build is LibTorch's headers.
    deps = [
        "//qatc",
        "//tests/support",
    ],
)
