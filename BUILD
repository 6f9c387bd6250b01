# The layers, from the top down. A layer's targets are visible to the group named after it, which
# holds that layer and those above.

LAYERS = [
    ("qatc", [
        "examples",
        "qatc",
        "tests",
        "tools",
    ]),
    ("passes", ["passes"]),
    ("backend", ["compiler/backend"]),
    ("frontend", ["compiler/frontend"]),
    ("eval", ["compiler/eval"]),
    ("rewrite", ["compiler/rewrite"]),
    ("ir", ["compiler/ir"]),
    ("support", ["compiler/support"]),
    ("runtime", ["runtime"]),
]

[
    package_group(
        name = "sees_" + name,
        includes = [":sees_" + LAYERS[index - 1][0]] if index else [],
        packages = ["//{}/...".format(folder) for folder in folders],
    )
    for index, (name, folders) in enumerate(LAYERS)
]

exports_files(["docs/operators.md"])
