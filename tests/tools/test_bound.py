"""`--max-drop`."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import PROGRAM, Lambda, save, trace
from torch import nn


@pytest.fixture
def flags(qatc, network, fashion):
    """For the demo's network with one layer that plain calibration ruins: one of its inputs dwarfs
    the rest."""
    block = network.blocks[1]
    block.bn1.weight.data[0] *= 3000
    block.bn1.bias.data[0] *= 3000
    block.conv2.weight.data[:, 0] /= 3000
    images, labels = fashion
    save(images[100:], labels=labels[100:], path="val.npz")
    save(images[100:], path="unlabelled.npz")
    source = [trace(network, images), "--calib", save(images[:64])]
    return ["quantize", *source, "--effort", "low", "-o", "m.qatc"]


def float_modules(path="m.config.json"):
    return [
        rule["module"] for rule in json.loads(Path(path).read_text())["rules"] if rule["keep_float"]
    ]


def test_the_guilty_layer_is_named(qatc, flags):
    summary = qatc(*flags).split("worst")[1].splitlines()[1:]
    assert len(summary) == 4 and "blocks.1.conv2" in summary[0] and "its input" in summary[0]
    assert "--effort high" in summary[3] and "--keep-float blocks.1.conv2" in summary[3]


@pytest.mark.parametrize("data", ["val.npz", "unlabelled.npz"])
def test_it_alone_stays_in_float_and_the_config_gives_the_same_file(qatc, flags, data):
    assert "bound  met" in qatc(*flags, "--max-drop", 2, "--val", data)
    assert float_modules() == ["blocks.1.conv2"]
    found = qatc.json("eval", "m.qatc", "--data", "val.npz", "--against", "model.pt", "--json")
    assert found["against"]["top1"] - found["top1"] <= 2 and found["agreement"] >= 98

    searched = Path("m.qatc").read_bytes()
    qatc(*flags, "--config", "m.config.json")
    assert Path("m.qatc").read_bytes() == searched


def test_normal_effort_needs_no_float_for_that(qatc, flags):
    flags[flags.index("low")] = "normal"
    assert "bound  met" in qatc(*flags, "--max-drop", 2, "--val", "val.npz")
    assert float_modules() == []


def test_nothing_stays_in_float_if_nothing_needs_to(qatc, flags):
    qatc(*flags, "--max-drop", 100, "--val", "val.npz", "--write-config", "own.json")
    assert float_modules("own.json") == []


def test_a_bound_that_cannot_be_met_is_an_error(qatc, flags):
    bits = ["--weight-bits", 2, "--activation-bits", 2, "--quiet"]
    message = qatc.refuses(*flags, *bits, "--max-drop", 0, "--val", "unlabelled.npz")
    assert "cannot be met" in message and not list(Path().glob("m.*"))


def test_a_program_can_give_the_scores(qatc, flags):
    command = [PROGRAM, *flags, "--max-drop", "0", "--ask", "try.qatc", "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        while run.stdout.readline() == "score? try.qatc\n":
            nodes = qatc.json("dump", "try.qatc", "--format", "json")["nodes"]
            print(int(any(node["op"] == "linear" for node in nodes)), file=run.stdin, flush=True)
        run.stdout.read()
    assert run.returncode == 0 and float_modules() == ["head"]
    assert "needs a number" in qatc.call(*command[1:], input="high\n").stderr


def test_wrong_uses_are_refused_before_the_work(qatc, flags):
    bound = ["--max-drop", 1, "--val", "val.npz"]
    assert "--val" in qatc.refuses(*flags, "--max-drop", 1, code=2)
    assert "two files" in qatc.refuses(*flags, *bound, "--report", "m.config.json", code=2)
    assert "would be lost" in qatc.refuses(*flags[:-1], "data.npz", code=2)
    assert "would be lost" in qatc.refuses(*flags[:-1], "val.npz", *bound, code=2)

    data = save(torch.randn(8, 4))
    regression = ["quantize", trace(nn.Linear(4, 1), torch.randn(2, 4)), "--calib", data]
    assert "metric of your own" in qatc.refuses(
        *regression, "--max-drop", 1, "--val", data, "-o", "r.qatc"
    )


def test_layers_without_a_gradient_can_stay_in_float_too(qatc, flags, network, fashion):
    answers = Lambda(
        lambda m, x: (m.net(x).argmax(1, True) == torch.arange(10)).float(), net=network
    )
    trace(answers, fashion[0])
    assert "bound  met" in qatc(*flags, "--max-drop", 2, "--val", "val.npz")
    assert float_modules() == ["net.blocks.1.conv2"]
