cc_library(
    name = "tuning",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O3"],
    visibility = ["//:sees_qatc"],
    deps = [
        "//passes:channel_group",
        "//passes:parameters",
        "//passes:weight_scales",
        "//qatc:compile",
        "//qatc:progress",
        "//qatc:value_keys",
        "//qatc/measure",
        "//runtime/kernels:interface",
    ],
)
