"""State dicts and pickles of each release open whole, and models that are a graph still work.

A release gets its folder from `python tests/formats/make_package_files.py FOLDER`.
"""

import copy
import io

import pytest
import torch
from conftest import ROOT, sqnr
from support import block, share_of_equal_rows, statistics, train

FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(params=["0.3.0", "0.4.0"])
def stored(request, package, monkeypatch):
    monkeypatch.syspath_prepend(FORMATS)
    folder = FORMATS / f"package_{request.param}"
    return lambda name: torch.load(folder / f"{name}.pth", weights_only=False)


def test_an_int8_pickle_gives_its_bits(stored):
    tensors = stored("tensors")
    assert torch.equal(stored("int8")(tensors["images"])["scores"], tensors["scores"])


@pytest.mark.parametrize("kind", ["prepared", "state"])
def test_a_prepared_model_converts_and_trains_on(package, stored, kind):
    import make_package_files

    images, expected = stored("tensors").values()
    prepared = stored(kind)
    if kind == "state":
        prepared = make_package_files.prepare(package, images)
        prepared.load_state_dict(stored(kind))
    assert isinstance(prepared, package.PreparedModule)
    assert sqnr(expected, package.convert_fx(prepared)(images)["scores"]) > 100
    assert sqnr(expected, prepared.eval()(images)["scores"]) > 40

    frozen, weight = statistics(prepared), prepared.head.weight.clone()
    train(prepared.train(), images)
    assert torch.equal(statistics(prepared), frozen)
    assert not torch.equal(prepared.head.weight, weight)
    torch.save(copy.deepcopy(prepared), buffer := io.BytesIO())
    again = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    torch.testing.assert_close(again.state_dict(), prepared.state_dict(), rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.parametrize("traced", [False, True])
def test_torchscript_in_and_out(package, traced):
    model, images = block(3, 4).append(block(4, 4)).eval(), torch.randn(16, 3, 6, 6)
    model = torch.jit.trace(model, images) if traced else model
    prepared = train(package.prepare_qat_fx(model, package.QConfig(), images), images).eval()
    int8 = package.convert_fx(prepared)
    assert share_of_equal_rows(prepared, int8, images) > 0.7
    torch.jit.save(prepared, "trained.pt")
    assert torch.equal(package.convert_fx(torch.jit.load("trained.pt"))(images), int8(images))
