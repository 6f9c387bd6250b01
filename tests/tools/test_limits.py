"""What cannot be imported is refused with every place, and what is too large is refused at once."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from conftest import PROGRAM, Lambda, outputs, save, sqnr, trace
from torch import nn


class Suppress(nn.Module):
    def forward(self, boxes, scores):
        return boxes[torchvision.ops.nms(boxes, scores, 0.5)]


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
        self.boxes, self.scores = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 1, 1)
        self.first, self.second = Suppress(), Suppress()

    def forward(self, x):
        features = self.body(x)
        boxes = self.boxes(features).relu_().movedim(1, -1).reshape(-1, 4)
        scores = self.scores(features).flatten()
        sure = scores > 0
        return self.first(boxes[sure], scores[sure]), self.second(boxes, scores)


@pytest.mark.parametrize("form", ["traced", "scripted"])
def test_a_detector_is_refused_with_every_place_or_cut_before_them(qatc, form):
    model, images = Detector().eval(), torch.randn(16, 3, 9, 9)
    trace(model, images) if form == "traced" else torch.jit.script(model).save("model.pt")
    command = ["quantize", "model.pt", "--calib", save(images), "-o", "int8.qatc"]
    message = qatc.refuses(*command)
    assert "first (torchvision::nms" in message and "second (torchvision::nms" in message
    assert "decide the shape" in message and "--outputs" in message
    assert "did you mean 'scores'" in qatc.refuses(*command, "--outputs", "score")

    qatc(*command, "--outputs", "scores,boxes", "--standalone")
    heads = Lambda(lambda m, x: (model.scores(model.body(x)), model.boxes(model.body(x))))
    for expected, actual in zip(outputs(heads, images), qatc.run("int8.qatc", images), strict=True):
        assert sqnr(expected, actual) > 25


def test_a_module_that_is_called_twice_gives_two_outputs(qatc):
    model = Lambda(lambda m, x: m.a(x).sum() + m.a(x[:, :, :2]).sum(), a=nn.Conv1d(2, 3, 1))
    qatc.quantize(model, samples := torch.randn(4, 2, 5), flags=["--outputs", "a"])
    assert [y.shape for y in qatc.run("int8.qatc", samples)] == [(4, 3, 5), (4, 3, 2)]


# A child starts with its parent's peak of memory, and pytest's would hide the command's. So a small
# process stands between the two.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_of(*arguments):
    """The message and the megabytes of a command that must be refused."""
    command = [sys.executable, "-c", MEASURE, PROGRAM, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    status, kilobytes = map(int, done.stdout.split())
    assert status == 1, done.stderr
    return done.stderr, kilobytes / 1024


def test_what_is_past_a_limit_is_refused_in_little_memory(qatc):
    qatc.quantize(nn.Conv2d(3, 64, 1), torch.randn(2, 3, 4, 4))
    with open("huge.qatc", "wb") as file:
        file.write(b"QATC")
        file.truncate(3 << 30)
    with (
        zipfile.ZipFile("model.pt") as source,
        zipfile.ZipFile("bomb.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
    ):
        for name in source.namelist():
            bomb.writestr(name, source.read(name))
        with bomb.open("model/code/spaces.py", "w") as file:
            for _ in range(300):
                file.write(b" " * (1 << 20))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (9, 3, 1 << 15, 1 << 15)}
    )
    Path("promise.npy").write_bytes(header.getvalue())
    Path("deep.ir").write_text('%x = aten() {call="' + "f(" * 10_000 + '"} : float32[]')
    Path("deep.json").write_text('{"rules": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}")
    Path("long.ir").write_text("size::constant() {value=0}\n" * 500_001)
    for words, command in {
        "2 GB": ["dump", "huge.qatc"],
        "limit is 256": ["dump", "bomb.pt"],
        "truncated": ["run", "int8.qatc", "--input", "promise.npy", "-o", "out.npz"],
        "2^36 elements": ["bench", "int8.qatc", "--input-shape", "9,3,99999,99999"],
        "nests more than 64": ["opt", "deep.ir", "--passes", "fuse"],
        "nests more than 16": ["dump", "model.pt", "--config", "deep.json"],
        "500000 nodes": ["opt", "long.ir", "--passes", "fuse"],
    }.items():
        message, megabytes = peak_of(*command)
        # The command takes about 150 MB to start, and a graph at the limit of nodes 300 more.
        assert words in message and 50 < megabytes < (600 if "nodes" in words else 250), words


def test_a_model_that_is_tied_to_its_batch_size_can_be_quantized(qatc):
    model, samples = (
        Lambda(lambda m, x: m.a(x.view(4, -1)), a=nn.Linear(6, 2)),
        torch.randn(8, 2, 3),
    )
    torch.jit.trace(model, samples[:4]).save("model.pt")
    assert qatc.quantize("model.pt", samples, flags=["--batch-size", 4])["macs"] == 12
