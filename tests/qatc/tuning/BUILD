cc_test(
    name = "tuning_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//qatc/fallback",
        "//qatc/tuning",
        "//tests/support:graphs",
    ],
)
