"""What pip calls to build from a checkout (PEP 517). `./dev` brings the toolchain."""

import os
import subprocess
import tarfile
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip isolates this process through PYTHONPATH, which would hide the toolchain's own packages.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    try:
        output = subprocess.check_output(
            ["bash", "dev", "wheel", wheel_directory], env=environment, text=True
        )
    finally:  # pip may delete the checkout, and its Bazel server would live on.
        subprocess.run(["bash", "dev", "exec", "bazel", "shutdown"], env=environment, check=False)
    return Path(output.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    version = (
        Path("runtime/api/include/qatc/runtime.h")
        .read_text()
        .split('QATC_VERSION "')[1]
        .split('"')[0]
    )
    name = f"qatc-{version}"
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as archive:
        for file in subprocess.check_output(["git", "ls-files"], text=True).splitlines():
            archive.add(file, f"{name}/{file}")
    return f"{name}.tar.gz"
