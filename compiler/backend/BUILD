cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    visibility = ["//:sees_backend"],
    deps = [
        "//compiler/ir",
        "//runtime/format",
    ],
)

# The TorchScript that goes into modules is kept in Python files, where the linters can read it.
SCRIPTS = [
    "fake_quant",
    "int8_tokens",
]

[
    genrule(
        name = script + "_literal",
        srcs = [script + ".py"],
        outs = [script + ".inc"],
        cmd = """(echo 'R"py(' && cat $< && echo ')py"') >$@""",
    )
    for script in SCRIPTS
]

cc_library(
    name = "backend",
    srcs = glob(
        ["*.cc"],
        exclude = ["program.cc"],
    ) + [script + ".inc" for script in SCRIPTS],
    hdrs = glob(
        ["*.h"],
        exclude = ["program.h"],
    ),
    visibility = ["//:sees_backend"],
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
