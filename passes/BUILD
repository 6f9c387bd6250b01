package(default_visibility = ["//:sees_passes"])

# Each file's target, with what it needs besides the rewriter.
HELPERS = {
    "attention_chain": [":fixed_number"],
    "channel_group": [":parameters"],
    "config": [],
    "fixed_number": ["//compiler/eval"],
    "histogram": [],
    "parameters": [],
    "position_tests": [
        ":fixed_number",
        ":symbolic_shapes",
    ],
    "precision_assignment": [
        ":config",
        ":purpose",
    ],
    "split_at_inputs": [],
    "symbolic_shapes": [],
    "weight_scales": [],
}

PASSES = {
    "centre_keys": [
        ":parameters",
        ":symbolic_shapes",
        ":weight_scales",
    ],
    "choose_ranges": [
        ":config",
        ":histogram",
    ],
    "correct_bias": [
        ":channel_group",
        ":parameters",
        ":weight_scales",
    ],
    "expose_fusions": [":token_layer"],
    "fold_affine": [":bare_layer"],
    "fold_bn": [],
    "fold_constants": ["//compiler/eval"],
    "fold_layer_scales": [
        ":token_layer",
        ":weight_scales",
    ],
    "freeze_bn": [],
    "fuse": [":bare_layer"],
    "fuse_attention": [
        ":attention_chain",
        ":precision_assignment",
    ],
    "insert_observers": [
        ":histogram",
        ":precision_assignment",
    ],
    "keep_wide_values": [],
    "lower": [
        ":int8_form",
        "//compiler/eval",
    ],
    "merge_projections": [
        ":token_layer",
        ":weight_scales",
    ],
    "observe_means": [],
    "place_quantize": [],
    "quantize_tokens": [":weight_scales"],
    "quantize_weights": [":weight_scales"],
    "recognize_activations": [":fixed_number"],
    "recognize_rms_norms": [":fixed_number"],
    "remove_rounding": [":weight_scales"],
    "rewrite_adds": [":int8_form"],
    "share_masks": [],
    "shrink_masks": [
        ":attention_chain",
        ":fixed_number",
        ":position_tests",
    ],
    "simplify": [],
    "skip_unread_tokens": [":symbolic_shapes"],
    "split_attention": [],
    "split_transposed": [],
    "unflatten_tokens": [
        ":symbolic_shapes",
        ":token_layer",
    ],
    "unfold_convolutions": [
        ":weight_scales",
        "//compiler/eval",
    ],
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

[
    cc_library(
        name = name,
        hdrs = [name + ".h"],
        deps = ["//compiler/rewrite"],
    )
    for name in [
        "bare_layer",
        "int8_form",
        "purpose",
        "token_layer",
    ]
]

cc_library(
    name = "passes",
    srcs = ["pipelines.cc"],
    hdrs = ["pipelines.h"],
    deps = PASSES.keys() + [
        ":config",
        ":purpose",
    ],
)
