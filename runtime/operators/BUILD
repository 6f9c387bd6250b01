cc_library(
    name = "operators",
    srcs = glob(["*.cc"]) + [
        "broadcast.h",
        "float_post_ops.h",
        "maker.h",
        "operators.h",
    ],
    hdrs = [
        "chain.h",
        "layout.h",
        "operator.h",
        "shared_matrix.h",
        "view.h",
    ],
    copts = ["-fvect-cost-model=dynamic"],
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//runtime:aten_hook",
        "//runtime/base",
        "//runtime/format",
        "//runtime/kernels",
        "//runtime/kernels:interface",
    ],
)
