cc_library(
    name = "ops",
    srcs = glob(["*.cc"]) + ["shape_rules.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["shape_rules.h"],
    ),
    copts = ["-Os"],  # No run comes here.
    visibility = ["//:sees_runtime"],
    deps = ["//runtime/base"],
)
