cc_library(
    name = "schedule",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_runtime"],
    deps = [
        "//runtime/format",
        "//runtime/operators",
    ],
)
