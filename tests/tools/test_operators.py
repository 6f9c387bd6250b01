"""Every entry of the importer table gives LibTorch's result, on the runtime alone.

The functions of a family are the outputs of one model, because a process takes a second to start.
"""

import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from torch import nn

SCALE = torch.tensor([0.5, -2.0, 3.0, 1.5])


def written(x):
    y = x.clone()
    y[:, 1] = 0
    y[:, 2:, ::2].copy_(x[:, :1, ::2] * 2)
    y[..., -1].add_(x[..., 0])
    y.permute(0, 2, 3, 1)[:, 1:3].fill_(7)
    return y


# Each takes [batch, 4, height, width].
FAMILIES = {
    "functions": lambda x: [
        *(f(x * 3) for f in (F.silu, F.gelu, F.mish, F.hardswish, F.hardsigmoid, F.selu, F.elu)),
        *(
            f(x * 3)
            for f in (torch.erf, torch.exp, torch.tanh, torch.sigmoid, torch.sin, torch.cos)
        ),
        *(f(x * 3) for f in (torch.abs, torch.sign, torch.neg, torch.square, torch.reciprocal)),
        *(f(x * 4) for f in (torch.floor, torch.ceil, torch.round, torch.trunc)),
        *(f(x.abs() + 0.1) for f in (torch.log, torch.sqrt, torch.rsqrt)),
        *(x.abs() ** p for p in (2, 3, 0.5, -0.5, -1, 1.7)),
        *(F.gelu(x, approximate="tanh"), F.celu(x, 0.5), F.softplus(x * 9, 2, 5), F.glu(x, 1)),
        *(F.leaky_relu(x, 0.2), F.hardtanh(x), F.threshold(x, 0.5, -3), F.prelu(x, SCALE)),
        *(x.clamp(max=0.3), x.clamp(1, -1), x.clamp(min=x[:, :1]), torch.tanh(x * 1e-4)),
    ],
    "arithmetic": lambda x: [
        *(x + 2, 2 - x, x * 0.3, x / 7, 3 / x, x - x[:1], 2**x, x / x.size(2)),
        *(x * SCALE.view(4, 1, 1), x - SCALE.view(1, 4, 1, 1), x / SCALE.view(4, 1, 1)),
        *(SCALE.view(4, 1, 1) - x, x * x[:, :1], x[:, :, :1] + x[..., :1], x / x[0, 0]),
        *(x.movedim(1, -1) * SCALE, torch.add(x, x[:, :1], alpha=-3), x.maximum(x[:, :1])),
        *(x.minimum(x.flip(1)), torch.addcmul(x, x, x[:, :1], value=2), x.lerp(x.flip(2), 0.3)),
        *(
            torch.addcdiv(x, x, x.abs() + 1),
            torch.where(x > 0, x, -1.0),
            torch.where(x > 0, 2.0, x),
            torch.where(x > 0, 2.0, -1.0),
            x.masked_fill(x <= x[:1], 9),
        ),
        *((x > 0) & (x < 1), ~(x >= 0) | (x == x[:1]), (x != 0) ^ (x > 1), (x * 9).long() * 3 - 1),
        *((x > 0).float(), -(x * 5).int(), (x * 5).long().clamp(-2, 3), x.double().float()),
        *((x * 5).int().abs(), (x * 5).long().min((x[:, :1] * 9).long()), x.diff(dim=1)),
        (x * 9).long().diff(prepend=x[..., :1].long(), append=x[..., :2].long()),
    ],
    "reductions": lambda x: [
        *(x.sum(1), x.sum((0, 2), keepdim=True), x.mean((1, 2)), x.mean(-1), x.amax((2, 3))),
        *(x.amin(2), *x.max(1), x.argmin(-1), x.argmax(1, keepdim=True), x.max(x.flip(1))),
        *(x.norm(dim=1), x.norm(1, (2, 3)), x.var(1), x.std((2, 3), unbiased=False)),
        *(*torch.var_mean(x, 2), F.normalize(x), (x > 0).sum(1), (x > 1).any(1), (x > -1).all(2)),
        *(x.softmax(axis) for axis in range(4)),
        *((x * 50).log_softmax(-1), F.group_norm(x, 2, SCALE, -SCALE), F.instance_norm(x)),
        *(F.layer_norm(x.movedim(1, -1), (4,), SCALE, SCALE), F.layer_norm(x, x.shape[1:])),
        *(x.cumsum(1), (x > 0).cumsum(3)),
        F.rms_norm(x.movedim(1, -1), (4,), SCALE),
    ],
    "movement": lambda x: [
        *(x[:, 1:3, ::2, -5:-1], x[:, -1], x[..., None, 2], x.narrow(2, -3, 2), x.mT, x.flip(1, 3)),
        *(
            *x.chunk(2, 1),
            *x.split([1, 3], 1),
            *x.split(3, 1),
            *x.unbind(1),
            x.roll((2, -3), (2, 3)),
        ),
        *(
            F.pad(x, (1, 2, 3, 0), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(F.pad(x, (-1, 2, 0, 0, 1, 0), value=-4), F.pad(F.pad(x, (1, 1)), (2, 0), value=1)),
        *(x.unfold(2, 3, 2), x.repeat(1, 2, 1, 3), x.tile(2), x.repeat_interleave(2, 1)),
        *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)),
        *(x[:, :1].expand(-1, 3, -1, -1), x[:, :1].expand_as(x), torch.stack([x, -x], 2)),
        *(x.unflatten(1, (2, -1)).permute(0, 4, 2, 3, 1).reshape(x.size(0), 8, -1), written(x)),
    ],
    "indexing": lambda x: [
        *(
            x[:, [2, 0, -1]],
            x[:, :, [[0], [3]], [1, 2]],
            x.index_select(2, torch.tensor([1, 1, 4])),
        ),
        *(x.gather(1, x.argmax(1, keepdim=True)), x.tril(), x.triu(1), x + torch.arange(x.size(3))),
        *(x.new_ones(x.size(0), 2), torch.zeros_like(x) + x, torch.full((x.size(0), 3), 2.5)),
    ],
    "products": lambda x: [
        *(x @ x.mT, x[:, :1] @ x.mT, x.movedim(1, -1) @ SCALE, SCALE @ x.movedim(1, -2)),
        *(
            x.movedim(1, -1) @ SCALE.outer(SCALE),
            torch.baddbmm(x[:, 0], x[:, 1] @ x[:, 2].mT, x[:, 3], alpha=2),
        ),
        *(torch.einsum("bchw,bdhw->bdc", x, x), torch.einsum("...ij,...kj->...ik", x, x)),
        F.linear(x, x[0, 0], x[0, 1, :, 0]),
        F.scaled_dot_product_attention(x, x.flip(1), x, is_causal=True),
        F.scaled_dot_product_attention(x, x, x, (x @ x.mT)[:, :1] > 9, scale=0.2),
    ],
    "pooling": lambda x: [
        *(
            F.adaptive_max_pool2d(x, (3, 2)),
            F.adaptive_avg_pool2d(x, (None, 1)),
            F.lp_pool2d(x, 2, 2),
        ),
        *(F.avg_pool2d(x, x.shape[2:]), F.avg_pool2d(x, 3, 2, 1, divisor_override=2)),
        *(
            F.max_pool1d(x[:, :, 0], 3, 2, 1),
            F.avg_pool1d(x[:, :, 0], 2),
            F.adaptive_avg_pool1d(x[:, :, 0], 3),
        ),
        *(
            F.max_pool3d(x[:, None], (2, 3, 2), 2, 1, ceil_mode=True),
            F.adaptive_avg_pool3d(x[:, None], 3),
        ),
        F.avg_pool3d(x[:, None], 3, 2, 1, count_include_pad=False),
    ],
    "resizing": lambda x: [
        *(
            F.interpolate(y, mode=mode, **size)
            for size in ({"scale_factor": 1.7}, {"scale_factor": 0.6}, {"size": 7})
            for y, modes in (
                (x[:, :, 0], ("nearest", "linear")),
                (x, ("nearest-exact", "bicubic")),
                (x[:, None], ("nearest", "nearest-exact", "trilinear")),
            )
            for mode in modes
        ),
        *(F.interpolate(x, (5, 19), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")),
        *(
            F.interpolate(x, (5, 19), mode="bicubic", align_corners=True),
            F.interpolate(x, 3, mode="area"),
        ),
        *(
            F.grid_sample(x, x[:, :2].permute(0, 3, 2, 1), mode, padding, align_corners)
            for mode in ("bilinear", "nearest")
            for padding in ("zeros", "border", "reflection")
            for align_corners in (False, True)
        ),
    ],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_libtorchs_results_at_another_shape(qatc, family):
    # The conv leaves its result channels-last, and the input is not.
    both = lambda m, x: (*FAMILIES[family](x), *FAMILIES[family](m.same(x)))  # noqa: E731
    model = Lambda(both, same=nn.Conv2d(4, 4, 1, bias=False))
    nn.init.dirac_(model.same.weight)
    calibration, other = torch.randn(2, 4, 8, 6), torch.randn(3, 4, 10, 18)
    qatc.quantize(model, calibration, flags=["--keep-float", "*", "--standalone"])
    results = qatc.run("int8.qatc", other)
    pairs = zip(outputs(model, other), results, strict=True)
    assert [i for i, (e, a) in enumerate(pairs) if e.dtype != a.dtype or not sqnr(e, a) > 100] == []
    plain = qatc.run("int8.qatc", other, flags=["--isa", "scalar", "--threads", 1])
    assert all(map(torch.equal, plain, results))


def block(conv, norm):
    return nn.Sequential(conv, norm(conv.out_channels), nn.ReLU())


CONVOLUTIONS = {
    1: lambda: [
        nn.Conv1d(4, 6, 5, 2, 3, 2),
        nn.Conv1d(6, 6, 4, padding="same", groups=6),
        nn.ConvTranspose1d(6, 4, 4, 3, 1, 2),
    ],
    2: lambda: [
        nn.ConvTranspose2d(4, 6, 2, 2),
        nn.Conv2d(6, 6, (2, 4), padding="same"),
        nn.ConvTranspose2d(6, 4, (3, 5), (2, 1), (2, 3), (1, 0), groups=2, dilation=(1, 2)),
        nn.Conv2d(4, 4, 3, 2, 1, padding_mode="circular"),
        nn.ConvTranspose2d(4, 4, (1, 3), (3, 2), 0, (2, 1), dilation=(1, 3)),
    ],
    3: lambda: [
        nn.Conv3d(4, 6, (3, 2, 3), (2, 1, 1), 1),
        nn.Conv3d(6, 4, 2, groups=2, dilation=2),
        nn.ConvTranspose3d(4, 4, 3, 2, 1, 1),
    ],
}


@pytest.mark.parametrize("axes", CONVOLUTIONS)
def test_convolutions_of_every_kind_fuse_train_and_run_in_int8(qatc, axes):
    norm = getattr(nn, f"BatchNorm{axes}d")
    model = nn.Sequential(*(block(conv, norm) for conv in CONVOLUTIONS[axes]()))
    calibration, other = torch.randn(16, 4, *[8] * axes), torch.randn(3, 4, *range(7, 7 + axes))
    for _ in range(30):
        outputs(model, calibration)
    (expected,) = outputs(model.eval(), other)
    qatc.quantize(model, calibration, flags=["--keep-float", "*", "--standalone"])
    assert sqnr(expected, qatc.run("int8.qatc", other)[0]) > 100

    report = qatc.quantize("model.pt", calibration, flags=["--standalone"])
    assert report["int8_mac_fraction"] == 1 and report["int8_ops"]["quantized::conv2d_relu"] == len(
        model
    )
    assert sqnr(expected, qatc.run("int8.qatc", other)[0]) > 20
    qatc.quantize("model.pt", calibration, output="int8.pt")
    assert sqnr(expected, qatc.run("int8.pt", other)[0]) > 20
    assert_training_predicts_int8(qatc, calibration)


def assert_training_predicts_int8(qatc, *inputs):
    qatc("prepare", "model.pt", "--qat", "-o", "prepared.pt")
    prepared = torch.jit.load("prepared.pt")
    prepared(*inputs).square().mean().backward()
    assert all(p.grad is not None for p in prepared.parameters())
    prepared.eval().save("prepared.pt")
    qatc("convert", "prepared.pt", "-o", "trained.qatc")
    assert sqnr(outputs(prepared, *inputs)[0], qatc.run("trained.qatc", *inputs)[0]) > 40


class Encoder(nn.Module):
    def __init__(self, norm_first):
        super().__init__()
        self.words = nn.Embedding(2000, 32, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(
            32, 4, 64, 0.0, "gelu", batch_first=True, norm_first=norm_first
        )
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)

    def forward(self, words, mask):
        x = self.layer(self.words(words), src_key_padding_mask=mask == 0)
        return self.attention(x, x, x, key_padding_mask=mask == 0)[0]


def sentences(count, length):
    mask = torch.arange(length) < torch.randint(2, length + 1, (count, 1))
    return torch.randint(1, 2000, (count, length)) * mask, mask.long()


@pytest.mark.parametrize("form", ["traced", "traced_without_gradients", "scripted"])
def test_a_transformer_with_a_mask_runs_in_int8_at_any_length(qatc, form):
    model, calibration, other = (
        Encoder(form == "scripted").eval(),
        sentences(64, 12),
        sentences(3, 17),
    )
    with torch.set_grad_enabled(form == "traced"):
        torch.jit.script(model).save("model.pt") if form == "scripted" else trace(
            model, *calibration
        )
    flags = ["--standalone", "--activations", "static"]
    assert (
        qatc.quantize("model.pt", *calibration, flags=flags)["int8_ops"]["quantized::matmul"] == 4
    )
    assert sqnr(outputs(model, *other)[0], qatc.run("int8.qatc", *other)[0]) > 24
    report = qatc.quantize("model.pt", *calibration, flags=["--standalone"])
    assert report["int8_mac_fraction"] == 1 and report["int8_ops"]["quantized::attention"] == 2
    assert (
        report["int8_ops"]["quantized::embedding"] == 1 and report["output_bytes"] < 2000 * 32 * 2
    )
    assert sqnr(outputs(model, *other)[0], qatc.run("int8.qatc", *other)[0]) > 28
    if form == "traced":
        assert_training_predicts_int8(qatc, *calibration)
        other[0][1, 0] = 2000
        message = qatc.refuses("run", "int8.qatc", "--input", save(*other), "-o", "out.npz")
        assert "words" in message and "index 2000 is outside its 2000 entries" in message


def test_a_split_into_another_number_of_pieces_is_refused(qatc):
    qatc.quantize(Lambda(lambda m, x: sum(x.split(2, 1))), torch.randn(2, 4))
    assert "another path" in qatc.refuses(
        "run", "int8.qatc", "--input", save(torch.randn(2, 6)), "-o", "out.npz"
    )
