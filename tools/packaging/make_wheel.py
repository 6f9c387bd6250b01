"""`./dev wheel FOLDER`: the Python package, with the command and the runtime inside it."""

import argparse
import base64
import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

import tomllib
from install import ENVIRONMENT, ROOT, VERSION, install_programs

# ctypes ties it to no version of Python, but it needs the C library that it was built against.
GLIBC = next(ENVIRONMENT.glob("conda-meta/sysroot_linux-64-*")).name.split("-")[2]
TAG = f"py3-none-manylinux_{GLIBC.replace('.', '_')}_x86_64"


def stage(folder: Path) -> None:
    """Lays the package out in `folder`, as pip will in site-packages."""
    shutil.copytree(
        ROOT / "python" / "qatc", folder / "qatc", ignore=shutil.ignore_patterns("__pycache__")
    )
    install_programs(folder / "qatc" / "bundle")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project["name"]),
        ("Version", VERSION),
        ("Summary", project["description"]),
        ("License", project["license"]["text"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", requirement) for requirement in project["dependencies"]),
        ("Description-Content-Type", "text/markdown"),
    ]
    info = folder / f"qatc-{VERSION}.dist-info"
    info.mkdir()
    header = "".join(f"{key}: {value}\n" for key, value in fields)
    (info / "METADATA").write_text(f"{header}\n{(ROOT / project['readme']).read_text()}")
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: qatc\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    (info / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")


def pack(folder: Path, wheel: Path) -> None:
    record = f"qatc-{VERSION}.dist-info/RECORD"
    lines = [f"{record},,\n"]
    with zipfile.ZipFile(
        wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=4, strict_timestamps=False
    ) as archive:
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            archive.write(file, file.relative_to(folder))
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest())
            lines.append(
                f"{file.relative_to(folder)},sha256={digest.decode().rstrip('=')},{file.stat().st_size}\n"
            )
        archive.writestr(record, "".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser("./dev wheel", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    wheel = parser.parse_args().folder.resolve() / f"qatc-{VERSION}-{TAG}.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        stage(Path(folder))
        pack(Path(folder), wheel)
    print(wheel)


if __name__ == "__main__":
    main()
