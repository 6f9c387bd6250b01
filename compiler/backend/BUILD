cc_library(
    name = "backend",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_compiler"],
    deps = [
        "//compiler/eval",
        "//compiler/frontend",
        "//compiler/ir",
        "//runtime/format",
        "//third_party:libtorch",
        "//third_party:nlohmann_json",
    ],
)
