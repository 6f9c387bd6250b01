"""`./dev install`, and programs outside the checkout that build against what it leaves."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import ROOT, trace
from torch import nn

TOOLS = Path(os.environ["QATC_PACKAGE"], "bin")
TRIPLE = f"{os.environ['QATC_ENV']}/bin/x86_64-conda-linux-gnu"


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), **options).decode()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved once installed, so nothing can depend on where it was."""
    folder = tmp_path_factory.mktemp("install")
    run(ROOT / "dev", "install", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


def test_the_runtime_is_small_and_needs_system_libraries_alone(prefix):
    library = prefix / "lib" / "libqatc_runtime.so"
    assert library.stat().st_size < 5e6
    dynamic = run(f"{TRIPLE}-objdump", "-p", library)
    needed = set(re.findall(r"NEEDED +(\S+?)[.-](?:so|linux)", dynamic))
    assert "libc" in needed and needed <= {"libc", "libm", "libpthread", "libdl", "librt", "ld"}
    assert "PATH" not in dynamic
    symbols = run(
        f"{TRIPLE}-nm", "--dynamic", "--defined-only", "--format=just-symbols", library
    ).split()
    assert symbols and all(name.startswith("qatc_") for name in symbols)


def test_a_cmake_project_builds_against_both_libraries(prefix, qatc):
    for name in ("embed", "calibrate.cc", "saved_tensor.h"):
        Path("examples").mkdir(exist_ok=True)
        (shutil.copytree if name == "embed" else shutil.copy)(
            ROOT / "examples" / name, Path("examples", name)
        )
    environment = {"PATH": f"{TOOLS}:/usr/bin:/bin", "CC": f"{TRIPLE}-gcc", "CXX": f"{TRIPLE}-g++"}
    run(
        TOOLS / "cmake",
        "-S",
        "examples/embed",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        env=environment,
    )
    run(TOOLS / "cmake", "--build", "build", "--parallel", 2, env=environment)

    model = nn.Sequential(nn.Conv2d(3, 50, 224), nn.Flatten())
    pixels = torch.randint(256, (8, 224, 224, 3), dtype=torch.uint8)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    images = ((pixels / 255 - mean) / std).movedim(-1, 1).contiguous()
    torch.save(images, "images.pt")
    run("build/calibrate", trace(model, images), "images.pt", "api.qatc")
    run(prefix / "bin" / "qatc", "prepare", "model.pt", "-o", "prepared.pt")
    prepared = torch.jit.load("prepared.pt")
    with torch.no_grad():
        prepared(images)
    prepared.save("prepared.pt")
    run(prefix / "bin" / "qatc", "convert", "prepared.pt", "-o", "command.qatc")
    assert Path("api.qatc").read_bytes() == Path("command.qatc").read_bytes()
    classes = [
        int(run("build/classify", "api.qatc", input=image.numpy().tobytes())) for image in pixels
    ]
    assert classes == qatc.run("api.qatc", images)[0].argmax(1).tolist()
    described = run("build/describe", "api.qatc")
    assert described == "input input -1 3 -1 -1\noutput output0 -1 -1\n"

    flags = run(
        TOOLS / "pkg-config", "--cflags", "--libs", prefix / "lib" / "pkgconfig" / "qatc_runtime.pc"
    ).split()
    run(
        f"{TRIPLE}-gcc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "examples/embed/describe.c",
        *flags,
        "-o",
        "describe",
    )
    assert run("./describe", "api.qatc") == described


def test_the_manual_shows_the_examples_own_lines():
    sources = " ".join(
        (ROOT / "examples" / "embed" / name).read_text()
        for name in ("classify.cc", "CMakeLists.txt")
    )
    blocks = re.findall(
        r"```(?:cpp|cmake)\n(.*?)```", (ROOT / "docs" / "embedding.md").read_text(), re.DOTALL
    )
    lines = [line.strip() for block in blocks for line in block.splitlines()]
    assert lines and [line for line in lines if line not in sources] == []
