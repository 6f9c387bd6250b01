cc_library(
    name = "operators",
    srcs = glob(["*.cc"]) + ["operators.h"],
    hdrs = ["operator.h"],
    visibility = ["//runtime:__pkg__"],
    deps = [
        "//runtime:aten_hook",
        "//runtime/base",
        "//runtime/format",
        "//runtime/kernels",
        "//runtime/kernels:interface",
    ],
)
