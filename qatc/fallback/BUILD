cc_library(
    name = "fallback",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//passes:plan",
        "//qatc:quantizer",
        "//qatc/measure",
    ],
)
