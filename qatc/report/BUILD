cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//qatc:compile",
        "//qatc/mixed_precision",
        "//qatc/measure",
        "//qatc/tuning",
        "//third_party:nlohmann_json",
    ],
)
