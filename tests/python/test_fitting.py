"""What `quantize` and the steps do with the data, beyond finding ranges."""

import io
import json
from pathlib import Path

import pytest
import torch
from conftest import Lambda, outputs, sqnr
from test_parts import Detector
from torch import nn


def test_each_way_gains_on_plain_calibration(package, network, fashion):
    loader, test = fashion[0][:96].split(8), fashion[0][100:300]
    config, (expected,) = package.QConfig(weight_bits=5), outputs(network, test)
    prepared = package.prepare_fx(network, config, (loader[0],))
    for batch in loader:
        prepared(batch)
    low, steps, normal = (
        sqnr(expected, int8(test))
        for int8 in (
            package.quantize(network, loader, config, effort="low"),
            package.convert_fx(prepared),
            package.quantize(network, loader, config),
        )
    )
    assert low + 0.5 < steps < normal - 2


def test_the_result_has_the_figures_of_the_report(package, network, fashion):
    loader = fashion[0][:32].split(8)
    reported = package.quantize(network, loader, report="r.json").closeness
    assert reported == json.loads(Path("r.json").read_text())["closeness"]
    here = package.quantize(network, loader).closeness
    assert here["samples"] == 32 and here["repairs"] == []
    assert here["outputs"][0]["sqnr_db"] == pytest.approx(reported["outputs"][0]["sqnr_db"], abs=1)


def test_each_part_is_fitted_and_checked(package):
    loader = [(list(torch.randn(8, 3, 8, 8)),) for _ in range(4)]
    with pytest.warns(UserWarning, match="These parts"):
        int8 = package.quantize(Detector().eval(), loader)
    assert min(x.closeness["outputs"][0]["sqnr_db"] for x in (int8.backbone, int8.head)) > 20


def test_a_ruined_model_is_repaired_with_a_warning(package):
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16), nn.Linear(16, 4))
    model[0].weight.data[0] *= 3000
    model[2].weight.data[:, 0] /= 3000
    x = torch.randn(64, 16)
    with pytest.warns(UserWarning, match=r"With 2 \(linear.* in float"):
        int8 = package.quantize(model, x.split(16))
    assert len(int8.closeness["repairs"]) == 1 and sqnr(outputs(model, x)[0], int8(x)) > 25


def test_a_long_stream_is_kept_in_bounds_and_its_wild_sample_found(package):
    from qatc._samples import WANTED, KeptSamples

    kept, x = KeptSamples(), torch.randn(4000, 4)
    x[3333] *= 100
    for batch in x.split(4):
        kept.add([batch])
        assert 4 * len(kept.batches) <= 2 * WANTED
    assert 4 * len(kept.batches) >= WANTED and max(kept.batches) > 3000
    with pytest.warns(UserWarning) as warnings:
        package.quantize(nn.Linear(4, 4), x.split(4))
    assert any("sample 3333 is wild" in str(each.message) for each in warnings)


def test_a_batch_that_comes_second_is_not_cut_along_time(package):
    model = Lambda(lambda m, x: m.a(x, x, x)[0], a=nn.MultiheadAttention(16, 2))
    int8 = package.quantize(model, torch.randn(2, 40, 3, 16))
    assert int8.closeness["samples"] == 40  # A whole batch, where pairs would stop at 32.


@pytest.mark.parametrize("for_training", [False, True])
def test_what_was_stored_with_plain_observers_still_opens(package, for_training):
    model = Lambda(sine_between, a=nn.Linear(16, 16), b=nn.Linear(16, 4))
    x, prepare = torch.randn(32, 16), (package.prepare_fx, package.prepare_qat_fx)[for_training]
    Path("low.json").write_text('{"effort": "low"}')
    old = prepare(model, "low.json", (x,))
    old(x)
    expected = package.convert_fx(old)(x)

    new = prepare(model, package.QConfig(), (x,))
    assert "256 levels" in package.dump(new)
    new.load_state_dict(old.state_dict())
    assert torch.equal(package.convert_fx(new)(x), expected)

    old.qatc.settings.config["effort"] = "normal"
    del old.qatc.follows_effort
    torch.save(old, buffer := io.BytesIO())
    pickled = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    assert torch.equal(package.convert_fx(pickled)(x), expected)


def sine_between(m, x):
    return m.b(torch.sin(m.a(x)))


def test_a_state_without_means_converts_without_them(package):
    model, x = nn.Linear(16, 4), torch.rand(32, 16)
    first, second = (package.prepare_fx(model, package.QConfig(), (x,)) for _ in range(2))
    first(x)
    second.load_state_dict(first.state_dict())
    assert torch.equal(package.convert_fx(second)(x), package.convert_fx(first)(x))
    second.load_state_dict({k: v for k, v in first.state_dict().items() if ".mean_" not in k})
    assert torch.equal(package.convert_fx(second)(x), package.quantize(model, [x], effort="low")(x))
