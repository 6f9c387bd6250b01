package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "support",
    srcs = ["random.cc"],
    hdrs = [
        "catch.h",
        "random.h",
    ],
    deps = [
        "//runtime/base",
        "//third_party:catch2",
    ],
)

cc_library(
    name = "graphs",
    srcs = ["graphs.cc"],
    hdrs = ["graphs.h"],
    deps = [
        ":support",
        "//compiler/eval",
        "//compiler/ir",
        "//passes",
    ],
)
