"""Calls the compiler.

It is a process of its own, on its own copy of LibTorch, so it cannot clash with the user's. It gets
files, and answers in JSON lines: see tools/print.h.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from qatc._bundle import COMMAND, Error


def warn(message: str) -> None:
    """Gives a warning at the line of the user's that called the package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == "qatc":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


_folders: list[tuple[int, str]] = []  # Each with the process that made it, which a fork is not.


def _remove_folders_and_end(number: int, _: object) -> None:
    for process, folder in _folders:
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that goes on SIGTERM too, which by default ends Python without unwinding."""
    is_default = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with tempfile.TemporaryDirectory(prefix="qatc-") as folder, ExitStack() as undo:
        _folders.append(entry := (os.getpid(), folder))
        undo.callback(_folders.remove, entry)
        if is_default and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _remove_folders_and_end)
            undo.callback(_restore_default_handler)
        yield Path(folder)


def _restore_default_handler() -> None:
    if signal.getsignal(signal.SIGTERM) is _remove_folders_and_end:  # Or else the user's is there.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run(
    folder: Path,
    *arguments: object,
    verbose: bool = False,
    answer: Callable[[], float] | None = None,
    closeness: dict[str, Any] | None = None,
) -> str:
    """The output of a subcommand that is run in `folder`. Its error is raised, and its warnings are
    given. If `verbose`, its notes and output go to stderr as they come. `answer` is for `--ask`.
    `closeness` is filled with the figures of the last look."""
    output, error, is_done = "", "", False
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(
            [COMMAND, "--json-lines", *map(str, arguments), *([] if verbose else ["--quiet"])],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            for line in process.stdout:
                ((kind, text),) = json.loads(line).items()
                if kind == "error":
                    error = text
                elif kind == "done":
                    is_done = True
                elif kind == "warning":
                    warn(text)
                elif kind == "question" and answer:
                    print(answer(), file=process.stdin, flush=True)
                elif kind == "closeness" and closeness is not None:
                    closeness.update(json.loads(text))
                elif kind in ("note", "output") and verbose:
                    sys.stderr.write(text + "\n" * (kind == "note"))
                elif kind == "output":
                    output += text
        except BaseException:
            process.kill()
            raise
        if (status := process.wait()) or not is_done:
            stderr.seek(0)
            raise Error(error or f"the compiler stopped with status {status}. {stderr.read(500)}")
    return output
