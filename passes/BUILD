package(default_visibility = ["//:sees_passes"])

# Each file's target, with what it needs besides the rewriter.
HELPERS = {
    "config": [],
    "histogram": [],
    "plan": [":config"],
    "weight_scales": [],
}

PASSES = {
    "choose_ranges": [
        ":config",
        ":histogram",
    ],
    "fold_affine": [],
    "fold_bn": [],
    "fold_constants": ["//compiler/eval"],
    "freeze_bn": [],
    "fuse": [],
    "insert_observers": [
        ":histogram",
        ":plan",
    ],
    "lower": [
        ":int8_form",
        "//compiler/eval",
    ],
    "place_quantize": [],
    "quantize_weights": [":weight_scales"],
    "rewrite_adds": [":int8_form"],
    "simplify": [],
    "split_transposed": [],
}

[
    cc_library(
        name = name,
        srcs = [name + ".cc"],
        hdrs = [name + ".h"],
        deps = deps + ["//compiler/rewrite"],
    )
    for name, deps in (HELPERS | PASSES).items()
]

cc_library(
    name = "int8_form",
    hdrs = ["int8_form.h"],
    deps = ["//compiler/rewrite"],
)

cc_library(
    name = "passes",
    srcs = ["pipelines.cc"],
    hdrs = ["pipelines.h"],
    deps = PASSES.keys() + [":config"],
)
