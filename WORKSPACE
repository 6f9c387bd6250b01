workspace(name = "qatc")

load("//third_party/toolchain:conda.bzl", "conda_environment")

conda_environment(name = "conda")

register_toolchains("@conda//:toolchain")
