"""Data is cut, and results are joined, along the axes that count samples. NaN is never hidden."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from conftest import outputs, save, sqnr
from torch import nn


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b, self.gru = (
            nn.Linear(8, 8),
            nn.Linear(8, 8),
            nn.GRU(8, 8, 2, batch_first=True),
        )
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def traced(function, example):
    model = Model(function).eval()
    torch.jit.trace(model, tuple(example), check_trace=False).save("model.pt")
    return model


def causal(length):
    return torch.full((length, length), -torch.inf).triu(1)


def graph(m, x, edges):
    return m.b(x.index_add(0, edges[1], m.a(x)[edges[0]]).relu())


def cached(m, past, x):
    keys = torch.cat([past, m.a(x)], 1)
    return m.b(F.scaled_dot_product_attention(x, keys, keys)), keys


# Each is a model, and its inputs for a number of samples.
KINDS = {
    "time_first": (lambda m, x: m.attention(x, x, x), lambda n: [torch.randn(20, n, 8)]),
    "causal_with_a_shared_mask": (
        lambda m, x, mask: m.attention(x, x, x, attn_mask=mask)[0],
        lambda n: [torch.randn(20, n, 8), causal(20)],
    ),
    "recurrent_state": (
        lambda m, x, state: m.gru(m.a(x), state),
        lambda n: [torch.randn(n, 5, 8), torch.randn(2, n, 8)],
    ),
    "scalar_and_a_constant_output": (
        lambda m, x, gain: (m.a(x) * gain, torch.arange(6.0) * gain),
        lambda n: [torch.randn(n, 8), torch.tensor(0.7)],
    ),
    "edge_list": (graph, lambda n: [torch.randn(3 * n, 8), torch.randint(3 * n, (2, 7 * n))]),
    "sequence_without_a_batch": (
        lambda m, x: m.attention(x, x, x)[0],
        lambda n: [torch.randn(n, 8)],
    ),
    "empty_cache": (cached, lambda n: [torch.randn(n, 0, 8), torch.randn(n, 6, 8)]),
    "samples_flattened": (lambda m, x: m.a(x.flatten(0, 1)).T, lambda n: [torch.randn(n, 3, 8)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_batches_give_what_all_the_data_gives_at_once(qatc, kind):
    function, data = KINDS[kind]
    model, test = traced(function, data(2)), data(20)
    qatc.quantize("model.pt", *data(30))
    for file, floor in (("model.pt", 100), ("int8.qatc", 25)):
        pairs = zip(outputs(model, *test), qatc.run(file, *test), strict=True)
        assert all(sqnr(expected, actual) > floor for expected, actual in pairs)


def test_saved_batches_without_a_first_axis_of_samples_stay_whole(qatc):
    function, data = KINDS["edge_list"]
    model, graphs = traced(function, data(2)), [data(n) for n in (4, 9, 5)]
    torch.save([{"input0": x, "input1": edges} for x, edges in graphs], "graphs.pt")
    assert "3 samples" in qatc("quantize", "model.pt", "--calib", "graphs.pt", "-o", "int8.qatc")
    qatc("run", "int8.qatc", "--input", "graphs.pt", "-o", "out.npz")
    expected = torch.cat([outputs(model, *each)[0] for each in graphs])
    assert sqnr(expected, torch.tensor(np.load("out.npz")["output0"])) > 25


def test_a_batch_size_that_cuts_through_a_sequence_gets_a_warning(qatc):
    function, data = KINDS["sequence_without_a_batch"]
    traced(function, data(2))
    command = "run", "model.pt", "--input", save(*data(20)), "-o", "out.npz", "--batch-size"
    assert "depend on --batch-size" in qatc.call(*command, 4).stderr
    assert "warning" not in qatc.call(*command, 20).stderr


def test_the_onnx_file_of_a_time_first_model_takes_any_batch(qatc):
    function, data = KINDS["time_first"]
    model, (x,) = traced(function, data(2)), data(5)
    qatc.quantize("model.pt", *data(30), output="model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_inputs()[0].shape == [20, "batch", 8]
    actual = session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]
    assert sqnr(outputs(model, x)[0], torch.tensor(actual)) > 25


def test_a_file_with_empty_constants_opens(qatc):
    x = torch.randn(4, 8)
    model = traced(lambda m, x: torch.cat([x.long()[:, torch.arange(0)], x.long()], 1), [x])
    qatc.quantize("model.pt", x)
    assert torch.equal(qatc.run("int8.qatc", x)[0], outputs(model, x)[0])


def test_nan_is_valid_data_only_if_the_model_replaces_it(qatc):
    x = torch.randn(32, 8)
    x[5::3, 2] = torch.nan
    model = traced(lambda m, x: m.a(torch.where(x.isnan(), 1.0, x)), [x])
    qatc.quantize("model.pt", x, flags=["--standalone"])
    assert sqnr(outputs(model, x)[0], qatc.run("int8.qatc", x)[0]) > 30

    traced(lambda m, x: m.a(x), [x])
    assert "sample 5: it holds NaN" in qatc.refuses(
        "quantize", "model.pt", "--calib", save(x), "-o", "a.qatc"
    )
    for file in ("int8.qatc", "int8.pt"):
        qatc.quantize("model.pt", x.nan_to_num(), output=file)
        assert "sample 5: it holds NaN" in qatc.refuses(
            "run", file, "--input", save(x), "-o", "a.npz"
        )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x: m.a(x.sqrt()), "NaN or infinity"),
        (lambda m, x: m.a(x) + 8 // x.long().add(1), "by 0"),
        (lambda m, x: m.a(x).gather(1, x.long()), "index -1 is outside"),
    ],
    ids=["root", "division", "gather"],
)
def test_a_value_that_pytorch_has_no_plain_answer_for_is_an_error(qatc, function, cause):
    x = torch.rand(4096, 8) * 3
    traced(function, [x])
    qatc.quantize("model.pt", x[:32], flags=["--standalone"])
    x[4000, 3] = -1
    flags = "--batch-size", len(x), "--threads", 2
    assert cause in qatc.refuses("run", "int8.qatc", "--input", save(x), "-o", "out.npz", *flags)
