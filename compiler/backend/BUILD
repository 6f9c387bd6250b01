cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    visibility = ["//:sees_compiler"],
    deps = [
        "//compiler/ir",
        "//runtime/format",
    ],
)

cc_library(
    name = "backend",
    srcs = glob(
        ["*.cc"],
        exclude = ["program.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["program.h"],
    ),
    visibility = ["//:sees_compiler"],
    deps = [
        ":program",
        "//compiler/eval",
        "//compiler/frontend",
        "//compiler/ir",
        "//runtime/format",
        "//third_party:libtorch",
        "//third_party:nlohmann_json",
        "//third_party:onnx",
    ],
)
