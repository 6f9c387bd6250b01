"""LSTM, GRU and RNN run in the runtime at any length, train, and export."""

import numpy as np
import pytest
import torch
from conftest import Lambda, outputs, sqnr, trace
from test_onnx import in_onnx_runtime
from torch import nn


class Layers(nn.Module):
    """Every kind at once, because a process takes a second to start."""

    def __init__(self):
        super().__init__()
        self.stacked = nn.LSTM(8, 20, 2, batch_first=True, dropout=0.2, bidirectional=True)
        self.projected = nn.LSTM(8, 70, 2, proj_size=12, bidirectional=True)
        self.gru = nn.GRU(8, 12, 2, bias=False, batch_first=True)
        self.tanh = nn.RNN(8, 9, batch_first=True, bidirectional=True)
        self.relu = nn.RNN(8, 12, nonlinearity="relu")

    def forward(self, x, state):
        by_step, first = x.transpose(0, 1), state.transpose(0, 1).contiguous()
        a, (a_hidden, a_cell) = self.stacked(x)
        b, (b_hidden, b_cell) = self.projected(by_step, (first[..., :12].contiguous(), first))
        c, c_hidden = self.gru(x, first[:2, :, :12].contiguous())
        d, e = self.tanh(x)[0], self.relu(by_step)[1]
        results = [a, a_hidden, a_cell, b, b_hidden, b_cell, c, c_hidden, d, e]
        return [y.transpose(0, 1) for y in results]


def sequences(count, length):
    return torch.randn(count, length, 8), torch.randn(count, 4, 70)


def worst(expected, actual):
    return min(sqnr(e, a) for e, a in zip(expected, actual, strict=True))


@pytest.mark.parametrize("form", ["traced", "scripted"])
def test_every_kind_runs_alone_at_another_length(qatc, form):
    model, calibration, other = Layers().eval(), sequences(16, 6), sequences(3, 31)
    torch.jit.script(model).save("model.pt") if form == "scripted" else trace(model, *calibration)
    expected = outputs(model, *other)
    qatc.quantize("model.pt", *calibration, flags=["--standalone", "--keep-float", "*"])
    assert worst(expected, qatc.run("int8.qatc", *other)) > 100

    report = qatc.quantize("model.pt", *calibration, flags=["--standalone"])
    assert report["int8_mac_fraction"] == 1 and report["int8_ops"]["quantized::recurrent"] == 13
    assert report["output_bytes"] < 3 * sum(p.numel() for p in model.parameters())
    actual = qatc.run("int8.qatc", *other)
    assert worst(expected, actual) > 35
    assert all(map(torch.equal, actual, qatc.run("int8.qatc", *other, flags=["--isa", "scalar"])))


def test_every_kind_exports(qatc):
    model, other = Layers().eval(), sequences(3, 31)
    qatc.quantize(model, *sequences(16, 6))
    for name in ("int8.onnx", "int8.pt", "int8.npz"):
        qatc("convert", "int8.qatc", "-o", name)
    in_pytorch = qatc.run("int8.pt", *other)
    assert worst(outputs(model, *other), in_pytorch) > 35
    assert worst(in_pytorch, in_onnx_runtime(*other)) > 90  # Both have the same rounded weights.
    with np.load("int8.npz") as arrays:
        assert arrays["gru/hidden_weight"].dtype == np.int8


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.rnn = nn.LSTMCell(8, 16), nn.GRUCell(16, 16), nn.RNNCell(16, 16)

    def forward(self, x):
        hidden = cell = second = third = x.new_zeros(x.size(0), 16)
        for step in range(5):
            hidden, cell = self.lstm(x[:, step], (hidden, cell))
            second = self.gru(hidden, second)
            third = self.rnn(second, third)
        return cell, second, third


@pytest.mark.parametrize("form", ["traced", "scripted", "exported"])
def test_cells_in_a_loop_round_each_token(qatc, form):
    model, x, file = Cells().eval(), torch.randn(16, 5, 8), "model.pt"
    if form == "exported":
        program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        torch.export.save(program, file := "model.pt2")
    else:
        torch.jit.script(model).save(file) if form == "scripted" else trace(model, x)
    assert qatc.quantize(file, x, flags=["--standalone"])["int8_mac_fraction"] == 1
    larger = 30 * x[:3]  # No range from calibration would hold these.
    assert worst(outputs(model, larger), qatc.run("int8.qatc", larger)) > 25


def test_training_rounds_the_weights(qatc):
    model = Lambda(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(8, 16, 2, proj_size=6, batch_first=True))
    x = torch.randn(16, 7, 8)
    qatc("prepare", trace(model, x), "--qat", "--weight-bits", 3, "-o", "prepared.pt")
    prepared = torch.jit.load("prepared.pt")
    prepared(x).square().mean().backward()
    assert all(p.grad.any() for p in prepared.parameters())
    prepared.eval().save("prepared.pt")
    qatc("convert", "prepared.pt", "-o", "int8.qatc")
    actual = qatc.run("int8.qatc", x)
    assert worst(outputs(prepared, x), actual) > 35 > 25 > worst(outputs(model, x), actual)


def test_static_activations_keep_it_in_float_and_say_so(qatc):
    model = Lambda(lambda m, x: m.gru(m.up(x))[0], up=nn.Linear(8, 8), gru=nn.GRU(8, 8))
    report = qatc.quantize(
        model, torch.randn(8, 5, 8), flags=["--activations", "static", "--standalone"]
    )
    assert "it has no form with static activations" in str(report["float_nodes"])
