"""Hatchling's hook for the wheels: it adds what `./dev install` builds, and tags them for that."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[2]
# ctypes ties a wheel to no version of Python. The glibc is that of third_party/env.
TAG = "py3-none-manylinux_2_28_{cpu}"


def dev(*arguments: object) -> int:
    # pip isolates this process through PYTHONPATH, which would hide the toolchain's own packages.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = ["bash", str(ROOT / "dev"), *map(str, arguments)]
    return subprocess.run(command, env=environment, check=False).returncode


def install(prefix: Path, flags: list[str]) -> None:
    status = dev("install", prefix, "--for-python", *flags)
    if "QATC_ENV" not in os.environ:  # pip may delete the checkout, and Bazel would live on.
        dev("exec", "bazel", "shutdown")
    if status != 0:
        raise RuntimeError("`./dev install` failed; its messages are above")


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = self.metadata.core.name.replace("-", "_")
        cpu = os.environ.get("QATC_WHEEL_CPU", "x86_64") if package == "qatc_runtime" else None
        build_data.update(pure_python=False, tag=TAG.format(cpu=cpu or "x86_64"))
        self.folder = TemporaryDirectory()
        if version == "editable":
            return install(ROOT / "python" / package / "bundle", [])

        bundle = Path(self.folder.name, "bundle")
        install(bundle, ["--runtime", cpu] if cpu else [])
        licences = (bundle / "share" / "licenses" / "qatc").rename(bundle.with_name("licenses"))
        (licences / "LICENSE").unlink()  # Hatchling adds qatc's own.
        build_data["force_include"] |= {
            str(bundle): f"{package}/bundle",
            str(licences): f"{package}-{self.metadata.version}.dist-info/licenses",
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
