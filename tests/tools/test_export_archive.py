"""A torch.export archive serves wherever a float TorchScript file does."""

import zipfile
from typing import NamedTuple

import pytest
import torch
from conftest import Lambda, outputs, save, sqnr
from test_limits import Detector
from test_operators import FAMILIES, Encoder, sentences
from torch import nn


def export(model, *inputs, dynamic=True):
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs) if dynamic else None
    torch.export.save(
        torch.export.export(model, tuple(x[:2].clone() for x in inputs), dynamic_shapes=shapes),
        "model.pt2",
    )
    return "model.pt2"


@pytest.mark.parametrize("training", [False, True])
def test_it_gives_the_bits_of_a_trace_and_every_command_takes_it(qatc, network, fashion, training):
    images, labels = fashion[0][:64], fashion[1][:64]
    traced = qatc.quantize(network, images)
    (expected,) = qatc.run("int8.qatc", images[:5])
    exported = qatc.quantize(export(network.train(training), images), images)
    assert exported["int8_ops"] == traced["int8_ops"]
    assert torch.equal(expected, qatc.run("int8.qatc", images[:5])[0])
    assert sqnr(outputs(network.eval(), images)[0], qatc.run("model.pt2", images)[0]) > 100
    if training:
        return
    places = [
        [
            (node["modules"], node["line"])
            for node in qatc.json("dump", file, "--format", "json")["nodes"]
            if node["op"] == "conv2d"
        ]
        for file in ("model.pt", "model.pt2")
    ]
    assert [modules for modules, _ in places[0]] == [modules for modules, _ in places[1]]
    assert all(line.startswith("network.py:") for _, line in places[1])
    assert qatc.json("bench", "model.pt2", "--seconds", 0, "--json")["median_ms"] > 0
    data = save(images, labels=labels)
    qatc("train", "model.pt2", "--data", data, "--epochs", 1, "-o", "trained.pt")
    assert network.state_dict().keys() <= torch.jit.load("trained.pt").state_dict().keys()
    assert (
        qatc.json("eval", "trained.pt", "--data", data, "--against", "model.pt2", "--json")[
            "agreement"
        ]
        > 90
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_op_goes_through_the_same_table(qatc, family):
    model, other = Lambda(lambda m, x: tuple(FAMILIES[family](x))), torch.randn(3, 4, 8, 6)
    qatc.quantize(export(model, other), other, flags=["--keep-float", "*", "--standalone"])
    pairs = zip(outputs(model, other), qatc.run("int8.qatc", other), strict=True)
    assert [i for i, (e, a) in enumerate(pairs) if not sqnr(e, a) > 100] == []


def test_a_size_that_has_been_a_tensor_stays_free(qatc):
    def forward(m, x):
        return nn.functional.pad(x, [torch.div(x.size(0), 2, rounding_mode="trunc"), 0])

    model, other = Lambda(forward), torch.randn(7, 3)
    qatc.quantize(export(model, other), torch.randn(4, 3))
    assert torch.equal(qatc.run("int8.qatc", other)[0], model(other))


def test_a_transformer_with_integer_inputs(qatc):
    model, inputs = Encoder(True).eval(), sentences(32, 12)
    assert (
        qatc.quantize(export(model, *inputs), *inputs, flags=["--standalone"])["int8_mac_fraction"]
        == 1
    )
    assert sqnr(outputs(model, *inputs)[0], qatc.run("int8.qatc", *inputs)[0]) > 24


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Bounds(nn.Module):
    def forward(self, x):
        return Pair(x - 1, x + 1)


def nested(m, x):
    with torch.no_grad():
        y = m.b(m.a(x)).clamp(max=float("inf"))
    return {"first": y, "rest": [y + m.table, y * 2]}


def test_names_ties_constants_and_regions_without_gradients(qatc):
    layer, samples = nn.Linear(3, 3), torch.randn(4, 3)
    model = Lambda(nested, a=layer, b=layer, table=torch.arange(6.0).view(3, 2).t()[1])
    assert qatc.quantize(export(model, samples), samples, flags=["--keep-float", "*"])[
        "outputs"
    ] == ["first", "rest.0", "rest.1"]
    assert all(
        sqnr(e, a) > 100
        for e, a in zip(outputs(model, samples), qatc.run("int8.qatc", samples), strict=True)
    )
    torch.jit.script(Bounds()).save("model.pt")
    assert qatc.quantize("model.pt", samples)["outputs"] == ["low", "high"]


def test_a_detector_is_refused_or_cut(qatc):
    model, images = Detector().eval(), torch.randn(4, 3, 9, 9)
    command = ["quantize", export(model, images), "--calib", save(images), "-o", "int8.qatc"]
    assert "second (torchvision::nms" in qatc.refuses(*command)
    qatc(*command, "--outputs", "body,scores")
    assert [y.shape[1] for y in qatc.run("int8.qatc", images)] == [8, 1]


def test_a_branch_on_data_and_a_damaged_graph_are_refused(qatc):
    export(
        Lambda(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
        torch.randn(2, 3),
        dynamic=False,
    )
    assert "higher_order::cond" in qatc.refuses("dump", "model.pt2")
    with zipfile.ZipFile("model.pt2") as source, zipfile.ZipFile("bad.pt2", "w") as bad:
        for name in source.namelist():
            bad.writestr(name, source.read(name).replace(b'"signature"', b'"x"'))
    assert "bad.pt2 is damaged" in qatc.refuses("dump", "bad.pt2")
