"""The compiler and the runtime that come with the package."""

import os
from pathlib import Path
from typing import TypeAlias

File: TypeAlias = str | os.PathLike[str]

BUNDLE = Path(__file__).parent / "bundle"
COMMAND = BUNDLE / "bin" / "qatc"
RUNTIME = BUNDLE / "lib" / "libqatc_runtime.so.0"


class Error(RuntimeError):
    """A model, an input or a setting is wrong. The message names the cause and the way out."""
