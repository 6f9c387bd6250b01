"""Copies the licences of what an installation holds, from the packages that it came from."""

import json
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

# The packages whose code is linked into the binaries themselves.
IN_RUNTIME = {"flatbuffers", "libgcc", "libhwy", "libstdcxx", "xxhash"}
IN_COMPILER = {"cli11", "indicators", "llvmdev", "nlohmann_json"}


def _packages(environment: Path) -> Iterator[dict[str, Any]]:
    for record in sorted((environment / "conda-meta").glob("*.json")):
        yield json.loads(record.read_text())


def _texts(package: dict[str, Any], environment: Path) -> dict[Path, Path]:
    """By the name that each gets. Most stay where the package was unpacked; GCC installs its."""
    unpacked = Path(package["extracted_package_dir"], "info", "licenses")
    texts = {file.relative_to(unpacked): file for file in unpacked.rglob("*") if file.is_file()}
    for name in package["files"]:
        if name.startswith("share/licenses/"):
            texts[Path(Path(name).name)] = environment / name
    if not texts:
        raise FileNotFoundError(
            f"the licence of {package['name']} is gone from {unpacked}; "
            f"delete {environment}, and ./dev will fetch it again"
        )
    return texts


def install_licences(
    folder: Path, environment: Path, linked: Collection[str], libraries: Collection[str]
) -> None:
    """For the packages named in `linked`, and those that own the files `libraries`."""
    files = {f"lib/{(environment / 'lib' / name).resolve().name}" for name in libraries}
    packages = {package["name"]: package for package in _packages(environment)}
    lines = []
    for name, package in packages.items():
        if name not in linked and files.isdisjoint(package["files"]):
            continue
        lines.append(f"{name} {package['version']}: {package['license']}\n")
        texts = _texts(package, environment)
        if package["license"].startswith("GPL-3.0"):  # GCC's packages have its exception alone.
            texts[Path("GPL-3.0")] = _texts(packages["binutils_impl_linux-64"], environment)[
                Path("COPYING3")
            ]
        for target, source in texts.items():
            (folder / name / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name / target)
    (folder / "THIRD_PARTY").write_text("".join(lines))
