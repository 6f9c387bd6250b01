"""Every entry of the importer table gives LibTorch's result, on the runtime alone.

The functions of a family are the outputs of one model, because a process takes a second to start.
"""

import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from torch import nn

SCALE = torch.tensor([0.5, -2.0, 3.0, 1.5])
ORDER, FLAGS = torch.tensor([2, 0, 3, 3]), torch.tensor([True, False, False, True])


def written(x):
    y = x.clone()
    y[:, 1] = 0
    y[:, 2:, ::2].copy_(x[:, :1, ::2] * 2)
    y[..., -1].add_(x[..., 0])
    y.permute(0, 2, 3, 1)[:, 1:3].fill_(7)
    rows = torch.meshgrid(y[0, 0, 0], y[0, 0, 4], indexing="ij")[1]
    return y.mul_(2) + rows[0]


def assigned(x):
    y, z = x.clone(), x.flip(1)
    y[y.abs() > 1] = 1.0
    y[z > 0.5] = z[z > 0.5].tanh() * 2
    y[x.sum(-1) > 2] *= -3
    y[:, x[0] < -1] = 0
    y[:, FLAGS] += 1
    y[:, ORDER[:3], :, ORDER[1:]] = x[:, 0, :, 0]
    return y


def scattered(x):
    places = (x.flip(2) * 9).long() % 4
    return [
        *(x.index_add(1, ORDER, x, alpha=0.5), x.index_fill(2, ORDER - 2, 7), assigned(x)),
        *(x.index_copy(1, ORDER[:2], x[:, 2:]), x.scatter(1, places[:, :1], 9)),
        x.index_put((ORDER % 2, ORDER), x[0, 0], accumulate=True),
        *(x.scatter(3, places[:, :2, :, :1], -x), x.scatter_add(1, places, x)),
        *(
            x.scatter_reduce(2, places, -x, how, include_self=own)
            for how in ("sum", "mean", "amax", "amin")
            for own in (False, True)
        ),
    ]


