[
    cc_binary(
        name = name,
        srcs = [
            name + ".cc",
            "saved_tensor.h",
        ],
        copts = ["-O0"],  # Nearly all of their build is LibTorch's headers.
        deps = ["//qatc"],
    )
    for name in [
        "calibrate",
        "train",
    ]
]

cc_binary(
    name = "classify",
    srcs = ["embed/classify.cc"],
    deps = ["//runtime/api"],
)
