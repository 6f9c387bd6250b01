cc_test(
    name = "runtime_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//runtime",
        "//runtime/api",
        "//tests/support",
    ],
)
