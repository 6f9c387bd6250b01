cc_library(
    name = "mixed_precision",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//passes:precision_assignment",
        "//qatc:quantizer",
        "//qatc/measure",
    ],
)
