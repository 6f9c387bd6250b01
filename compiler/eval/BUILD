cc_library(
    name = "eval",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_eval"],
    deps = [
        "//compiler/ir",
        "//compiler/support",
        "//runtime:aten_hook",
        "//runtime/kernels:interface",
        "//third_party:libtorch",
    ],
)
