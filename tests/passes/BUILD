cc_test(
    name = "passes_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//compiler/backend",
        "//passes",
        "//passes:channel_group",
        "//passes:histogram",
        "//passes:keep_wide_values",
        "//passes:precision_assignment",
        "//passes:remove_rounding",
        "//passes:split_at_inputs",
        "//passes:symbolic_shapes",
        "//passes:weight_scales",
        "//runtime",
        "//runtime/schedule",
        "//tests/support:graphs",
    ],
)
