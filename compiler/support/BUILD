cc_library(
    name = "support",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_support"],
    deps = [
        "//runtime/base",
        "//third_party:llvm_adt",
        "//third_party:spdlog",
    ],
)
