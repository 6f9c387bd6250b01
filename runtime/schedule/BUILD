cc_library(
    name = "schedule",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Os"],  # It runs at load alone.
    visibility = ["//:sees_runtime"],
    deps = [
        "//runtime/format",
        "//runtime/operators",
    ],
)
