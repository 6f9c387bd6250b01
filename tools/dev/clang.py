"""What Clang's tools need to read the sources as Bazel's GCC does."""

import hashlib
import json
import os
import subprocess
from itertools import pairwise
from pathlib import Path

ENVIRONMENT = Path(os.environ["QATC_ENV"])
TRIPLE = "x86_64-conda-linux-gnu"
CLANG_FLAGS = [
    f"--target={TRIPLE}",
    f"--gcc-toolchain={ENVIRONMENT}",
    f"--sysroot={ENVIRONMENT}/{TRIPLE}/sysroot",
]


def compile_actions(targets: str) -> list[tuple[str, list[str]]]:
    """Each build of a source, with the macros and include paths that Bazel gives it."""
    query = f'mnemonic("CppCompile", {targets})'
    answer = subprocess.check_output(
        ["bazel", "aquery", "--output=jsonproto", "--noshow_progress", query]
    )
    found = []
    for arguments in sorted(action["arguments"] for action in json.loads(answer)["actions"]):
        flags = ["-std=c++20", "-I.", "-isystem", "bazel-bin"]
        for flag, value in pairwise(arguments):
            if flag == "-isystem":
                flags += [flag, value]
            elif flag.startswith("-D") and not flag.startswith("-D__"):
                flags.append(flag)
        found.append((arguments[arguments.index("-c") + 1], flags))
    return found


def digest_of(source: str, flags: list[str], *settings: str) -> str:
    """A hash of all that decides a result for `source`: its text and includes, and `settings`."""
    rule = subprocess.check_output([f"{TRIPLE}-g++", "-MM", *flags, source], text=True)
    digest = hashlib.sha256(repr([flags, settings]).encode())
    for name in rule.replace("\\\n", " ").split()[1:]:
        digest.update(name.encode() + Path(name).read_bytes())
    return digest.hexdigest()
