"""`./dev install PREFIX`: the command, the two libraries, their headers, and the files by which
CMake and pkg-config find them. Nothing in PREFIX refers to this checkout or its environments."""

import argparse
import os
import re
import shutil
import subprocess
from pathlib import Path

from licences import IN_COMPILER, IN_RUNTIME, install_licences

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "bazel-bin"
ENVIRONMENT = Path(os.environ["QATC_ENV"])
TOOLS = Path(os.environ["QATC_PACKAGE"], "bin")
STRIP = ENVIRONMENT / "bin" / "x86_64-conda-linux-gnu-strip"
HEADER = ROOT / "runtime" / "api" / "include" / "qatc" / "runtime.h"
(VERSION,) = re.findall(r'#define QATC_VERSION "(.*)"', HEADER.read_text())
CPUS = ("x86_64", "aarch64")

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
    return subprocess.check_output([TOOLS / "patchelf", *map(str, arguments)], text=True)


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


def install_private_libraries(prefix: Path, binaries: list[Path]) -> list[str]:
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
    return names


def rename_cxx_library(prefix: Path) -> None:
    """Gives the bundled C++ library, and its symbol versions, names of their own.

    Under the usual names, auditwheel takes them for demands on the system's library, and so for a
    need of glibc 2.39. The new versions are as long as the old, so nothing in a file moves.
    """
    folder, usual, own = prefix / "lib" / "qatc", "libstdc++.so.6", "libstdc++-qatc.so.6"
    library = (folder / usual).replace(folder / own)
    patchelf("--set-soname", own, library)
    users = [x for x in [prefix / "bin" / "qatc", *folder.iterdir()] if usual in needed_by(x)]
    for binary in users:
        patchelf("--replace-needed", usual, own, binary)
    for binary in [library, *users]:
        data = binary.read_bytes().replace(b"\0GLIBCXX_3.", b"\0QATCCXX_3.")
        binary.write_bytes(data.replace(b"\0CXXABI_1.", b"\0QATCAB_1."))


def install_runtime(prefix: Path, cpu: str) -> None:
    target, library = "//runtime/api:libqatc_runtime.so", prefix / "lib" / "libqatc_runtime.so.0"
    if cpu == "x86_64":
        subprocess.run(["bazel", "build", target], cwd=ROOT, check=True)
        place(BUILT / "runtime" / "api" / "libqatc_runtime.so", library, None)
        return
    subprocess.run(["bazel", "build", "--config=arm", target], cwd=ROOT, check=True)
    copy(ROOT / "bazel-arm-bin" / "runtime" / "api" / "libqatc_runtime.so", library)
    strip = Path(os.environ["QATC_ARM"], "bin", "aarch64-conda-linux-gnu-strip")
    subprocess.run([strip, "--strip-unneeded", library], check=True)
    patchelf("--remove-rpath", library)


def install_compiler(prefix: Path, with_api: bool) -> list[str]:
    """Returns the names of the libraries that come with it."""
    binaries = {
        "tools/qatc": ("bin/qatc", "$ORIGIN/../lib/qatc"),
        **({"qatc/libqatc.so": ("lib/libqatc.so.0", "$ORIGIN/qatc")} if with_api else {}),
    }
    targets = ["//{}:{}".format(*name.rsplit("/", 1)) for name in binaries]
    subprocess.run(["bazel", "build", *targets], cwd=ROOT, check=True)
    for name, (target, search_path) in binaries.items():
        place(BUILT / name, prefix / target, search_path)
    return install_private_libraries(prefix, [BUILT / name for name in binaries])


def install_compiler_headers(include: Path) -> None:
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


def install_for_developers(prefix: Path, with_compiler: bool) -> None:
    for library in ["libqatc_runtime.so"] + ["libqatc.so"] * with_compiler:
        (prefix / "lib" / library).unlink(missing_ok=True)
        (prefix / "lib" / library).symlink_to(f"{library}.0")
    shutil.copytree(HEADER.parent, prefix / "include" / "qatc", dirs_exist_ok=True)
    if with_compiler:
        install_compiler_headers(prefix / "include")
    for template in Path(__file__).parent.glob("*.in"):
        if template.stem == "qatc.pc" and not with_compiler:
            continue
        folder = prefix / "lib" / ("pkgconfig" if template.stem.endswith(".pc") else "cmake/qatc")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / template.stem).write_text(template.read_text().replace("@VERSION@", VERSION))


def install(prefix: Path, runtime_cpu: str | None, for_python: bool) -> None:
    install_runtime(prefix, runtime_cpu or "x86_64")
    libraries = [] if runtime_cpu else install_compiler(prefix, with_api=not for_python)
    licences = prefix / "share" / "licenses" / "qatc"
    linked = IN_RUNTIME if runtime_cpu else IN_RUNTIME | IN_COMPILER
    install_licences(licences, ENVIRONMENT, linked, libraries)
    shutil.copyfile(ROOT / "LICENSE", licences / "LICENSE")
    if not for_python:
        install_for_developers(prefix, with_compiler=not runtime_cpu)
    elif not runtime_cpu:
        rename_cxx_library(prefix)


def main() -> None:
    parser = argparse.ArgumentParser("./dev install", description=__doc__)
    parser.add_argument("prefix", type=Path, metavar="PREFIX")
    parser.add_argument("--runtime", choices=CPUS, help="the runtime alone, for this CPU")
    # For the wheels, which need neither the C++ API nor any header.
    parser.add_argument("--for-python", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        install(prefix, arguments.runtime, arguments.for_python)
    except subprocess.CalledProcessError as error:
        parser.exit(1, f"cannot install: {Path(error.cmd[0]).name} failed\n")
    except OSError as error:
        parser.exit(1, f"cannot install into {prefix}: {error}\n")
    if not arguments.for_python:
        print(f"installed qatc {VERSION} into {prefix}")


if __name__ == "__main__":
    main()
