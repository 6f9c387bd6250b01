cc_binary(
    name = "qatc",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":commands"],
)

cc_library(
    name = "commands",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "command_line.h",
            "main.cc",
        ],
    ),
    hdrs = ["command_line.h"],
    copts = ["-O1"],  # Flags only: nothing here is worth the compiler's time.
    local_defines = ["CLI11_COMPILE"],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = [
        "//passes",
        "//passes:split_at_inputs",
        "//qatc:calibrate",
        "//qatc:check_data",
        "//qatc:compile",
        "//qatc:config_file",
        "//qatc:intermediates",
        "//qatc:progress",
        "//qatc:quantizer",
        "//qatc:runner",
        "//qatc/measure",
        "//qatc/mixed_precision",
        "//qatc/report",
        "//qatc/training",
        "//runtime/api:headers",
        "//third_party:cli11",
        "//third_party:nlohmann_json",
    ],
)
