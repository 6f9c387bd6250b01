"""`./dev fuzz`: builds the targets of tests/fuzz with libFuzzer, ASan and UBSan, and runs them."""

import argparse
import hashlib
import io
import os
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from clang import CLANG_FLAGS, ENVIRONMENT, TRIPLE, compile_actions, digest_of

TARGETS = ["program", "text", "numpy", "idx"]
FOLDER = ENVIRONMENT.parent / "fuzzing"
COMPILER = [f"{os.environ['QATC_FUZZ']}/bin/clang-22", "--driver-mode=g++", *CLANG_FLAGS]
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
LIBRARIES = ["LLVMSupport", "LLVMDemangle", "spdlog", "fmt", "hwy", "zip", "z"]


def compile_one(action: tuple[str, list[str]]) -> Path:
    """The object file is named after all that goes into it."""
    source, flags = action
    result = FOLDER / f"{digest_of(source, flags)}.o"
    if not result.exists():
        options = [*SANITIZERS, "-O1", "-gline-tables-only", "-ffp-contract=off", "-w", *flags]
        subprocess.run([*COMPILER, *options, "-c", source, "-o", result], check=True)
    return result


def build(target: str) -> Path:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, compile_actions(f"deps(//tests/fuzz:{target})")))
    libraries = [
        f"-L{ENVIRONMENT}/lib",
        f"-Wl,-rpath,{ENVIRONMENT}/lib",
        *(f"-l{name}" for name in LIBRARIES),
    ]
    linker = f"--ld-path={ENVIRONMENT}/bin/{TRIPLE}-ld"
    subprocess.run(
        [*COMPILER, *SANITIZERS, linker, *objects, *libraries, "-o", FOLDER / target], check=True
    )
    return FOLDER / target


def numpy_seeds() -> Iterator[bytes]:
    for dtype in ["<f4", ">f8", "<f2", "u1", ">i2", "<u8", "?"]:
        array = np.arange(12).astype(dtype).reshape(2, 3, 2)
        for save in (np.save, np.savez, np.savez_compressed):
            for order in (array, np.asfortranarray(array)):
                save(file := io.BytesIO(), order)
                yield file.getvalue()


def seeds(target: str) -> Iterator[bytes]:
    graphs = Path("tests/fuzz/seeds.ir").read_bytes().split(b"\n\n")
    if target == "text":
        yield from graphs
    elif target == "program":
        for graph in graphs:
            yield subprocess.check_output(["bazel-bin/tests/fuzz/flatten"], input=graph)
    elif target == "numpy":
        yield from numpy_seeds()
    else:
        for code, size in {0x08: 1, 0x09: 1, 0x0B: 2, 0x0C: 4, 0x0D: 4, 0x0E: 8}.items():
            yield struct.pack(">HBB3I", 0, code, 3, 2, 2, 3) + bytes(12 * size)


def fuzz(target: str, seconds: int) -> bool:
    corpus = FOLDER / f"{target}-corpus"
    corpus.mkdir(exist_ok=True)
    for seed in seeds(target):
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2048"]
    command: list[str | Path] = [
        build(target),
        corpus,
        *limits,
        f"-artifact_prefix={FOLDER}/{target}-",
    ]
    return subprocess.run(command, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser("./dev fuzz", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    options = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    subprocess.run(["bazel", "build", "//tests/fuzz:flatten"], check=True)
    failed = [target for target in options.targets if not fuzz(target, options.seconds)]
    print(
        f"findings in {', '.join(failed)}; the inputs are in {FOLDER}" if failed else "no findings"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
