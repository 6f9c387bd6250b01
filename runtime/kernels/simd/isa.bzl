"""Builds the Highway kernels once for each instruction set."""

# GCC's generic tuning spills addresses to mask registers. Fetching one back waits its turn behind
# the vector instructions, and so do all the loads that need it.
_AVX512_TUNING = ["-mtune=znver4"]

# The parts that have a build of their own, and how many registers each hides from the compiler. See
# reserved_registers.h.
_RESERVED_REGISTERS = {"paired_tokens": 20, "pipelined": 16, "quads": 16}

def _for_target(name, target, source, defines, copts = [], deps = [], **kwargs):
    native.cc_library(
        name = name,
        srcs = ["//runtime/kernels/simd:" + source, "//runtime/kernels/simd:headers"],
        # So that GCC vectorizes plain loops. None of these changes a result.
        copts = [
            "-fno-math-errno",
            "-fno-trapping-math",
            "-fvect-cost-model=dynamic",
        ] + (_AVX512_TUNING if target == "HWY_AVX3" else []) + copts,
        local_defines = [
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

def float_kernels(name, target):
    """Defines the functions of floats.h in `qatc::runtime::<name>`, for one of Highway's targets."""
    _for_target(name, target, "floats.cc", ["QATC_FLOATS=" + name])

def isa_kernels(name, target, floats, defines = [], deps = [], without_dot_product = None, without_tiles = None, pipelined = False, **kwargs):
    """Defines `qatc::runtime::<name>::kernels()`.

    Args:
      name: the instruction set, as `--isa` spells it.
      target: Highway's target.
      floats: the name of the `float_kernels` that it uses.
      defines: more macros for this build.
      deps: more libraries.
      without_dot_product: the build for the same target that has the kernels which need none.
      without_tiles: for AMX, the name of the AVX-512 build that it adds tiles to.
      pipelined: whether it has the kernels of pipelined.h and paired_tokens.h, beside those of quads.h.
      **kwargs: passed to cc_library.
    """
    defines = defines + ["QATC_ISA=" + name, "QATC_FLOATS=" + floats]
    deps = deps + ["//runtime/kernels/simd:" + floats]
    if without_dot_product:
        defines.append("QATC_WITHOUT_DOT_PRODUCT=" + without_dot_product)
        deps.append(":" + without_dot_product)
    if without_tiles:
        defines.append("QATC_WITHOUT_TILES=" + without_tiles)
        deps.append(":" + without_tiles)
    reserves = "QATC_AVX512_VNNI" in defines  # Not its emulation, which has no such registers.
    parts = [] if without_tiles else ["quads"] + (["pipelined", "paired_tokens"] if pipelined else [])
    for part in parts:
        count = _RESERVED_REGISTERS[part]
        hidden = ["-ffixed-xmm%d" % i for i in range(32 - count, 32)]
        _for_target(
            name + "_" + part,
            target,
            part + ".cc",
            defines + (["QATC_RESERVED_REGISTERS=%d" % count] if reserves else []),
            deps = deps,
            **(kwargs | {"copts": hidden} if reserves else kwargs)
        )
    deps = deps + [":" + name + "_" + part for part in parts]
    source = "amx.cc" if without_tiles else "table.cc"
    _for_target(name, target, source, defines, deps = deps, **kwargs)
