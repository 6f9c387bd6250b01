"""`./dev wheel FOLDER`: qatc_runtime for each CPU, and then the whole package."""

import argparse
import os
import subprocess
from pathlib import Path

from install import CPUS, ROOT, TOOLS, VERSION


def main() -> None:
    parser = argparse.ArgumentParser("./dev wheel", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder.resolve()
    wheels = [("qatc_runtime", ROOT / "python" / "runtime-wheel", cpu) for cpu in CPUS]
    for name, project, cpu in [*wheels, ("qatc", ROOT, "x86_64")]:
        command = [str(TOOLS / "hatchling"), "build", "--target=wheel", f"--directory={folder}"]
        environment = os.environ | {"QATC_WHEEL_CPU": cpu, "HATCH_QUIET": "1"}
        if subprocess.run(command, cwd=project, env=environment, check=False).returncode != 0:
            parser.exit(1, f"cannot make the wheel {name} for {cpu}\n")
        print(max(folder.glob(f"{name}-{VERSION}-*_{cpu}.whl"), key=os.path.getmtime), flush=True)


if __name__ == "__main__":
    main()
