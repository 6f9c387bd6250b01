"""The `qatc` command."""

import os
import sys

from qatc._bundle import COMMAND


def main() -> None:
    os.execv(COMMAND, ["qatc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
