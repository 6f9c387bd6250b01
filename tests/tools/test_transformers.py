"""Scales for each token and fused attention, through the command."""

import math
import os
from pathlib import Path

import numpy as np
import openvino
import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from test_onnx import in_onnx_runtime
from torch import nn

WIDTH, HEADS = 32, 4
sdpa = F.scaled_dot_product_attention


def distances(q):
    positions = torch.arange(q.size(2)).float()
    return positions[:, None] - positions


def up_to_each_query(q):
    positions = torch.arange(q.size(2))
    return positions <= positions[:, None]


def by_hand(q, k, v):
    scores = (q @ k.mT / math.sqrt(8) - distances(q).abs() / 4).masked_fill(distances(q) < 0, -1e9)
    return F.dropout(scores.softmax(-1), 0.1, False) @ v


def by_einsum(q, k, v):
    weights = torch.einsum("bhid,bhjd->bhij", q * 0.3, k).softmax(-1)
    return torch.einsum("bhij,bhjd->bhid", weights, v)


def by_bmm(q, k, v):
    batch, heads, length, _ = q.shape
    scores = torch.bmm(q.flatten(0, 1) * 0.3, k.flatten(0, 1).mT)
    scores = scores.view(batch, heads, length, length) + k[:, :1, None, :, 0]
    return torch.bmm(scores.flatten(0, 1).softmax(-1), v.flatten(0, 1)).view_as(v)


def by_window(q, k, v):
    """As Swin has it: a bias for each head, and then a mask for each of two windows."""
    length = q.size(2)
    q, k, v = (x.reshape(-1, 2, length, 8) for x in (q, k, v))
    steps = torch.arange(2).view(2, 1, 1)
    scores = (q @ k.mT / 3 + steps * distances(q) / 8).view(-1, 2, 2, length, length)
    scores = (scores - 100 * (distances(q) > 2 + steps)[:, None]).view(-1, 2, length, length)
    return (scores.softmax(-1) @ v).view(-1, HEADS, length, 8)


def by_temperature(q, k, v):
    """A factor for each head, and masks as Hugging Face's older decoders have them."""
    lowest = torch.tensor(torch.finfo(q.dtype).min)
    scores = q @ k.mT * torch.linspace(0.1, 0.4, HEADS).view(-1, 1, 1)
    scores = scores.masked_fill((k[:, :1, None, :, 0] > 1).expand_as(scores), -1e9)
    return torch.where(distances(q) < 4, scores, lowest).maximum(lowest).softmax(-1) @ v


SPELLINGS = {
    "causal": lambda q, k, v: sdpa(q, k, v, is_causal=True),
    "padded": lambda q, k, v: sdpa(q, k, v, up_to_each_query(q) & (k[:, :1, None, :, 0] < 1)),
    "boolean": lambda q, k, v: sdpa(q, k, v, distances(q).abs() < 3),
    "grouped": lambda q, k, v: sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
    "cross": lambda q, k, v: sdpa(q, k[:, :, 1::2], v[:, :, 1::2], scale=0.5),
    "by_hand": by_hand,
    "einsum": by_einsum,
    "bmm": by_bmm,
    "window": by_window,
    "temperature": by_temperature,
}


