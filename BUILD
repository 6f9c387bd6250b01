# The layers, from the top down. A layer's targets are visible to the group named after it, which
# holds that layer and those above.

package_group(
    name = "sees_qatc",
    packages = [
        "//examples/...",
        "//qatc/...",
        "//tests/...",
        "//tools/...",
    ],
)

# Each is below the one before it.
LAYERS = [
    "qatc",
    "passes",
    "compiler/backend",
    "compiler/frontend",
    "compiler/eval",
    "compiler/rewrite",
    "compiler/ir",
    "compiler/support",
    "runtime",
]

[
    package_group(
        name = "sees_" + layer.split("/")[-1],
        includes = [":sees_" + above.split("/")[-1]],
        packages = ["//{}/...".format(layer)],
    )
    for above, layer in zip(
        LAYERS,
        LAYERS[1:],
    )
]

exports_files(["docs/operators.md"])
