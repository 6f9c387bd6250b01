"""ONNX files for TensorRT, and for images of any size."""

import json
from pathlib import Path

import onnx
import pytest
import torch
from conftest import Lambda, outputs, save, sqnr, trace
from onnx.numpy_helper import to_array
from test_onnx import in_onnx_runtime
from test_operators import Encoder, assert_training_predicts_int8, sentences
from torch import nn


def signed_graph():
    """The file's nodes by their results, once it is held to what TensorRT documents."""
    graph = onnx.load("int8.onnx").graph
    stored = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            assert stored[node.input[2]].dtype == "int8" and not stored[node.input[2]].any()
        else:  # Nothing else reads integers of 8 bits.
            assert all(stored[x].dtype.itemsize > 1 for x in node.input if x in stored)
            assert all(makers[x].op_type != "QuantizeLinear" for x in node.input if x in makers)
        if node.op_type in ("Conv", "Gemm"):
            assert [makers[x].op_type for x in node.input[:2]] == ["DequantizeLinear"] * 2
            assert stored[node.input[2]].dtype == "float32"
    return makers


def test_a_symmetric_residual_network_is_placed_for_fusion(qatc, network, fashion):
    images = fashion[0][:64]
    qatc.quantize(network, images, flags=["--symmetric"])
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    makers = signed_graph()
    adds = [
        sorted(makers[x].op_type for x in n.input) for n in makers.values() if n.op_type == "Add"
    ]
    assert adds and all(operands == ["Conv", "DequantizeLinear"] for operands in adds)
    (expected,) = outputs(network, images)
    assert sqnr(expected, qatc.run("int8.qatc", images)[0]) > 28
    assert sqnr(expected, in_onnx_runtime(images)[0]) > 28


@pytest.mark.parametrize("bits", [8, 5])
def test_symmetric_tables_agree_with_the_runtime(qatc, bits):
    tables = Lambda(lambda m, x: (x * 2).tanh())
    model = nn.Sequential(
        *(nn.Conv2d(4, 8, 3), nn.SiLU(), nn.Conv2d(8, 8, 1), tables, nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 4, 1), nn.ReLU6(), nn.Linear(3, 5)),
    )
    images = torch.randn(16, 4, 8, 8)
    qatc.quantize(model, images, flags=["--symmetric", "--activation-bits", bits])
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    signed_graph()
    other = images * (1 if bits == 8 else 3)  # These pass both ends of each range.
    assert sqnr(qatc.run("int8.qatc", other)[0], in_onnx_runtime(other)[0]) > 32


def test_a_symmetric_transformer_is_static(qatc):
    model, inputs = Encoder(False).eval(), sentences(32, 12)
    qatc.quantize(model, *inputs, flags=["--symmetric"], output="int8.onnx")
    signed_graph()
    assert sqnr(outputs(model, *inputs)[0], in_onnx_runtime(*inputs)[0]) > 22
    flags = ["--symmetric", "--activations", "per-token", "-o", "other.pt"]
    assert "not symmetric" in qatc.refuses("prepare", "model.pt", *flags)


def test_a_symmetric_recurrent_layer_dequantizes_its_weights(qatc):
    lstm = nn.LSTM(8, 12, 2, batch_first=True, bidirectional=True, proj_size=4)
    model = Lambda(lambda m, x: m.head(m.lstm(x)[0]), lstm=lstm, head=nn.Linear(8, 3)).eval()
    qatc.quantize(model, torch.randn(16, 6, 8), flags=["--symmetric"], output="int8.onnx")
    signed_graph()
    other = torch.randn(3, 9, 8)
    assert sqnr(outputs(model, other)[0], in_onnx_runtime(other)[0]) > 30


@pytest.mark.parametrize("observer", ["moving_average", "learned"])
def test_symmetric_training_predicts_its_int8_model(qatc, observer):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 2, 1))
    trace(model, images := torch.randn(8, 3, 6, 6) + 1)
    Path("config.json").write_text(json.dumps({"symmetric": True, "observer": observer}))
    assert_training_predicts_int8(qatc, images, flags=["--config", "config.json"])
    qatc("convert", "trained.qatc", "-o", "int8.onnx")
    signed_graph()


def test_a_symmetric_range_is_still_clipped_at_both_ends(qatc):
    values = torch.randn(4096, 64)
    values[0, :2] = torch.tensor([-12.0, 12.0])
    flags = ["--symmetric", "--activation-bits", 4, "--effort", "low"]
    qatc.quantize(nn.Linear(64, 4), values, flags=flags, output="int8.onnx")
    graph = onnx.load("int8.onnx").graph
    scale = next(node.input[1] for node in graph.node if node.op_type == "QuantizeLinear")
    assert 2 < 7 * to_array(next(t for t in graph.initializer if t.name == scale)) < 4


def test_a_rule_that_breaks_the_symmetry_is_named(qatc):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))
    config = {"symmetric": True, "rules": [{"module": "1", "symmetric": False}]}
    Path("config.json").write_text(json.dumps(config))
    qatc.quantize(model, torch.randn(4, 3, 5, 5), flags=["--config", "config.json"])
    warning = qatc.call("convert", "int8.qatc", "-o", "int8.onnx").stderr
    assert "1 (quantized::conv2d_relu" in warning and "is not symmetric" in warning


def input_extents():
    ports = onnx.load("int8.onnx").graph.input
    return [[each.dim_value or None for each in p.type.tensor_type.shape.dim] for p in ports]


def test_dynamic_size_frees_the_sides_that_two_inputs_share(qatc):
    class Blend(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Conv2d(4, 8, 3, 2, 1), nn.Conv2d(8, 3, 1)

        def forward(self, image, mask):
            y = self.down(torch.cat([image, mask], 1)).relu()
            return self.up(nn.functional.interpolate(y, scale_factor=2, mode="bilinear")) + image

    model, other = Blend(), (torch.randn(3, 3, 6, 14), torch.randn(3, 1, 6, 14))
    qatc.quantize(model, torch.randn(16, 3, 8, 8), torch.randn(16, 1, 8, 8))
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    assert input_extents() == [[None, 3, 8, 8], [None, 1, 8, 8]]
    qatc("convert", "int8.qatc", "-o", "int8.onnx", "--dynamic-size")
    assert input_extents() == [[None, 3, None, None], [None, 1, None, None]]
    assert sqnr(qatc.run("int8.qatc", *other)[0], in_onnx_runtime(*other)[0]) > 40


@pytest.mark.parametrize(
    ("rows", "width", "extents"),
    [
        (lambda y: y.view(-1, 2 * 4 * 6), 48, [None, 3, 4, 6]),
        (lambda y: y.view(y.size(0), 1, -1), 48, [None, 3, 4, 6]),
        (lambda y: y.mean(3).flatten(1), 8, [None, 3, 4, None]),
    ],
)
def test_dynamic_size_keeps_the_sides_that_a_linear_layer_fixes(qatc, rows, width, extents):
    model = Lambda(lambda m, x: m.b(rows(m.a(x))), a=nn.Conv2d(3, 2, 1), b=nn.Linear(width, 2))
    images = torch.randn(4, 3, 4, 6)
    flags = ["--calib", save(images), "-o", "int8.onnx", "--dynamic-size"]
    warning = qatc.call("quantize", trace(model, images), *flags).stderr
    assert input_extents() == [extents] and ("only its batch" in warning) == all(extents[1:])
