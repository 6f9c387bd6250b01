# No run spends its time in these: they check and plan, and leave the loops to kernels.
PLANNERS = [
    "aten.cc",
    "attention.cc",
    "convolution.cc",
    "layer_norm.cc",
    "movement.cc",
    "operator.cc",
    "recurrent.cc",
    "shared_matrix.cc",
    "sizes.cc",
    "tokens.cc",
    "view.cc",
]

PRIVATE_HEADERS = [
    "broadcast.h",
    "float_post_ops.h",
    "maker.h",
    "operators.h",
]

HEADERS = glob(
    ["*.h"],
    exclude = PRIVATE_HEADERS,
)

DEPS = [
    "//runtime:aten_hook",
    "//runtime/base",
    "//runtime/format",
    "//runtime/kernels",
    "//runtime/kernels:interface",
]

cc_library(
    name = "planners",
    srcs = PLANNERS + PRIVATE_HEADERS + HEADERS,
    copts = ["-Os"],
    deps = DEPS,
    alwayslink = True,  # It and the other operators call each other.
)

cc_library(
    name = "operators",
    srcs = glob(
        ["*.cc"],
        exclude = PLANNERS,
    ) + PRIVATE_HEADERS,
    hdrs = HEADERS,
    copts = ["-fvect-cost-model=dynamic"],
    visibility = ["//runtime:__subpackages__"],
    deps = DEPS + [":planners"],
    alwayslink = True,
)
