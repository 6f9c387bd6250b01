cc_test(
    name = "runtime_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//runtime",
        "//runtime/api",
        "//tests/support",
    ],
)
