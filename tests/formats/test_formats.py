"""Files that a released qatc wrote must open whole, and give what they gave.

Each folder is one version. Its files are never written again: a new version gets a new folder, from
`python tests/formats/make_version.py tests/formats/vN`.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import sqnr

VERSIONS = sorted(Path(__file__).resolve().parent.glob("v[0-9]*"))


def stored(version, name):
    with np.load(version / "arrays.npz") as arrays:
        return torch.tensor(arrays[name])


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_int8_model_gives_its_bits(qatc, version):
    assert torch.equal(
        qatc.run(version / "model.qatc", stored(version, "input0"))[0], stored(version, "model")
    )
    assert "quantized::add_relu" in qatc("dump", version / "model.qatc")


@pytest.mark.parametrize("name", ["calibrated", "trained"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_prepared_model_converts(qatc, version, name):
    qatc("convert", version / f"{name}.pt", "-o", "int8.qatc")
    assert sqnr(stored(version, name), qatc.run("int8.qatc", stored(version, "input0"))[0]) > 60


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_model_trains_on_and_a_stored_config_reads(qatc, version):
    qatc(
        "train",
        version / "trained.pt",
        "--data",
        version / "arrays.npz",
        "--epochs",
        1,
        "-o",
        "more.pt",
    )
    Path("conv.ir").write_text(
        '%x = input() {name="x"} : float32[1,1,1,1]\n%w = constant() : float32[1,1,1,1]\n'
        '%y = conv2d(%x, %w) at ["stem"]\n%z = matmul(%y, %y) at ["head"]\noutput(%z)'
    )
    assert "weight_bits=6" in qatc(
        "opt", "conv.ir", "--passes", "insert-observers", "--config", version / "config.json"
    )


@pytest.mark.parametrize("name", ["traced", "scripted"])
def test_a_file_from_an_old_pytorch_quantizes(qatc, name):
    file, images = Path(__file__).parent / "pytorch_1.13" / f"{name}.pt", torch.randn(32, 3, 4, 6)
    assert qatc.quantize(file, images, flags=["--standalone"])["int8_mac_fraction"] == 1
    assert sqnr(qatc.run(file, images)[0], qatc.run("int8.qatc", images)[0]) > 28
