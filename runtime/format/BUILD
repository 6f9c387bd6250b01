genrule(
    name = "schema",
    srcs = ["program.fbs"],
    outs = ["program_generated.h"],
    cmd = "$(location @conda//:flatc) --cpp --scoped-enums -o $(@D) $<",
    tools = ["@conda//:flatc"],
)

cc_library(
    name = "format",
    srcs = [
        "bit_packing.cc",
        "bit_packing.h",
        "program.cc",
        ":schema",
    ],
    hdrs = ["program.h"],
    copts = ["-ffunction-sections"],  # So that the runtime's library drops the writer.
    visibility = ["//:sees_runtime"],
    deps = [
        "//runtime/base",
        "//runtime/ops",
        "//third_party:flatbuffers",
        "//third_party:xxhash",
    ],
)
