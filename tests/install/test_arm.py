"""Whole networks on the installed Arm library, under QEMU, give the bits that they give on x86."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, Lambda
from torch import nn

# Each is the oldest CPU that has its instruction set, so a newer instruction would stop it.
CPUS = {"neon": "cortex-a53", "neon_dot": "neoverse-n1", "neon_i8mm": "neoverse-v1"}
VERSIONS = sorted((ROOT / "tests" / "formats").glob("v[0-9]*"))


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("arm")
    subprocess.run([ROOT / "dev", "install", prefix, "--runtime", "aarch64"], check=True)
    compiler = Path(os.environ["QATC_ARM"], "bin", "aarch64-conda-linux-gnu-gcc")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lqatc_runtime"]
    source = Path(__file__).with_name("run_model.c")
    subprocess.run([compiler, source, *flags, "-o", prefix / "run_model"], check=True)

    def run(model, x, isa, cpu=None):
        qemu = ROOT / "third_party" / "toolchain" / "qemu.sh"
        return subprocess.run(
            [qemu, prefix / "run_model", model, isa, *map(str, x.shape)],
            input=x.tobytes(),
            capture_output=True,
            env=os.environ | {"QEMU_CPU": cpu or CPUS[isa]},
        )

    return run


@pytest.mark.parametrize("isa", CPUS)
def test_stored_models(on_arm, isa):
    for version in VERSIONS:
        with np.load(version / "arrays.npz") as arrays:
            done = on_arm(version / "model.qatc", arrays["input0"], isa)
            assert done.stdout == arrays["model"].tobytes(), (version, done.stderr)


def test_convolutions_attention_and_a_recurrent_layer(on_arm, qatc):
    def forward(m, x):
        tokens = m.convolutions(x).flatten(2).transpose(1, 2)
        return m.lstm(m.encoder(tokens))[0].softmax(-1).log().sin()

    convolutions = nn.Sequential(
        *(nn.Conv2d(3, 48, 3, padding=1), nn.ReLU(), nn.Conv2d(48, 48, 3), nn.SiLU()),
        *(nn.Conv2d(48, 48, 3, 2, groups=48), nn.Upsample(scale_factor=2, mode="bilinear")),
        nn.Conv2d(48, 96, 1),
    )
    encoder = nn.TransformerEncoderLayer(96, 2, 512, activation="gelu", batch_first=True)
    lstm = nn.LSTM(96, 40, batch_first=True)
    model = Lambda(forward, convolutions=convolutions, encoder=encoder, lstm=lstm).eval()
    qatc.quantize(model, images := torch.randn(2, 3, 14, 11), flags=["--effort", "low"])
    expected = qatc.run("int8.qatc", images)[0].numpy().tobytes()
    assert [
        isa for isa in CPUS if on_arm("int8.qatc", images.numpy(), isa).stdout != expected
    ] == []


def test_an_old_cpu_is_offered_the_baseline_alone(on_arm):
    done = on_arm(VERSIONS[0] / "model.qatc", np.zeros(1, "f4"), "neon_dot", CPUS["neon"])
    assert b"choose one of neon, scalar" in done.stderr
