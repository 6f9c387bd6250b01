"""ONNX files pass the checker, and run in int8 on ONNX Runtime and OpenVINO."""

import onnx
import onnxruntime
import openvino
import pytest
import torch
from conftest import Lambda, outputs, save, sqnr, trace
from test_operators import CONVOLUTIONS, FAMILIES, Encoder, sentences
from torch import nn


def in_onnx_runtime(*inputs, optimized=""):
    onnx.checker.check_model("int8.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = optimized, 3
    session = onnxruntime.InferenceSession("int8.onnx", options)
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.tensor(y) for y in session.run(None, feed)]


def test_a_residual_network_runs_on_both_peers_int8_kernels(qatc, network, fashion):
    images = fashion[0]
    qatc.quantize(network, images[:64])
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    (expected,) = qatc.run("int8.qatc", images[:7])
    model = onnx.load("int8.onnx")
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert any(
        t.data_type == onnx.TensorProto.INT32 and any(t.raw_data) for t in model.graph.initializer
    )

    assert sqnr(expected, in_onnx_runtime(images[:7], optimized="fused.onnx")[0]) > 35
    fused = {node.op_type for node in onnx.load("fused.onnx").graph.node}
    assert {"QLinearConv", "QLinearAdd", "QGemm"} <= fused and "Conv" not in fused

    compiled = openvino.Core().compile_model(
        "int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    assert sqnr(expected, torch.tensor(compiled(images[:7].numpy())[0])) > 30
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    precisions = {
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) == "Convolution"
    }
    assert precisions and precisions <= {"u8", "i8"}


def test_openvino_gets_a_channel_shuffle_right(qatc):
    def forward(m, x):
        y = torch.cat([m.a(x), 9 * m.b(x).relu()], 1)
        return m.c(y.view(-1, 2, 4, y.size(2), y.size(3)).transpose(1, 2).flatten(1, 2))

    model = Lambda(forward, a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1), c=nn.Conv2d(8, 4, 1))
    qatc.quantize(model, images := torch.randn(5, 4, 6, 6), output="int8.onnx")
    compiled = openvino.Core().compile_model(
        "int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    assert sqnr(outputs(model, images)[0], torch.tensor(compiled(images.numpy())[0])) > 25


@pytest.mark.parametrize("family", FAMILIES)
def test_every_op_keeps_its_meaning_at_another_batch_size(qatc, family):
    # The first of two families is an adaptive max pool, which ONNX lacks.
    model = Lambda(lambda m, x: tuple(FAMILIES[family](x)[family in ("pooling", "ranking") :]))
    calibration, other = torch.randn(2, 4, 8, 6), torch.randn(3, 4, 8, 6)
    qatc.quantize(model, calibration, flags=["--keep-float", "*"], output="int8.onnx")
    pairs = zip(outputs(model, other), in_onnx_runtime(other), strict=True)
    assert [i for i, (e, a) in enumerate(pairs) if not sqnr(e, a) > 90] == []


@pytest.mark.parametrize("flags", [[], ["--activation-bits", 5, "--per-tensor-weights"]])
def test_int8_layers_of_every_kind_agree_with_the_runtime(qatc, flags):
    tables = Lambda(lambda m, x: (x * 2).tanh())
    model = nn.Sequential(
        *CONVOLUTIONS[2]()[:3],
        nn.SiLU(),
        nn.Conv2d(4, 4, 1),
        tables,
        nn.Conv2d(4, 4, 1),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(3),
        nn.Linear(3, 5),
    )
    qatc.quantize(model, images := torch.randn(8, 4, 7, 7), flags=flags)
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    assert sqnr(qatc.run("int8.qatc", images)[0], in_onnx_runtime(images)[0]) > 35


def test_a_transformer_agrees_with_the_runtime(qatc):
    qatc.quantize(Encoder(False).eval(), *sentences(32, 12))
    qatc("convert", "int8.qatc", "-o", "int8.onnx")
    other = sentences(3, 12)
    assert sqnr(qatc.run("int8.qatc", *other)[0], in_onnx_runtime(*other)[0]) > 25


def test_a_length_that_the_graph_does_not_hold_for_fails_to_run(qatc):
    def forward(m, ids):
        return m.table(ids) * 2 if ids.size(1) < 8 else m.table(ids)

    model, ids = Lambda(forward, table=nn.Embedding(9, 4)), torch.randint(9, (4, 12))
    shapes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    program = torch.export.export(model, (ids[:, :5].clone(),), dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    qatc.quantize("model.pt2", ids[:, :5], output="int8.onnx")
    assert sqnr(outputs(model, ids[:, :7])[0], in_onnx_runtime(ids[:, :7])[0]) > 35
    with pytest.raises(Exception, match="Reshape"):
        in_onnx_runtime(ids)


def test_outputs_keep_their_names_and_an_op_without_a_form_is_named(qatc):
    images = torch.randn(2, 3, 8, 8)
    report = qatc.quantize(
        Lambda(lambda m, x: {"x": x + 1, "heads": x * 2}), images, output="int8.onnx"
    )
    assert report["outputs"] == ["x", "heads"]
    assert [port.name for port in onnx.load("int8.onnx").graph.output] == ["x_", "heads"]
    model = Lambda(lambda m, x: m.pool(x).cumprod(1), pool=nn.AdaptiveMaxPool2d(3))
    message = qatc.refuses(
        "quantize", trace(model, images), "--calib", save(images), "-o", "other.onnx"
    )
    assert "pool (adaptive_max_pool2d" in message and "aten::cumprod" in message
