import importlib
import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).resolve().parents[1]
DEMO = ROOT / "examples" / "demo"
PROGRAM = str(Path(os.environ.get("QATC", ROOT / "bazel-bin" / "tools" / "qatc")).resolve())
sys.path.append(str(DEMO))

from network import MEAN, STD, Network  # noqa: E402


class Qatc:
    """The command, run in the test's own folder."""

    def call(self, *arguments, **options):
        return subprocess.run(
            [PROGRAM, *map(str, arguments)], capture_output=True, text=True, **options
        )

    def __call__(self, *arguments, **options):
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments))

    def refuses(self, *arguments, code=1):
        """The message of a call that must fail, and briefly."""
        done = self.call(*arguments)
        assert done.returncode == code, done.stderr
        assert len(done.stderr) < 1200 and "frame #" not in done.stderr
        return done.stderr

    def run(self, model, *inputs, flags=()):
        self("run", model, "--input", save(*inputs, path="in.npz"), "-o", "out.npz", *flags)
        with np.load("out.npz") as arrays:
            return [torch.tensor(arrays[f"output{i}"]) for i in range(len(arrays))]

    def quantize(self, model, *inputs, flags=(), output="int8.qatc"):
        """Returns the report. `model` is a file, or a module to trace."""
        model = trace(model, *inputs) if isinstance(model, nn.Module) else model
        self(
            "quantize",
            model,
            "--calib",
            save(*inputs),
            "-o",
            output,
            "--report",
            "report.json",
            *flags,
        )
        return json.loads(Path("report.json").read_text())


def save(*inputs, labels=None, path="data.npz"):
    arrays = {f"input{i}": x.numpy() for i, x in enumerate(inputs)}
    np.savez(path, **arrays, **({} if labels is None else {"labels": labels.numpy()}))
    return path


def trace(model, *inputs, path="model.pt"):
    examples = tuple(x[:2].clone() for x in inputs)
    torch.jit.trace(model, examples, strict=False, check_trace=False).save(path)
    return path


def outputs(model, *inputs):
    with torch.no_grad():
        return tree_leaves(model(*(x.clone() for x in inputs)))


def sqnr(expected, actual):
    assert expected.shape == actual.shape
    noise = (expected.double() - actual.double()).square().sum()
    return 10 * torch.log10(expected.double().square().sum() / noise).item()


class Lambda(nn.Module):
    """A module whose forward is `function(self, x)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def qatc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return Qatc()


@pytest.fixture
def network():
    """The demo's trained residual network."""
    model = Network().eval()
    with np.load(DEMO / "weights.npz") as weights:
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model


@pytest.fixture(scope="session")
def fashion():
    """500 of the demo's test images, normalized, and their labels."""
    with np.load(DEMO / "test.npz") as data:
        images, labels = torch.tensor(data["input0"][:500]), torch.tensor(data["labels"][:500])
    return (images[:, None] / 255 - MEAN) / STD, labels.long()


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The folder that `./dev wheel` has filled."""
    if "QATC_WHEELS" in os.environ:
        return Path(os.environ["QATC_WHEELS"])
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run([ROOT / "dev", "wheel", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def venv(tmp_path_factory, wheels):
    """A new environment, outside the checkout, into which pip has installed the wheel."""
    folder = tmp_path_factory.mktemp("venv")
    (wheel,) = wheels.glob("qatc-*.whl")
    assert wheel.stat().st_size < 250e6
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    # It gets this run's PyTorch, NumPy and pip.
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    install = ["install", "--quiet", "--no-deps", "--ignore-installed", wheel]
    subprocess.run([folder / "bin" / "python", "-m", "pip", *install], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def package(venv, monkeypatch, tmp_path):
    """The installed Python package."""
    monkeypatch.syspath_prepend(next(venv.glob("lib/python*/site-packages")))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return importlib.import_module("qatc")
