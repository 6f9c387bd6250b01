cc_library(
    name = "ir",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_ir"],
    deps = [
        "//compiler/support",
        "//runtime/base",
        "//runtime/ops",
        "//third_party:llvm_adt",
    ],
)
