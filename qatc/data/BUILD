cc_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        "//compiler/frontend",
        "//compiler/support",
        "//runtime/base",
        "//third_party:libjpeg_turbo",
        "//third_party:libpng",
        "//third_party:libzip",
        "//third_party:llvm_adt",
        "//third_party:zlib",
    ],
)