def bags(x):
    ids, table = (x.flatten(1) * 9).long() % 4, SCALE.outer(SCALE.flip(0))
    flat, starts = ids.flatten(), torch.tensor([0, 3, 3, 4, 20])
    return [
        *(
            F.embedding_bag(flat, table, starts, mode=mode, padding_idx=padding)
            for mode in ("sum", "mean", "max")
            for padding in (None, 1)
        ),
        F.embedding_bag(ids, table, mode="sum", per_sample_weights=x.flatten(1)),
        F.embedding_bag(flat[:20], table, starts, include_last_offset=True),
    ]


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
        *(f(x.abs() + 0.1) for f in (torch.log, torch.log2, torch.log10, torch.log1p)),
        *(f(x.abs() + 0.1) for f in (torch.sqrt, torch.rsqrt)),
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
    "division": lambda x: [
        *(
            result
            for y in (x * 9, (x * 9).long())
            for by in (3, -2, y.flip(1).abs() + 1)
            for result in (y // by, y % by, y.fmod(by), y.div(by, rounding_mode="trunc"))
        ),
        *(f((x * 9).abs().to(torch.uint8)) for f in (lambda y: y < -3, lambda y: y.clamp(max=-3))),
        *((x > 0) * 2.5, (x * 9).abs().to(torch.uint8) / 255.0, x.flatten(2).argmax(2) // 6),
        *(
            f(x.round().sign() / x.flip(1).round())
            for f in (torch.isnan, torch.isinf, torch.isfinite)
        ),
        torch.nan_to_num(x.round() / x.flip(1).round(), 5, 7, -7),
        F.pad(x, [torch.div(x.size(2) - x.size(3) + 1, 2, rounding_mode="trunc"), 0]),
    ],
    "scattering": scattered,
    "bags": bags,
    "ranking": lambda x: [
        F.adaptive_max_pool2d(x.round(), (3, 4), return_indices=True)[1],
        *(*x.topk(3), *x.topk(2, 1, largest=False), *x.sort(2, descending=True), x.argsort(0)),
        *(x.round().long().sort(stable=True, dim=3)[1], x.topk(x.size(2) // 2, 2)[0]),
        *F.max_pool2d(x.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
        *F.max_pool2d(x, 2, (1, 3), 1, dilation=2, return_indices=True),
        *F.max_pool3d(x[:, None].round(), 2, return_indices=True),
        torch.ops.aten.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), [20, 20]),
    ],
    "reductions": lambda x: [
        *(
            (x * 3).detach().sum(1, dtype=torch.int64),
            (x * 9).int().sum((0, 2)),
            (x > 0).any(dim=()),
        ),
        F.instance_norm(x, SCALE, SCALE.abs(), -SCALE, SCALE, use_input_stats=False),
        *(x.sum(1), x.sum((0, 2), keepdim=True), x.mean((1, 2)), x.mean(-1), x.amax((2, 3))),
        *(x.flatten(0, 2)[:11].sum(-1), x.flatten(0, 2)[:11].amax(-1)),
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
        *(F.pad(x, (-1, 2, 3, -2), "circular"), F.pad(x, (-3, 2, 5, -4), "reflect")),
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
        *(x[:, FLAGS], x[ORDER % 2, :, ORDER], *torch.meshgrid(x[0, 0, 0], SCALE, indexing="xy")),
        *torch.meshgrid(torch.arange(x.size(2)), torch.arange(x.size(3)), indexing="ij"),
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
        F.interpolate(x[:, :, 0], scale_factor=2.05),
        F.interpolate(x, scale_factor=1.05, mode="bilinear", antialias=True),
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


def test_grouped_convolutions_and_channel_shuffles_give_the_scalar_bits(qatc):
    def forward(m, x):
        shuffled = F.channel_shuffle(m.grouped(m.stem(x).relu()), 3)
        framed = F.pad(shuffled[:, 5:], (1, 0, 0, 2))
        return m.head(framed), m.narrow(F.max_pool2d(shuffled[:, ::2], 2))

    model = Lambda(
        forward,
        stem=nn.Conv2d(3, 48, 1),
        grouped=nn.Conv2d(48, 48, 3, padding=1, groups=12),
        head=nn.Conv2d(43, 8, 1),
        narrow=nn.Conv2d(24, 8, 1),
    )
    other = torch.randn(2, 3, 9, 7)
    qatc.quantize(model, torch.randn(16, 3, 8, 8), flags=["--standalone"])
    flags = ["--input-shape", "2,3,9,7", "--profile", "--json", "--seconds", 0.01]
    layers = qatc.json("bench", "int8.qatc", *flags)["layers"]
    assert {"grouped", "shuffle"} <= {layer["kernel"] for layer in layers}
    results = qatc.run("int8.qatc", other)
    assert all(sqnr(e, a) > 20 for e, a in zip(outputs(model, other), results, strict=True))
    assert all(map(torch.equal, qatc.run("int8.qatc", other, flags=["--isa", "scalar"]), results))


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


def assert_training_predicts_int8(qatc, *inputs, flags=()):
    qatc("prepare", "model.pt", "--qat", "-o", "prepared.pt", *flags)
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


@pytest.mark.parametrize("form", ["traced", "scripted"])
def test_an_encoder_on_its_nested_tensor_path_needs_no_libtorch(qatc, form):
    class Padded(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16))

        def forward(self, x, padding):
            return self.encoder(x, src_key_padding_mask=padding)

    def batch(count, length):
        return torch.randn(count, length, 16), sentences(count, length)[1] == 0

    model, calibration, other = Padded().eval(), batch(16, 8), batch(3, 11)
    with torch.no_grad():
        torch.jit.script(model).save("model.pt") if form == "scripted" else trace(
            model, *calibration
        )
    assert qatc.quantize("model.pt", *calibration, flags=["--standalone"])["int8_mac_fraction"] == 1
    assert sqnr(outputs(model, *other)[0], qatc.run("int8.qatc", *other)[0]) > 30


def test_tables_read_by_a_bag_or_by_indexing_are_int8_and_buffers_are_not(qatc):
    model = Lambda(
        lambda m, ids: (m.bag(ids), m.weights[ids - 250], m.angles[ids]),
        bag=nn.EmbeddingBag(500, 32),
        weights=nn.Parameter(torch.randn(500, 32)),
        angles=nn.Buffer(torch.randn(500, 32)),
    )
    ids = torch.randint(500, (16, 9))
    report = qatc.quantize(model, ids, flags=["--standalone"])
    assert report["int8_ops"]["quantized::embedding"] == 2
    bag, weights, angles = map(sqnr, outputs(model, ids), qatc.run("int8.qatc", ids))
    assert bag > 40 and weights > 40 and angles == float("inf")


def test_a_split_into_another_number_of_pieces_is_refused(qatc):
    qatc.quantize(Lambda(lambda m, x: sum(x.split(2, 1))), torch.randn(2, 4))
    assert "another path" in qatc.refuses(
        "run", "int8.qatc", "--input", save(torch.randn(2, 6)), "-o", "out.npz"
    )
