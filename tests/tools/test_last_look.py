"""Every run that has data holds the result against float, and looks at the data too."""

import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from torch import nn


class Two(Lambda):
    def forward(self, x, other):
        return self.function(self, x, other)


def quantize(qatc, model, *inputs, flags=()):
    """The finished call, and its report."""
    source, data = trace(model.eval(), *inputs), save(*inputs)
    done = qatc.call(
        "quantize", source, "--calib", data, "-o", "m.qatc", "--report", "r.json", *flags
    )
    assert done.returncode == 0, done.stderr
    return done, json.loads(Path("r.json").read_text())


def with_one_huge_channel():
    """`mix` reads one channel that dwarfs the rest, through a GELU that no scale passes."""
    model = Lambda(
        lambda m, x: m.out(m.mix(F.gelu(m.up(x))).tanh()),
        up=nn.Linear(16, 16),
        mix=nn.Linear(16, 16),
        out=nn.Linear(16, 4),
    )
    model.up.weight.data[0] *= 3000
    model.mix.weight.data[:, 0] /= 3000
    return model


def test_each_output_gets_the_measures_that_fit_it(qatc):
    def heads(m, x):
        y = m.body(x)
        return y, m.classifier(y), m.other(y).softmax(1), y.argmax(1)

    layers = {name: nn.Linear(16, 16) for name in ("body", "classifier", "other")}
    model, x = Lambda(heads, **layers), torch.randn(32, 16)
    done, report = quantize(qatc, model, x, flags=["--activation-bits", 5])
    plain, scores, shares, ids = report["closeness"]["outputs"]
    assert plain.keys() == {"name", "sqnr_db"} and ids.keys() == {"name", "equal"}
    assert scores.keys() == shares.keys() == {"name", "sqnr_db", "same_answers", "kl"}

    expected, actual = outputs(model, x), qatc.run("m.qatc", x)
    mean = expected[0].mean(0)
    assert plain["sqnr_db"] == pytest.approx(sqnr(expected[0] - mean, actual[0] - mean), abs=1)
    same = (expected[1].argmax(1) == actual[1].argmax(1)).float().mean()
    kl = F.kl_div(actual[2].log(), expected[2], reduction="batchmean")
    assert scores["same_answers"] == pytest.approx(100 * same.item())
    assert shares["kl"] == pytest.approx(kl.item(), rel=0.02)
    assert ids["equal"] == pytest.approx(100 * (expected[3] == actual[3]).float().mean().item())
    assert f"output0: {plain['sqnr_db']:.1f} dB\n" in done.stdout
    assert done.stdout.count("same answers") == 2 and not done.stderr


def test_a_few_layers_in_float_repair_a_ruined_model(qatc):
    model, (x, test) = with_one_huge_channel(), torch.randn(2, 64, 16)
    done, report = quantize(qatc, model, x)
    (repair,) = report["closeness"]["repairs"]
    assert repair.startswith("mix ") and f"With {repair} in float" in done.stderr
    assert report["int8_ops"]["quantized::linear"] == 2
    assert sqnr(outputs(model, test)[0], qatc.run("m.qatc", test)[0]) > 25


def test_functions_in_float_repair_a_model_whose_every_block_is_spoiled(qatc):
    def block():
        wide, depthwise = nn.Conv2d(8, 8, 1, bias=False), nn.Conv2d(8, 8, 1, groups=8, bias=False)
        nn.init.dirac_(wide.weight)[0].data *= 1000
        nn.init.constant_(depthwise.weight, 1.2)[0].data /= 1000
        return wide, nn.SiLU(), depthwise

    model = nn.Sequential(*(layer for _ in range(8) for layer in block()))
    x, test = torch.rand(2, 32, 8, 4, 4) * 4
    done, report = quantize(qatc, model, x)
    assert report["closeness"]["repairs"] == ["every pointwise function"]
    assert report["int8_mac_fraction"] == 1 and "every pointwise function in float" in done.stderr
    assert sqnr(outputs(model, test)[0], qatc.run("m.qatc", test)[0]) > 20


@pytest.mark.parametrize("flags", [["--effort", "low"], ["--weight-bits", 7]], ids=str)
def test_a_model_that_is_left_ruined_is_warned_of(qatc, flags):
    done, report = quantize(qatc, with_one_huge_channel(), torch.randn(64, 16), flags=flags)
    assert "far from the float one" in done.stderr and re.search(
        "worst layer is (mix|aten::gelu)", done.stderr
    )
    assert report["int8_mac_fraction"] == 1 and not report["closeness"]["repairs"]


