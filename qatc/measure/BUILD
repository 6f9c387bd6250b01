cc_library(
    name = "measure",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//passes:weight_scales",
        "//qatc:compile",
        "//qatc:progress",
        "//qatc:runner",
        "//third_party:nlohmann_json",
    ],
)
