cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//qatc:compile",
        "//third_party:nlohmann_json",
    ],
)
