"""`./dev install PREFIX`: the command, the two libraries, their headers, and the files by which
CMake and pkg-config find them. Nothing in PREFIX refers to this checkout or its environments."""

import argparse
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "bazel-bin"
ENVIRONMENT = Path(os.environ["QATC_ENV"])
PATCHELF = Path(os.environ["QATC_PACKAGE"], "bin", "patchelf")
STRIP = ENVIRONMENT / "bin" / "x86_64-conda-linux-gnu-strip"
HEADER = ROOT / "runtime" / "api" / "include" / "qatc" / "runtime.h"
(VERSION,) = re.findall(r'#define QATC_VERSION "(.*)"', HEADER.read_text())

# MKL opens one of these for the CPU that it finds, and the `def` ones if it lacks a better.
MKL_KERNELS = [
    f"libmkl_{name}.so.3"
    for name in ("def", "avx2", "avx512", "vml_def", "vml_cmpt", "vml_avx2", "vml_avx512")
]
# The public headers that live elsewhere in the source.
API_HEADERS = {
    "qatc/quantize_fx.h": "qatc/quantize_fx.h",
    "passes/config.h": "qatc/config.h",
    "runtime/base/exception.h": "qatc/exception.h",
}


def patchelf(*arguments: object) -> str:
    return subprocess.check_output([PATCHELF, *map(str, arguments)], text=True)


def copy(source: Path, target: Path) -> None:
    """Replaces the file, which leaves a program that is running from it alone."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)


def needed_by(binary: Path) -> list[str]:
    return [
        name
        for name in patchelf("--print-needed", binary).split()
        if (ENVIRONMENT / "lib" / name).exists()
    ]


def place(binary: Path, target: Path, search_path: str | None) -> None:
    copy(binary, target)
    subprocess.run([STRIP, "--strip-unneeded", target], check=True)
    # Unlike a RUNPATH, an RPATH comes before the user's LD_LIBRARY_PATH.
    patchelf(
        *(["--force-rpath", "--set-rpath", search_path] if search_path else ["--remove-rpath"]),
        target,
    )


def install_private_libraries(prefix: Path, binaries: list[Path]) -> None:
    """All that `binaries` need of the environment. Each looks for the others in its own folder."""
    folder = prefix / "lib" / "qatc"
    names = [name for binary in binaries for name in needed_by(binary)] + MKL_KERNELS
    for name in names:
        names += [other for other in needed_by(ENVIRONMENT / "lib" / name) if other not in names]
    # A wheel has no links, and a second copy of OpenMP would be a second runtime.
    for name in set(names) - {"libgomp.so.1"}:
        copy(ENVIRONMENT / "lib" / name, folder / name)
        if name.startswith(("libstdc++", "libgcc", "libtorch")):
            subprocess.run([STRIP, "--strip-unneeded", folder / name], check=True)
        if "libgomp.so.1" in needed_by(folder / name):
            patchelf("--replace-needed", "libgomp.so.1", "libomp.so", folder / name)
    install_licences(
        prefix, {f"lib/{(ENVIRONMENT / 'lib' / name).resolve().name}" for name in names}
    )


def install_licences(prefix: Path, files: set[str]) -> None:
    folder = prefix / "share" / "licenses" / "qatc"
    copy(ROOT / "LICENSE", folder / "LICENSE")
    compiled_in = {
        "cli11",
        "flatbuffers",
        "indicators",
        "libhwy",
        "llvmdev",
        "nlohmann_json",
        "xxhash",
    }
    lines = []
    for record in sorted((ENVIRONMENT / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] in compiled_in or files.intersection(package["files"]):
            lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
            texts = Path(package.get("extracted_package_dir", ""), "info", "licenses")
            if texts.is_dir():
                shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
    (folder / "THIRD_PARTY").write_text("".join(lines))


def install_programs(prefix: Path, with_api: bool = False) -> None:
    """The command and the runtime, which are all that the Python package needs."""
    binaries = {
        "tools/qatc": ("bin/qatc", "$ORIGIN/../lib/qatc"),
        "runtime/api/libqatc_runtime.so": ("lib/libqatc_runtime.so.0", None),
        **({"qatc/libqatc.so": ("lib/libqatc.so.0", "$ORIGIN/qatc")} if with_api else {}),
    }
    targets = ["//{}:{}".format(*name.rsplit("/", 1)) for name in binaries]
    subprocess.run(["bazel", "build", *targets], cwd=ROOT, check=True)
    for name, (target, search_path) in binaries.items():
        place(BUILT / name, prefix / target, search_path)
    install_private_libraries(prefix, [BUILT / name for name in binaries])


def install_for_developers(prefix: Path) -> None:
    for library in ("libqatc.so", "libqatc_runtime.so"):
        (prefix / "lib" / library).unlink(missing_ok=True)
        (prefix / "lib" / library).symlink_to(f"{library}.0")
    include = prefix / "include"
    shutil.copytree(HEADER.parent, include / "qatc", dirs_exist_ok=True)
    for source, target in API_HEADERS.items():
        text = re.sub(
            r'(?<=#include ").*(?=")',
            lambda found: API_HEADERS[found.group()],
            (ROOT / source).read_text(),
        )
        (include / target).write_text(text)
    for name in ("ATen", "c10", "caffe2", "fmt", "torch"):
        shutil.copytree(
            ENVIRONMENT / "include" / name,
            include / "qatc" / "libtorch" / name,
            dirs_exist_ok=True,
        )
    for template in Path(__file__).parent.glob("*.in"):
        folder = prefix / "lib" / ("pkgconfig" if template.stem.endswith(".pc") else "cmake/qatc")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / template.stem).write_text(template.read_text().replace("@VERSION@", VERSION))


def main() -> None:
    parser = argparse.ArgumentParser("./dev install", description=__doc__)
    parser.add_argument("prefix", type=Path, metavar="PREFIX")
    prefix = parser.parse_args().prefix.resolve()
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        install_programs(prefix, with_api=True)
        install_for_developers(prefix)
    except OSError as error:
        parser.exit(1, f"cannot install into {prefix}: {error}\n")
    print(f"installed qatc {VERSION} into {prefix}")


if __name__ == "__main__":
    main()
