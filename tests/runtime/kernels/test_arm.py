"""Builds the kernel tester for 64-bit Arm, and runs it under QEMU."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TRIPLE = "aarch64-conda-linux-gnu"


def test_the_neon_kernels_have_the_references_bits(tmp_path):
    tools = Path(os.environ["QATC_ARM"])
    compiler = [
        tools / "bin" / f"{TRIPLE}-g++",
        "-std=c++20",
        "-ffp-contract=off",
        "-Wall",
        "-Werror",
        "-Wno-psabi",
    ]
    compiler += [
        "-I",
        ROOT,
        "-I",
        HERE / "arm",
        "-idirafter",
        Path(os.environ["QATC_ENV"], "include"),
    ]
    neon = ["-march=armv8.2-a+dotprod", "-DQATC_ISA=neon_dot", "-DHWY_COMPILE_ONLY_STATIC"]
    base = [
        ROOT / "runtime" / "base" / f"{name}.cc"
        for name in ("error", "fork", "geometry", "memory", "tensor", "type")
    ]
    tester = [
        HERE / f"{name}.cc"
        for name in (
            "conv_test",
            "elementwise_test",
            "fence",
            "float_test",
            "matmul_test",
            "native",
            "token_test",
        )
    ]
    # One file for each group spares reading the standard library's headers twenty times.
    groups = {
        "neon": (
            ["-O2", "-fno-math-errno", "-fno-trapping-math", "-fvect-cost-model=dynamic", *neon],
            [ROOT / "runtime" / "kernels" / "simd" / "table.cc"],
        ),
        "kernels": (
            ["-O2"],
            [
                *base,
                *sorted((ROOT / "runtime" / "kernels").glob("*.cc")),
                ROOT / "tests" / "support" / "random.cc",
            ],
        ),
        **{path.stem: (["-O1"], [path]) for path in tester},
    }

    def build(name):
        flags, sources = groups[name]
        text = "".join(f'#include "{source}"\n' for source in sources)
        subprocess.run(
            [*compiler, *flags, "-c", "-x", "c++", "-", "-o", tmp_path / f"{name}.o"],
            input=text,
            text=True,
            check=True,
        )
        return tmp_path / f"{name}.o"

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(build, groups))
    subprocess.run([compiler[0], "-static", *objects, "-o", tmp_path / "tester"], check=True)
    done = subprocess.run(
        [tools / "bin" / "qemu-execve-aarch64", "-cpu", "neoverse-n1", tmp_path / "tester"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "cases passed" in done.stdout, done.stdout + done.stderr
