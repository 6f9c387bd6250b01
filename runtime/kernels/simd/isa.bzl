"""Builds the Highway kernels once for each instruction set."""

def isa_kernels(name, target, defines = [], without_tiles = None, **kwargs):
    """Defines `qatc::runtime::<name>::kernels()`.

    Args:
      name: the instruction set, as `--isa` spells it.
      target: Highway's target.
      defines: more macros for this build.
      without_tiles: for AMX, the name of the AVX-512 build that it adds tiles to.
      **kwargs: passed to cc_library.
    """
    deps = kwargs.pop("deps", [])
    source = "//runtime/kernels/simd:table.cc"
    if without_tiles:
        source = "//runtime/kernels/simd:amx.cc"
        defines = defines + ["QATC_WITHOUT_TILES=" + without_tiles]
        deps = deps + [":" + without_tiles]
    native.cc_library(
        name = name,
        srcs = [source, "//runtime/kernels/simd:headers"],
        # So that GCC vectorizes float_loops.h. None of these changes a result.
        copts = [
            "-fno-math-errno",
            "-fno-trapping-math",
            "-fvect-cost-model=dynamic",
        ] + kwargs.pop("copts", []),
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
        ] + deps,
        target_compatible_with = ["@platforms//cpu:" + ("aarch64" if "NEON" in target else "x86_64")],
        **kwargs
    )
