cc_library(
    name = "rewrite",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_rewrite"],
    deps = [
        "//compiler/ir",
        "//compiler/support",
    ],
)
