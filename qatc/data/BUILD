ARRAYS = [
    "bytes.cc",
    "column.cc",
    "idx.cc",
    "npy.cc",
    "npz.cc",
]

# The readers of NumPy's and IDX files, which need no LibTorch.
cc_library(
    name = "arrays",
    srcs = ARRAYS,
    hdrs = [
        "bytes.h",
        "column.h",
        "formats.h",
    ],
    visibility = ["//:sees_qatc"],
    deps = [
        "//compiler/frontend:file_kind",
        "//runtime/base",
        "//third_party:libzip",
        "//third_party:llvm_adt",
        "//third_party:zlib",
    ],
)

cc_library(
    name = "data",
    srcs = glob(
        ["*.cc"],
        exclude = ARRAYS,
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//:sees_qatc"],
    deps = [
        ":arrays",
        "//compiler/eval",
        "//compiler/frontend",
        "//compiler/support",
        "//runtime/base",
        "//runtime/ops",
        "//third_party:libjpeg_turbo",
        "//third_party:libpng",
        "//third_party:libzip",
        "//third_party:llvm_adt",
        "//third_party:zlib",
    ],
)
