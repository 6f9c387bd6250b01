cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    visibility = ["//:sees_compiler"],
    deps = [
        "//compiler/ir",
        "//runtime/format",
    ],
)

# fake_quant.py as a string literal.
genrule(
    name = "fake_quant_literal",
    srcs = ["fake_quant.py"],
    outs = ["fake_quant.inc"],
    cmd = """(echo 'R"py(' && cat $< && echo ')py"') >$@""",
)

cc_library(
    name = "backend",
    srcs = glob(
        ["*.cc"],
        exclude = ["program.cc"],
    ) + ["fake_quant.inc"],
    hdrs = glob(
        ["*.h"],
        exclude = ["program.h"],
    ),
    visibility = ["//:sees_compiler"],
    deps = [
        ":program",
        "//compiler/eval",
        "//compiler/frontend",
        "//compiler/ir",
        "//runtime/format",
        "//third_party:libtorch",
        "//third_party:nlohmann_json",
        "//third_party:onnx",
    ],
)
