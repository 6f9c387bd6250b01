FILE_KIND = [
    "file_kind.cc",
    "file_kind.h",
]

cc_library(
    name = "file_kind",
    srcs = FILE_KIND[:1],
    hdrs = FILE_KIND[1:],
    visibility = ["//:sees_frontend"],
    deps = ["//runtime/format"],
)

cc_library(
    name = "frontend",
    srcs = glob(
        [
            "**/*.cc",
            "importers/*.h",
        ],
        exclude = FILE_KIND,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = FILE_KIND,
    ),
    visibility = ["//:sees_frontend"],
    deps = [
        ":file_kind",
        "//compiler/eval",
        "//compiler/ir",
        "//compiler/support",
        "//runtime/format",
        "//third_party:libtorch",
        "//third_party:nlohmann_json",
    ],
)
