# The layers, from the top down: tools, qatc, passes, compiler, runtime. A layer's targets are
# visible to the group named after it, which holds that layer and those above.

package_group(
    name = "sees_qatc",
    packages = [
        "//examples/...",
        "//qatc/...",
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "sees_passes",
    includes = [":sees_qatc"],
    packages = ["//passes/..."],
)

package_group(
    name = "sees_compiler",
    includes = [":sees_passes"],
    packages = ["//compiler/..."],
)

package_group(
    name = "sees_runtime",
    includes = [":sees_compiler"],
    packages = ["//runtime/..."],
)

exports_files(["docs/operators.md"])
