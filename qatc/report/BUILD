cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//qatc:compile",
        "//qatc/measure",
        "//qatc/mixed_precision",
        "//qatc/tuning",
        "//third_party:nlohmann_json",
    ],
)
