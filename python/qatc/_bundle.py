"""The compiler and the runtime that come with the package.

The compiler is a process of its own, on its own copy of LibTorch, so it cannot clash with the
user's. The two exchange files.
"""

import subprocess
import warnings
from pathlib import Path

BUNDLE = Path(__file__).parent / "bundle"
COMMAND = BUNDLE / "bin" / "qatc"
RUNTIME = BUNDLE / "lib" / "libqatc_runtime.so.0"


class Error(RuntimeError):
    """A model, an input or a setting is wrong. The message names the cause and the way out."""


def run_command(*arguments: object, scratch: Path | None = None) -> str:
    """The command's output. Its messages leave out `scratch`, which the user never saw."""
    done = subprocess.run(
        [COMMAND, *map(str, arguments), "--quiet"],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    message = done.stderr.strip().removeprefix("qatc: ").split("\nSee `qatc ")[0]
    if scratch:
        message = message.replace(f"{scratch}/", "")
    if done.returncode != 0:
        raise Error(message or f"the compiler stopped with status {done.returncode}")
    if message:
        warnings.warn(message.removeprefix("warning: "), stacklevel=3)
    return done.stdout