def test_convert_warns_too_where_it_has_data(qatc):
    x = torch.randn(64, 16)
    qatc("prepare", trace(with_one_huge_channel(), x), "-o", "p.pt")
    prepared = torch.jit.load("p.pt")
    prepared(x)
    prepared.save("p.pt")
    done = qatc.call("convert", "p.pt", "--val", save(x), "-o", "m.qatc")
    assert "far from the float one" in done.stderr and "close  to float" in done.stdout


def test_a_classifier_is_ruined_by_its_divergence_too(qatc):
    model = Lambda(lambda m, x: m.classifier(x), classifier=nn.Linear(16, 100))
    model.classifier.weight.data *= 30
    done, report = quantize(qatc, model, torch.randn(64, 16), flags=["--activation-bits", 4])
    (scores,) = report["closeness"]["outputs"]
    assert scores["sqnr_db"] > 12 and scores["kl"] > 0.1 and "far from the float" in done.stderr


def test_masked_scores_are_no_ruin(qatc):
    model = Lambda(lambda m, x: m.a(x).masked_fill(x > 1, -torch.inf), a=nn.Linear(8, 8))
    done, report = quantize(qatc, model, torch.randn(32, 8))
    assert 30 < report["closeness"]["outputs"][0]["sqnr_db"] < 60 and not done.stderr


def test_data_that_is_constant_or_has_a_wild_sample_is_named(qatc):
    model = Two(lambda m, x, state: m.a(x) + m.b(state), a=nn.Linear(8, 8), b=nn.Linear(8, 8))
    x, state = torch.randn(2, 40, 8)

    def warnings(*inputs, model=model):
        return quantize(qatc, model, *inputs)[0].stderr

    assert not warnings(x, state)
    assert "'other' is constant" in warnings(x, state * 0)
    assert "40 samples are all the same" in warnings(x[:1].repeat(40, 1), state[:1].repeat(40, 1))
    gated = Two(lambda m, x, mask: m.a(x.softmax(1).maximum(x * mask)), a=nn.Linear(8, 8))
    assert not warnings(x, torch.ones(40, 8), model=gated)
    x[17] *= 100
    assert "sample 17 is wild: its 'x'" in warnings(x, state)


def sound(n):
    tones = torch.sin((0.05 + torch.rand(n, 1)) * torch.arange(512)) + 0.02 * torch.randn(n, 512)
    return [tones * 0.01 ** torch.rand(n, 1)]


def log_mel(m, x):
    spectrum = torch.stft(x, 64, 32, window=torch.hann_window(64), return_complex=True).abs()
    bank = (1 - (torch.arange(16)[:, None] * 2 - torch.arange(33)).abs() / 2).clamp(min=0)
    return m.out((bank @ spectrum).clamp(min=1e-5).log10().mT)


def timesteps(m, t):
    angles = F.linear(t, torch.logspace(0, -3, 8)[:, None]) * 2
    return m.out(torch.cat([angles.sin(), angles.cos()], 1))


def pooled(m, x, mask):
    return m.out(F.max_pool2d(m.conv(x) + mask, 4).flatten(1))


def masked_images(n, level):
    return [
        torch.randn(n, 16, 4, 4),
        torch.zeros(n, 16, 4, 4).index_fill(3, torch.tensor(3), level),
    ]


WIDE = {
    "log-mel": (Lambda, log_mel, sound),
    "timesteps": (Lambda, timesteps, lambda n: [1000 * torch.rand(n, 1)]),
    "filled": (
        Lambda,
        lambda m, x: pooled(m, x, torch.where(x > 1, -1e9, 0.0)),
        lambda n: masked_images(n, 0)[:1],
    ),
    "given": (Two, pooled, lambda n: masked_images(n, -torch.inf)),
}


@pytest.mark.parametrize("name", WIDE)
def test_values_that_no_range_holds_stay_float_unasked(qatc, name):
    kind, function, data = WIDE[name]
    model, test = kind(function, conv=nn.Conv2d(16, 16, 1), out=nn.Linear(16, 4)), data(16)
    done, report = quantize(qatc, model, *data(64))
    assert not done.stderr and report["int8_ops"]["quantized::linear"] == 1
    assert any("256 levels" in node["reason"] for node in report["float_nodes"])
    assert sqnr(outputs(model, *test)[0], qatc.run("m.qatc", *test)[0]) > 25
