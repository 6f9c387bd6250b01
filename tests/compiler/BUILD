cc_test(
    name = "compiler_test",
    size = "small",
    srcs = glob(["*.cc"]),
    copts = ["-O1"],
    data = ["//:docs/operators.md"],
    deps = [
        "//compiler/backend",
        "//compiler/frontend",
        "//compiler/rewrite",
        "//runtime",
        "//tests/support:graphs",
        "//third_party:nlohmann_json",
    ],
)
