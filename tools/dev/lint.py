"""`./dev lint`: every linter on all code, tests too. `--fix` reformats first."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from clang import CLANG_FLAGS, ENVIRONMENT, compile_actions, digest_of

CLEAN_FILES = ENVIRONMENT.parent / "clang-tidy"
GENERATED = [
    "//runtime/format:schema",
    "//compiler/backend:fake_quant_literal",
    "//compiler/backend:int8_tokens_literal",
]
STANDARD_HEADERS = "third_party/toolchain/standard.h"
# Bazel 7 has the C++ rules built in, and loading them would download them.
NATIVE_RULES = ["binary", "library", "test", "toolchain", "toolchain-suite"]
STARLARK_WARNINGS = "--warnings=" + ",".join(f"-native-cc-{rule}" for rule in NATIVE_RULES)


def files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns]
    return [
        name
        for name in subprocess.check_output(command, text=True).splitlines()
        if Path(name).exists()
    ]


def succeeds(*command: str) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def tidy(source: str, flags: list[str], precompiled: Path) -> bool:
    """Runs clang-tidy, unless it found nothing in these very bytes and settings before."""
    checks = [Path(name).read_text() for name in files("*.clang-tidy")]
    stamp = CLEAN_FILES / digest_of(source, flags, os.environ["QATC_TOOLS"], *checks)
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", source, "--", *CLANG_FLAGS, "-w", *flags]
    # Templates that a file does not use are most of what LibTorch's headers cost.
    command += ["-fdelayed-template-parsing", "-include-pch", str(precompiled)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def clang_tidy(sources: list[str]) -> bool:
    if not succeeds("bazel", "build", "--noshow_progress", *GENERATED):
        return False
    CLEAN_FILES.mkdir(exist_ok=True)
    commands = dict(reversed(compile_actions("//...")))  # Of several builds, the first.
    with TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        precompiled = Path(folder, "standard.pch")
        header = ["-std=c++20", "-fpch-instantiate-templates", "-xc++-header", STANDARD_HEADERS]
        if not succeeds("clang-22", *CLANG_FLAGS, "-w", *header, "-o", str(precompiled)):
            return False
        return all(list(pool.map(lambda name: tidy(name, commands[name], precompiled), sources)))


def main(arguments: list[str]) -> int:
    cpp, starlark, python = (
        files("*.c", "*.cc", "*.h"),
        files("*BUILD", "WORKSPACE", "*.bzl"),
        files("*.py"),
    )
    if arguments == ["--fix"]:
        succeeds("clang-format", "-i", *cpp)
        succeeds("buildifier", "--lint=fix", STARLARK_WARNINGS, *starlark)
        succeeds("ruff", "check", "--fix", "--quiet", *python)
        succeeds("ruff", "format", "--quiet", *python)
    elif arguments:
        sys.exit("usage: ./dev lint [--fix]")
    results = {
        "clang-format": succeeds("clang-format", "--dry-run", "--Werror", *cpp),
        "buildifier": succeeds(
            "buildifier", "--mode=check", "--lint=warn", STARLARK_WARNINGS, *starlark
        ),
        "ruff check": succeeds("ruff", "check", "--quiet", *python),
        "ruff format": succeeds("ruff", "format", "--check", "--quiet", *python),
        "mypy": succeeds("mypy", *(name for name in python if not name.startswith("tests/"))),
        "clang-tidy": clang_tidy(files("*.cc")),
    }
    failed = [name for name, clean in results.items() if not clean]
    if failed:
        print("complaints from", ", ".join(failed))
    print(f"lint: {len(results) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
