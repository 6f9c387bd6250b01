package(default_testonly = True)

cc_library(
    name = "exercise",
    srcs = ["exercise.cc"],
    hdrs = ["exercise.h"],
    deps = ["//runtime"],
)

cc_library(
    name = "samples",
    hdrs = ["samples.h"],
    deps = ["//qatc/data:arrays"],
)

# libFuzzer's targets. `./dev fuzz` builds them anew with Clang.
[
    cc_library(
        name = name,
        srcs = [name + "_fuzzer.cc"],
        deps = deps,
    )
    for name, deps in {
        "idx": [":samples"],
        "numpy": [":samples"],
        "program": [":exercise"],
        "text": ["//compiler/ir"],
    }.items()
]

cc_binary(
    name = "flatten",
    srcs = ["flatten.cc"],
    deps = ["//compiler/backend:program"],
)

cc_binary(
    name = "many_commands",
    srcs = ["many_commands.cc"],
    deps = ["//tools:commands"],
)

cc_test(
    name = "damage_test",
    srcs = ["damage_test.cc"],
    data = ["seeds.ir"],
    deps = [
        ":exercise",
        "//compiler/backend:program",
        "//tests/support",
    ],
)
