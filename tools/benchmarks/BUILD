cc_binary(
    name = "first_result",
    srcs = ["first_result.cc"],
    deps = ["//runtime"],
)

cc_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//runtime/kernels",
        "//third_party:benchmark",
    ],
)
