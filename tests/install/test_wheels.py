"""The wheels and the sdist keep to the conventions of Python's packaging."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

TOOLS = Path(os.environ["QATC_PACKAGE"], "bin")
WHEELS = ["qatc-*x86_64.whl", "qatc_runtime-*x86_64.whl", "qatc_runtime-*aarch64.whl"]


def tool(name, *arguments, **options):
    return subprocess.check_output([TOOLS / name, *arguments], text=True, **options)


@pytest.mark.parametrize("pattern", WHEELS)
def test_a_wheel_is_what_its_tag_says_and_has_its_licences(wheels, pattern):
    (wheel,) = wheels.glob(pattern)
    tool("twine", "check", "--strict", wheel)
    verdict = " ".join(tool("auditwheel", "show", wheel).split())
    glibc, cpu = re.search(r'following platform tag: "manylinux_2_(\d+)_(\w+)"', verdict).groups()
    assert int(glibc) <= 28 and wheel.name.endswith(f"manylinux_2_28_{cpu}.whl")

    (info,) = (each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
    licences = info / "licenses"
    packages = [line.split()[0] for line in (licences / "THIRD_PARTY").read_text().splitlines()]
    assert "libhwy" in packages and ("libtorch" in packages) == pattern.startswith("qatc-")
    assert (licences / "LICENSE").exists() and all(list((licences / p).iterdir()) for p in packages)


def test_the_small_wheel_runs_a_model_with_numpy_alone(wheels, tmp_path):
    assert all(wheel.stat().st_size < 5e6 for wheel in wheels.glob("qatc_runtime-*"))
    zipfile.ZipFile(next(wheels.glob(WHEELS[1]))).extractall(tmp_path)
    stored = ROOT / "tests" / "formats" / "v3"
    program = f"""
import sys; sys.modules.update(torch=None, qatc=None)
import numpy, qatc_runtime
model = qatc_runtime.load({str(stored / "model.qatc")!r})
print(model(numpy.load({str(stored / "arrays.npz")!r})["input0"]).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == np.load(stored / "arrays.npz")["model"].tolist()


def test_the_command_in_the_wheel_runs_on_glibc_2_28(venv):
    system = Path(os.environ["QATC_ENV"], "x86_64-conda-linux-gnu", "sysroot", "lib64")
    (command,) = venv.glob("lib/*/site-packages/qatc/bundle/bin/qatc")
    loader = [system / "ld-2.28.so", "--inhibit-cache", "--library-path", system]
    model = ROOT / "tests" / "formats" / "v3" / "model.qatc"
    assert b"quantized::add_relu" in subprocess.check_output([*loader, command, "dump", model])


def test_the_sdist_has_its_metadata_and_all_that_builds(tmp_path):
    tool("hatchling", "build", "--target=sdist", f"--directory={tmp_path}", cwd=ROOT)
    (sdist,) = tmp_path.iterdir()
    tool("twine", "check", "--strict", sdist)
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive}
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    assert {"PKG-INFO", *(name for name in tracked if (ROOT / name).exists())} <= names
    assert not [name for name in names if name.startswith("bazel-") or "/bundle/" in name]
