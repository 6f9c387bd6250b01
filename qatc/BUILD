package(default_visibility = ["//:sees_qatc"])

# The public C++ API.
cc_library(
    name = "qatc",
    srcs = ["quantize_fx.cc"],
    hdrs = ["quantize_fx.h"],
    linkstatic = True,  # Or its own shared form would be libqatc.so too.
    visibility = ["//visibility:public"],
    deps = [
        ":compile",
        ":config_file",
        ":runner",
        "//compiler/eval",
        "//passes:config",
        "//qatc/mixed_precision",
        "//runtime",
        "//third_party:libtorch",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libqatc.so",
    linkopts = ["-Wl,-soname,libqatc.so.0"],
    linkshared = True,
    deps = [":qatc"],
)

cc_library(
    name = "compile",
    srcs = ["compile.cc"],
    hdrs = ["compile.h"],
    deps = [
        "//compiler/backend",
        "//compiler/eval",
        "//compiler/frontend",
        "//passes",
        "//qatc/data",
        "//runtime",
    ],
)

cc_library(
    name = "calibrate",
    srcs = ["calibrate.cc"],
    hdrs = ["calibrate.h"],
    deps = [
        ":progress",
        "//compiler/eval",
        "//qatc/measure",
    ],
)

cc_library(
    name = "check_data",
    srcs = ["check_data.cc"],
    hdrs = ["check_data.h"],
    deps = [
        "//compiler/eval",
        "//qatc/data",
    ],
)

cc_library(
    name = "config_file",
    srcs = ["config_file.cc"],
    hdrs = ["config_file.h"],
    deps = [
        "//passes:config",
        "//third_party:nlohmann_json",
    ],
)

cc_library(
    name = "input_magnitudes",
    srcs = ["input_magnitudes.cc"],
    hdrs = ["input_magnitudes.h"],
    deps = [
        "//passes:keep_wide_values",
        "//qatc/measure",
    ],
)

cc_library(
    name = "intermediates",
    srcs = ["intermediates.cc"],
    hdrs = ["intermediates.h"],
    deps = [
        ":compile",
        "//compiler/backend",
        "//runtime",
    ],
)

cc_library(
    name = "progress",
    srcs = ["progress.cc"],
    hdrs = ["progress.h"],
    deps = [
        "//compiler/support",
        "//third_party:indicators",
    ],
)

cc_library(
    name = "quantizer",
    srcs = ["quantizer.cc"],
    hdrs = ["quantizer.h"],
    deps = [
        ":calibrate",
        ":check_data",
        ":compile",
        ":input_magnitudes",
        ":value_keys",
        "//qatc/tuning",
    ],
)

cc_library(
    name = "runner",
    srcs = ["runner.cc"],
    hdrs = ["runner.h"],
    deps = [
        ":compile",
        "//qatc/data",
        "//runtime",
    ],
)

cc_library(
    name = "value_keys",
    srcs = ["value_keys.cc"],
    hdrs = ["value_keys.h"],
    deps = ["//compiler/ir"],
)
