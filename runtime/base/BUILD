cc_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Os"],  # No run spends its time here.
    visibility = ["//:sees_runtime"],
)
