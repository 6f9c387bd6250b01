cc_test(
    name = "tuning_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//qatc/mixed_precision",
        "//qatc/tuning",
        "//tests/support:graphs",
    ],
)
