# What a program that embeds the runtime sees.

cc_library(
    name = "headers",
    hdrs = glob(["include/qatc/*.h"]),
    includes = ["include"],
    visibility = ["//:sees_runtime"],
)

cc_library(
    name = "api",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        ":headers",
        "//runtime",
    ],
    alwayslink = True,
)

# It has its own copy of the C++ library, and exports the C functions alone.
cc_binary(
    name = "libqatc_runtime.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,-soname,libqatc_runtime.so.0",
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--gc-sections",
        "-l:libstdc++.a",
        "-static-libgcc",
    ],
    linkshared = True,
    deps = [":api"],
)
