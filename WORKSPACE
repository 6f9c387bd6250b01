workspace(name = "qatc")

load("//third_party/toolchain:conda.bzl", "conda_arm_environment", "conda_environment")

conda_environment(name = "conda")

# Only `--config=arm` registers its toolchain, so no other build needs the cross compiler.
conda_arm_environment(name = "conda_arm")

register_toolchains("@conda//:toolchain")
