package(default_visibility = ["//:sees_runtime"])

cc_library(
    name = "aten_hook",
    hdrs = ["aten_hook.h"],
    deps = ["//runtime/base"],
)

cc_library(
    name = "runtime",
    srcs = ["model.cc"],
    hdrs = ["model.h"],
    copts = ["-Os"],  # A run only passes through, on its way to a plan.
    deps = [":plan"],
)

cc_library(
    name = "plan",
    srcs = glob(
        ["*.cc"],
        exclude = ["model.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "aten_hook.h",
            "model.h",
        ],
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
