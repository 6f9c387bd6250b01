cc_test(
    name = "compiler_test",
    size = "small",
    srcs = glob(["*.cc"]),
    deps = [
        "//compiler/backend",
        "//compiler/frontend",
        "//compiler/rewrite",
        "//runtime",
        "//tests/support:graphs",
        "//third_party:nlohmann_json",
    ],
)
