cc_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//qatc:compile",
        "//qatc:progress",
        "//qatc:runner",
        "//qatc/measure",
        "//third_party:libtorch",
        "//third_party:xxhash",
    ],
)
