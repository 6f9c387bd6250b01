"""Builds the Highway kernels once for each instruction set."""

def isa_kernels(name, target, defines = [], **kwargs):
    """Defines `qatc::runtime::<name>::kernels()`.

    Args:
      name: the instruction set, as `--isa` spells it.
      target: Highway's target.
      defines: more macros for this build.
      **kwargs: passed to cc_library.
    """
    native.cc_library(
        name = name,
        srcs = ["//runtime/kernels/simd:sources"],
        # So that GCC vectorizes float_loops.h. None of these changes a result.
        copts = [
            "-fno-math-errno",
            "-fno-trapping-math",
            "-fvect-cost-model=dynamic",
        ] + kwargs.pop("copts", []) + select({
            # Instrumenting each build would take minutes. The tester's guard pages cover the rest.
            "//runtime/kernels/simd:sanitized": [] if name == "avx2" else ["-fno-sanitize=all", "-g0"],
            "//conditions:default": [],
        }),
        local_defines = [
            "QATC_ISA=" + name,
            "HWY_BASELINE_TARGETS=" + target,
            "HWY_COMPILE_ONLY_STATIC",
            # The kernels use neither, so a CPU need not have them.
            "HWY_DISABLE_PCLMUL_AES",
        ] + defines,
        deps = [
            "//runtime/kernels:interface",
            "//third_party:highway",
        ] + kwargs.pop("deps", []),
        **kwargs
    )
