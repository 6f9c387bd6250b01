package(default_visibility = ["//:sees_runtime"])

cc_library(
    name = "aten_hook",
    hdrs = ["aten_hook.h"],
    deps = ["//runtime/base"],
)

cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["aten_hook.h"],
    ),
    linkopts = ["-pthread"],
    deps = [
        ":aten_hook",
        "//runtime/base",
        "//runtime/format",
        "//runtime/kernels",
        "//runtime/operators",
        "//runtime/schedule",
    ],
)
