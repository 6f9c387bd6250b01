"""The compiler and the runtime that come with the package.

The compiler is a process of its own, on its own copy of LibTorch, so it cannot clash with the
user's. The two exchange files.
"""

import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

BUNDLE = Path(__file__).parent / "bundle"
COMMAND = BUNDLE / "bin" / "qatc"
RUNTIME = BUNDLE / "lib" / "libqatc_runtime.so.0"


class Error(RuntimeError):
    """A model, an input or a setting is wrong. The message names the cause and the way out."""


def _pass_on(status: int, stderr: str, scratch: Path | None) -> None:
    """Raises the command's error, or gives its warning."""
    message = stderr.strip().removeprefix("qatc: ").split("\nSee `qatc ")[0]
    if scratch:
        message = message.replace(f"{scratch}/", "")
    if status != 0:
        raise Error(message or f"the compiler stopped with status {status}")
    if message:
        warnings.warn(message.removeprefix("warning: "), stacklevel=4)


def run_command(*arguments: object, scratch: Path | None = None) -> str:
    """The command's output. Its messages leave out `scratch`, which the user never saw."""
    done = subprocess.run(
        [COMMAND, *map(str, arguments), "--quiet"],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    _pass_on(done.returncode, done.stderr, scratch)
    return done.stdout


def run_long_command(*arguments: object, scratch: Path, score: Callable[[], float]) -> None:
    """Shows the command's notes on stderr as they come, and answers what it asks for `--ask`."""
    with subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdin and process.stdout
        error = ""
        try:
            for line in process.stdout:
                if line.startswith("score? "):
                    print(score(), file=process.stdin, flush=True)
                elif line.startswith("qatc: "):
                    error = line + process.stdout.read()
                elif line.startswith("warning: "):
                    _pass_on(0, line, scratch)
                elif not line.startswith(f"wrote  {scratch}"):
                    sys.stderr.write(line)
        except BaseException:
            process.kill()
            raise
    _pass_on(process.returncode, error, scratch)