class Block(nn.Module):
    """It has one attention of each spelling, and one of nn.MultiheadAttention."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.stock = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.out = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))

    def forward(self, x):
        y = self.norm(x)
        heads = [f(y).unflatten(2, (HEADS, -1)).transpose(1, 2) for f in self.qkv]
        mixed = [f(*heads).transpose(1, 2).flatten(2) for f in SPELLINGS.values()]
        mixed.append(self.stock(y, y, y, key_padding_mask=x[..., 0] > 2)[0])
        return *mixed, self.out(sum(mixed)) + y


def tokens(count=8, length=10):
    """A few are far larger than the rest, as in real transformers."""
    return torch.randn(count, length, WIDTH) * (1 + 30 * (torch.rand(count, length, 1) < 0.1))


def least_sqnr(expected, actual):
    return min(sqnr(a, b) for a, b in zip(expected, actual, strict=True))


def test_each_spelling_of_attention_is_fused_and_exports(qatc):
    model, test = Block().eval(), tokens(3, 17)
    assert qatc.quantize(model, tokens(), flags=["--standalone"])["int8_mac_fraction"] == 1
    graph = qatc("dump", "int8.qatc")
    assert graph.count("quantized::attention") == len(SPELLINGS) + 1 and "softmax" not in graph
    assert graph.count("causal=1") == 2
    found = qatc.run("int8.qatc", test)
    assert least_sqnr(outputs(model, test), found) > 34
    plain = qatc.run(
        "int8.qatc", test, flags=["--isa", "scalar", "--threads", 1, "--batch-size", 1]
    )
    assert all(map(torch.equal, plain, found))

    for suffix in ("onnx", "pt"):
        qatc("convert", "int8.qatc", "-o", f"int8.{suffix}")
    assert least_sqnr(found, outputs(torch.jit.load("int8.pt"), test)) > 34
    test = tokens(3)  # ONNX has the example's length.
    found = qatc.run("int8.qatc", test)
    assert least_sqnr(found, in_onnx_runtime(test)) > 36
    compiled = openvino.Core().compile_model(
        "int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    assert least_sqnr(found, map(torch.tensor, compiled(test.numpy()).values())) > 36


@pytest.mark.parametrize("token", [0, -1])
def test_a_head_on_one_token_spares_the_last_block_the_others(qatc, token):
    block = nn.TransformerEncoderLayer(WIDTH, HEADS, 8 * WIDTH, batch_first=True)
    whole, head = (
        Lambda(f, a=block).eval() for f in (lambda m, x: m.a(x), lambda m, x: m.a(x)[:, token])
    )
    data, test, flags = tokens(), tokens(3), ["--effort", "low"]
    qatc.quantize(whole, data, flags=flags)
    expected = qatc.run("int8.qatc", test)[0][:, token]
    qatc.quantize(head, data, flags=flags)
    assert torch.equal(qatc.run("int8.qatc", test)[0], expected)
    assert f"[1,1,{8 * WIDTH}]" in qatc("bench", "int8.qatc", "--seconds", 0.01, "--profile")
    for suffix in ("onnx", "pt"):
        qatc("convert", "int8.qatc", "-o", f"int8.{suffix}")
    assert least_sqnr([expected], in_onnx_runtime(test)) > 34
    assert least_sqnr([expected], outputs(torch.jit.load("int8.pt"), test)) > 34


def test_nan_spoils_its_own_token_alone(qatc):
    model = Lambda(lambda m, x: m.a(x / x[..., :1]), a=nn.Linear(WIDTH, 4))
    qatc.quantize(model, test := tokens())
    test[1, 2] = 0
    is_nan = qatc.run("int8.qatc", test)[0].isnan()
    assert is_nan[1, 2].all() and is_nan.sum() == 4


def test_a_scale_for_each_token_keeps_the_small_ones(qatc):
    model, data = nn.Sequential(nn.Linear(WIDTH, 8, bias=False)), tokens(32)
    small = data.abs().amax(2) < 5
    closeness = {}
    for scheme in ("static", "per-token"):
        qatc.quantize(model, data, flags=["--activations", scheme])
        closeness[scheme] = sqnr(
            outputs(model, data)[0][small], qatc.run("int8.qatc", data)[0][small]
        )
    assert closeness["per-token"] > 38 > closeness["static"] + 15


def test_stock_pytorch_rounds_tokens_as_the_runtime_does(qatc):
    model, data = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, 8)), tokens(32)
    qatc.quantize(model, data)
    qatc("convert", "int8.qatc", "-o", "int8.pt")
    assert sqnr(qatc.run("int8.qatc", data)[0], torch.jit.load("int8.pt")(data)) > 60


def test_the_integers_are_static_where_they_are_asked_for(qatc):
    model = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 8))
    qatc.quantize(model, data := tokens(), output="int8.npz")
    assert np.load("int8.npz")["1/bias"].dtype == np.int32
    qatc.quantize(model, data, flags=["--power-of-two-scales"])
    assert "per_token" not in qatc("dump", "int8.qatc")
    both = ["--power-of-two-scales", "--activations", "per-token"]
    assert "static" in qatc.refuses("prepare", "model.pt", "-o", "prepared.pt", *both)

    qatc.quantize(model, data)
    assert "--activations static" in qatc.call("convert", "int8.qatc", "-o", "int8.npz").stderr
    qatc("run", "int8.qatc", "--input", save(data), "-o", "seen.npz", "--intermediates")
    arrays, seen = np.load("int8.npz"), np.load("seen.npz")
    centred = seen["0.quantize/output"].astype(np.int32) - seen["0.quantize/zero_point"]
    sums = centred @ arrays["1/weight"].T
    assert np.array_equal(sums, seen["1/accumulator"])
    scaled = sums.astype(np.float32) * arrays["1/weight_scale"] * seen["0.quantize/scale"]
    assert np.array_equal(scaled + arrays["1/bias"], seen["output0"])


def test_a_tied_table_is_stored_once(qatc):
    model = nn.Sequential(nn.Embedding(2000, 64), nn.LayerNorm(64), nn.Linear(64, 2000, bias=False))
    model[2].weight = model[0].weight
    qatc.quantize(model, ids := torch.randint(2000, (16, 9)))
    assert os.path.getsize("int8.qatc") < 1.25 * 2000 * 64
    assert sqnr(outputs(model, ids)[0], qatc.run("int8.qatc", ids)[0]) > 35


def with_outliers(*shape):
    """Each row has two large values, in no fixed channel, so gains alone cannot help."""
    values = torch.randn(shape)
    for large in (40, -40):
        values.scatter_(-1, torch.randint(shape[-1], (*shape[:-1], 1)), large)
    return values


def table_with_outliers(rows, width):
    return nn.Embedding.from_pretrained(with_outliers(rows, width))


def tied_head():
    model = nn.Sequential(table_with_outliers(500, 64), nn.Linear(64, 500, bias=False))
    model[1].weight = model[0].weight
    return model


ROTATED = {
    "linear": lambda: (nn.Linear(64, 8), with_outliers(2, 16, 12, 64)),
    "conv": lambda: (
        Lambda(lambda m, x: m.b(m.a(x).mT), a=nn.Conv1d(64, 40, 3, padding=1), b=nn.Linear(40, 8)),
        with_outliers(2, 16, 12, 64).mT,
    ),
    "table": lambda: (
        Lambda(lambda m, x: m.b(m.a(x)), a=table_with_outliers(500, 64), b=nn.Linear(64, 8)),
        torch.randint(500, (2, 16, 12)),
    ),
    "tied table": lambda: (tied_head(), torch.randint(500, (2, 16, 12))),
}


@pytest.mark.parametrize("name", ROTATED)
def test_the_default_effort_rotates_outliers_away_and_exports(qatc, name):
    model, (calibration, test) = ROTATED[name]()
    for weight in filter(lambda each: each.requires_grad, model.parameters()):
        nn.init.normal_(weight, std=0.1)  # Uniform weights round better than trained ones do.
    (expected,), found = outputs(model.eval(), test), {}
    for effort in ("low", "normal"):
        qatc.quantize(model, calibration, flags=["--effort", effort], output=f"{effort}.qatc")
        (found[effort],) = qatc.run(f"{effort}.qatc", test)
    assert sqnr(expected, found["normal"]) > sqnr(expected, found["low"]) + 2
    assert "hadamard" in qatc("dump", "normal.qatc")
    assert os.path.getsize("normal.qatc") < os.path.getsize("low.qatc") + 4000
    flags = ["--isa", "scalar", "--threads", 1, "--batch-size", 1]
    assert torch.equal(qatc.run("normal.qatc", test, flags=flags)[0], found["normal"])
    for suffix in ("onnx", "pt"):
        qatc("convert", "normal.qatc", "-o", f"int8.{suffix}")
    assert sqnr(found["normal"], torch.jit.load("int8.pt")(test)) > 45
    assert sqnr(found["normal"], in_onnx_runtime(test)[0]) > 45


def test_tokens_without_outliers_are_not_rotated(qatc):
    qatc.quantize(nn.Linear(64, 8), torch.randn(16, 12, 64))
    assert "hadamard" not in qatc("dump", "int8.qatc")


def large_layers(gain=1):
    """Two large layers side by side. The result has `gain` times as much of the second."""
    model = Lambda(
        lambda m, x: m.quiet(x) + gain * m.loud(x.flip(-1)),
        quiet=nn.Linear(208, 128),
        loud=nn.Linear(208, 128),
    )
    for layer in (model.quiet, model.loud):
        nn.init.normal_(layer.weight, std=0.1)
    return model.eval()


def layers_with_7_bits(qatc, file="int8.qatc"):
    lines = qatc("dump", file).splitlines()
    tokens = [line.split()[0] for line in lines if "per_token, bits=7" in line]
    layers = [line for line in lines if any(f"quantized::linear({x}," in line for x in tokens)]
    return [line.split('at ["')[1].split('"')[0] for line in layers]


def test_large_layers_spend_what_tuning_won_on_a_bit_less_and_export(qatc):
    model, (calibration, test) = large_layers(), with_outliers(2, 8, 64, 208)
    (expected,), found = outputs(model, test), {}
    for effort in ("low", "normal"):
        qatc.quantize(model, calibration, flags=["--effort", effort], output=f"{effort}.qatc")
        (found[effort],) = qatc.run(f"{effort}.qatc", test)
    assert layers_with_7_bits(qatc, "low.qatc") == []
    assert sorted(layers_with_7_bits(qatc, "normal.qatc")) == ["loud", "quiet"]
    assert sqnr(expected, found["normal"]) > sqnr(expected, found["low"])
    flags = ["--isa", "scalar", "--threads", 1, "--batch-size", 1]
    assert torch.equal(qatc.run("normal.qatc", test, flags=flags)[0], found["normal"])
    for suffix in ("onnx", "pt"):
        qatc("convert", "normal.qatc", "-o", f"int8.{suffix}")
    # Stock PyTorch gives every token 8 bits.
    assert sqnr(expected, torch.jit.load("int8.pt")(test)) > sqnr(expected, found["normal"])
    assert sqnr(found["normal"], in_onnx_runtime(test)[0]) > 45


def test_a_small_gain_pays_only_for_the_layers_that_matter_least(qatc):
    # Inputs that vary together let learned rounding win a little, and leave nothing to rotate away.
    tokens = torch.randn(16, 64, 24) @ torch.randn(24, 208)
    qatc.quantize(large_layers(gain=30), tokens)
    assert layers_with_7_bits(qatc) == ["quiet"]


def test_a_model_that_stays_far_from_float_keeps_8_bits(qatc):
    model = large_layers(gain=-0.95)  # The two nearly cancel, which leaves the first one's error.
    model.loud.weight.data = model.quiet.weight.data.flip(-1)
    tokens, decibels = with_outliers(8, 64, 208), {}
    for effort in ("low", "normal"):
        qatc.quantize(model, tokens, flags=["--effort", effort, "--keep-float", "loud"])
        decibels[effort] = sqnr(outputs(model, tokens)[0], qatc.run("int8.qatc", tokens)[0])
    assert decibels["low"] + 5 < decibels["normal"] < 20
    assert layers_with_7_bits(qatc) == []


@pytest.mark.parametrize(
    "flags", [["--activations", "per-token"], ["--effort", "high"], ["--config", "fine.json"]]
)
def test_layers_keep_8_bits_where_accuracy_was_asked_for(qatc, flags):
    Path("fine.json").write_text('{"pair_safe_weights": false}')
    qatc.quantize(large_layers(), with_outliers(8, 64, 208), flags=flags)
    assert "bits=7" not in qatc("dump", "int8.qatc")


def test_a_weight_that_is_bundled_for_7_bits_stays_exact_for_a_layer_with_8(qatc):
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256))
    model[2].weight = nn.init.uniform_(model[0].weight, 0, 0.1)  # No product cancels another.
    Path("config.json").write_text('{"rules": [{"module": "0", "activation_bits": 7}]}')
    flags = ["--activations", "per-token", "--effort", "low", "--config", "config.json"]
    qatc.quantize(model, torch.rand(8, 5, 256) - 0.5, flags=flags)
    assert layers_with_7_bits(qatc) == ["0"]
    test = torch.rand(2, 5, 256)
    found = [qatc.run("int8.qatc", test, flags=["--isa", isa])[0] for isa in ("scalar", "sse4")]
    assert torch.equal(*found)


def test_an_rms_norm_and_its_rounding_are_one_kernel_and_export(qatc):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.RMSNorm(WIDTH, 0.5), nn.Linear(WIDTH, 8))
    model[1].weight.data.uniform_(0.5, 1.5)
    qatc.quantize(model, data := tokens(16))
    profile = qatc.json("bench", "int8.qatc", "--profile", "--json", "--seconds", 0.01)
    assert [layer["op"] for layer in profile["layers"][2:]] == ["layer_norm", "quantized::linear"]
    (found,) = qatc.run("int8.qatc", data)
    assert sqnr(outputs(model, data)[0], found) > 35
    for suffix in ("onnx", "pt"):
        qatc("convert", "int8.qatc", "-o", f"int8.{suffix}")
    assert sqnr(found, torch.jit.load("int8.pt")(data)) > 50
    assert sqnr(found, in_onnx_runtime(data)[0]) > 50


@pytest.mark.parametrize(
    "words, flags, int8_tables",
    [(4000, [], 1), (400, [], 2), (4000, ["--activations", "static"], 2)],
)
def test_a_table_that_would_save_no_room_stays_float(qatc, words, flags, int8_tables):
    model = Lambda(
        lambda m, ids: m.layer(m.words(ids) + m.types(ids % 2)),
        words=nn.Embedding(words, 8),
        types=nn.Embedding(2, 8),
        layer=nn.Linear(8, 8),
    )
    qatc.quantize(model, torch.randint(words, (16, 9)), flags=flags)
    assert qatc("dump", "int8.qatc").count("quantized::embedding") == int8_tables


def speech():
    def forward(m, x):
        x = F.gelu(m.b(F.gelu(m.a(x)))).mT
        return m.head(sdpa(x, x, x, dropout_p=0.0))

    return Lambda(
        forward,
        a=nn.Conv1d(1, 16, 5, 2),
        b=nn.Conv1d(16, 16, 3, padding=2, dilation=2),
        head=nn.Linear(16, 4),
    )


def test_the_windows_after_a_group_norm_are_read_from_one_transposed_copy(qatc):
    model, waves = speech().eval(), torch.randn(4, 1, 90)
    model.a, model.b = nn.Sequential(model.a, nn.GroupNorm(16, 16)), nn.Conv1d(16, 16, 3, 2)
    qatc.quantize(model, waves)
    flags = ["--input-shape", "1,1,90", "--profile", "--json", "--seconds", 0.01]
    kernels = [layer["kernel"] for layer in qatc.json("bench", "int8.qatc", *flags)["layers"]]
    assert kernels.count("transpose") == 2 and "gather" not in kernels
    assert sqnr(outputs(model, waves)[0], qatc.run("int8.qatc", waves)[0]) > 35


def vision():
    return Lambda(
        lambda m, x: m.head(m.norm(m.patches(x).flatten(2).mT)),
        patches=nn.Conv2d(3, 16, (4, 2), (4, 2), (0, 1), bias=False),
        norm=nn.LayerNorm(16),
        head=nn.Linear(16, 4),
    )


def test_a_scale_for_each_patch_keeps_the_faint_ones(qatc):
    model, images = vision().eval(), torch.randn(8, 3, 9, 10)
    images[:, :, 4:] /= 100
    qatc.quantize(model, images, flags=["--effort", "low"])
    found = qatc.run("int8.qatc", images)
    assert least_sqnr(outputs(model, images), found) > 35
    for suffix in ("onnx", "pt"):
        qatc("convert", "int8.qatc", "-o", f"int8.{suffix}")
    assert least_sqnr(found, in_onnx_runtime(images)) > 45
    assert least_sqnr(found, outputs(torch.jit.load("int8.pt"), images)) > 45


@pytest.mark.parametrize(("build", "shape"), [(speech, (1, 21)), (vision, (3, 9, 10))])
def test_training_simulates_each_token_and_window(qatc, build, shape):
    model, x = build().eval(), torch.randn(32, *shape)
    qatc("prepare", trace(model, x), "--qat", "--activations", "per-token", "-o", "prepared.pt")
    prepared = torch.jit.load("prepared.pt")
    prepared(x).square().sum().backward()
    assert all(each.grad.any() for each in prepared.parameters())
    qatc("convert", "prepared.pt", "-o", "int8.qatc")
    assert "conv2d" not in qatc("dump", "int8.qatc")
    (found,) = qatc.run("int8.qatc", x)
    assert sqnr(found, outputs(prepared.eval(), x)[0]) > sqnr(found, outputs(model, x)[0]) + 15


def test_attention_runs_in_float_for_a_rule_and_for_the_comparison(qatc):
    Path("config.json").write_text('{"rules": [{"op": "matmul", "keep_float": true}]}')
    model, waves = speech().eval(), torch.randn(8, 1, 21)
    assert (
        "quantized::attention"
        not in qatc.quantize(model, waves, flags=["--config", "config.json"])["int8_ops"]
    )
    qatc.quantize(model, waves, flags=["--val", save(waves, path="val.npz")])
    qatc("quantize", "model.pt", "--calib", "val.npz", "-o", "int8.qatc", "--report", "page.html")
    assert "a scale for each token" in Path("page.html").read_text()
