cc_library(
    name = "frontend",
    srcs = glob([
        "**/*.cc",
        "importers/*.h",
    ]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_compiler"],
    deps = [
        "//compiler/eval",
        "//compiler/ir",
        "//compiler/support",
        "//runtime/format",
        "//third_party:libtorch",
    ],
)
