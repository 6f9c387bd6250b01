"""`--effort`."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from test_prepared import every_kind_of_layer
from torch import nn

HIGH = ["--effort", "high"]


def gain(qatc, model, calibration, test, *flags, effort="high"):
    """In dB over low effort, on other data; and the steps that were kept."""
    (expected,), found = outputs(model.eval(), test), []
    for each in ("low", effort):
        options = [*flags, "--effort", each]
        report = qatc.quantize(model, calibration, flags=options, output=f"{each}.qatc")
        found.append(sqnr(expected, qatc.run(f"{each}.qatc", test)[0]))
    steps = report.get("steps", [])
    assert bool(steps) == (effort == "high")
    # Each step starts from the best model so far, so one that was undone has left no trace.
    for step, following in pairwise(steps):
        assert following["before_db"] == step["after_db" if step["kept"] else "before_db"]
        assert following["before_db"] >= step["before_db"]
    return found[1] - found[0], {step["name"] for step in steps if step["kept"]}


def kernels(qatc, model):
    profile = qatc.json("bench", model, "--profile", "--json", "--seconds", 0.01)
    return [layer["kernel"] for layer in profile["layers"]]


@pytest.mark.parametrize(
    "effort, bits, least", [("normal", 8, 2), ("normal", 4, 6), ("high", 8, 2), ("high", 4, 8)]
)
def test_it_wins_accuracy_back_with_the_same_kernels(qatc, network, fashion, effort, bits, least):
    images = fashion[0]
    won, kept = gain(
        qatc, network, images[:100], images[100:], "--weight-bits", bits, effort=effort
    )
    assert won > least and ("learn-rounding" in kept) == (effort == "high")
    assert kernels(qatc, f"{effort}.qatc") == kernels(qatc, "low.qatc")

    qatc("convert", f"{effort}.qatc", "-o", "params.npz")
    for weight in (x for name, x in np.load("params.npz").items() if name.endswith("/weight")):
        taps = np.moveaxis(weight, 1, -1).reshape(len(weight), -1).astype(int)
        assert abs(taps[:, :-1:2] + taps[:, 1::2]).max() <= 128
        assert abs(taps).max() < 2 ** (bits - 1)


def test_four_bits_take_half_the_room(qatc):
    model, sizes = nn.Linear(1024, 256), []
    for bits in (8, 4):
        report = qatc.quantize(model, torch.randn(8, 1024), flags=["--weight-bits", bits])
        sizes.append(report["output_bytes"])
    assert sizes[1] < 0.51 * sizes[0]


@pytest.mark.parametrize("flags", [[], ["--per-tensor-weights"]], ids=str)
@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.LeakyReLU])
def test_channels_of_very_different_sizes_are_equalized(qatc, activation, flags):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 1),
        activation(),
        nn.Conv2d(16, 16, 3, groups=16),
        activation(),
        nn.Conv2d(16, 8, 1),
    )
    for layer, sizes in ((0, torch.logspace(-2, 0, 16)), (2, torch.logspace(0, -2, 16))):
        model[layer].weight.data *= sizes.view(-1, 1, 1, 1)
        model[layer].bias.data *= sizes
        model[layer + 2].weight.data /= sizes.view((-1, 1, 1, 1) if layer == 0 else (1, -1, 1, 1))
    won, kept = gain(qatc, model, *torch.randn(2, 40, 3, 8, 8), *flags)
    assert won > 10 and "equalize" in kept
    assert gain(qatc, model, *torch.randn(2, 40, 3, 8, 8), *flags, effort="normal")[0] > 10


@pytest.mark.parametrize("effort", ["normal", "high"])
def test_a_float_stream_is_equalized_on_its_way_into_a_depthwise_conv(qatc, effort):
    sizes = torch.logspace(-2, 0, 16).view(-1, 1, 1)
    model = Lambda(
        lambda m, x: m.a(y := x.cumsum(3) * sizes) + y, a=nn.Conv2d(16, 16, 3, 1, 1, 1, 16)
    )
    model.a.weight.data /= sizes[:, None]
    assert gain(qatc, model, *torch.randn(2, 40, 16, 8, 8), effort=effort)[0] > 10


def test_normal_effort_leaves_the_ranges_of_a_chosen_observer(qatc):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1))
    model[0].weight.data[0] *= 100
    model[2].weight.data[:, 0] /= 100
    images = torch.randn(32, 3, 8, 8)

    def scales(*flags):
        qatc.quantize(
            model, images, flags=[*flags, "--weight-bits", 7]
        )  # So that none turns float.
        nodes = qatc.json("dump", "int8.qatc", "--format", "json")["nodes"]
        return [node["type"] for node in nodes if node["op"].startswith("quantize")]

    assert scales("--observer", "histogram") == scales("--effort", "low") != scales()


@pytest.mark.parametrize("norm_first", [True, False])
@pytest.mark.parametrize("scheme, step", [("static", "smooth"), ("default", "smooth-tokens")])
def test_outliers_after_a_layer_norm_move_into_the_weights(qatc, norm_first, scheme, step):
    def block(m, x):
        normed = m.norm(x)
        return m.out(F.gelu(m.up(normed))) + (x if norm_first else normed / m.norm.weight)

    model = Lambda(block, norm=nn.LayerNorm(32), up=nn.Linear(32, 64), out=nn.Linear(64, 32))
    model.norm.weight.data[5] *= 100
    model.up.weight.data[:, 5] /= 100
    won, kept = gain(qatc, model, *torch.randn(2, 40, 12, 32), "--activations", scheme)
    assert won > 10 and step in kept
    assert len(kernels(qatc, "high.qatc")) == len(kernels(qatc, "low.qatc"))


def shared(m, x):
    return m.linear(m.linear(x).relu())


ODD_MODELS = {
    "every kind of layer": lambda: (every_kind_of_layer()[0], torch.randn(80, 3, 8, 8)),
    "transposed": lambda: (
        nn.Sequential(nn.ConvTranspose2d(4, 6, 3, 2, groups=2), nn.ReLU(), nn.Conv2d(6, 2, 1)),
        torch.randn(80, 4, 5, 5),
    ),
    "tokens": lambda: (
        nn.Sequential(
            nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        ),
        torch.randint(50, (80, 7)),
    ),
    "shared weights": lambda: (Lambda(shared, linear=nn.Linear(8, 8)), torch.rand(80, 8)),
    "recurrent": lambda: (
        Lambda(
            lambda m, x: m.out(m.lstm(m.up(x))[0]),
            up=nn.Linear(4, 8),
            lstm=nn.LSTM(8, 8, batch_first=True),
            out=nn.Linear(8, 3),
        ),
        torch.randn(80, 5, 4),
    ),
    "dead input": lambda: (
        nn.Sequential(nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)),
        -torch.rand(80, 4),
    ),
}


@pytest.mark.parametrize("effort", ["normal", "high"])
@pytest.mark.parametrize("name", ODD_MODELS)
def test_no_kind_of_model_gets_worse(qatc, name, effort):
    model, data = ODD_MODELS[name]()
    won, _ = gain(qatc, model, data[:40], data[40:], "--weight-bits", 4, effort=effort)
    # Nothing fits a recurrent layer's weights, and their error may hide what normal effort wins.
    is_unchanged = name == "recurrent" and won == 0
    assert won > 0.5 if effort == "high" else won > 0 or is_unchanged


def test_a_model_without_a_gradient_is_still_tuned(qatc):
    model = Lambda(
        lambda m, x: torch.igamma(m.linear(x).abs() + 1, x.abs()), linear=nn.Linear(8, 8)
    )
    flags = ["--calib", save(torch.rand(40, 8) + 1), "-o", "m.qatc", "--weight-bits", 3, *HIGH]
    done = qatc.call("quantize", trace(model, torch.randn(2, 8)), *flags)
    assert done.returncode == 0 and "has no gradient" in done.stderr and "; kept" in done.stderr


def test_a_model_that_is_tied_to_its_batch(qatc):
    model = Lambda(lambda m, x: m.linear(x.view(8, 6)), linear=nn.Linear(6, 4))
    torch.jit.trace(model, torch.randn(8, 2, 3)).save("tied.pt")
    report = qatc.quantize("tied.pt", torch.rand(40, 2, 3), flags=[*HIGH, "--weight-bits", 3])
    assert any(step["kept"] for step in report["steps"]) and report["layers"]


def test_it_shows_its_steps_and_its_config_gives_the_same_file(qatc, network, fashion):
    flags = ["quantize", trace(network, fashion[0]), "--calib", save(fashion[0][:20])]
    notes = qatc.call(*flags, *HIGH, "-o", "a.qatc", "--write-config", "c.json").stderr
    assert "fitting to 16 samples" in notes and "on 4 others" in notes and "learn-rounding" in notes
    assert json.loads(Path("c.json").read_text())["effort"] == "high"
    qatc(*flags, "--config", "c.json", "-o", "b.qatc")
    assert Path("a.qatc").read_bytes() == Path("b.qatc").read_bytes()
    assert (
        "no effect" in qatc.call("prepare", "model.pt", "--config", "c.json", "-o", "p.pt").stderr
    )
    assert "at least 4" in qatc.refuses(*flags, *HIGH, "--calib-samples", 2, "-o", "b.qatc")
