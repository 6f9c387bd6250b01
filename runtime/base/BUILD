cc_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # No run spends its time here. With a section each, the runtime's library drops what only the compiler calls.
    copts = [
        "-Os",
        "-ffunction-sections",
    ],
    visibility = ["//:sees_runtime"],
)
