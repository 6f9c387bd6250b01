"""In eval mode a prepared model gives what its int8 model gives."""

import re

import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, sqnr
from support import block, share_of_equal_rows, train
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


def gated(m, x):
    x = F.silu(m.a(x))
    x = x * m.gate(x.mean((2, 3), keepdim=True)).sigmoid()
    up = F.interpolate(F.max_pool2d(x, 2), scale_factor=2.0, mode="bilinear")
    return m.b(torch.cat([x, up], 1))


def in_place(m, x):
    y = m.a(x)
    z = m.b(y)
    z += y
    z[:, :2] *= 2
    return m.b(z.relu_())


def by_hand(m, x):
    q, k, v = m.qkv(m.norm(x)).chunk(3, -1)
    return m.out(x + (q @ k.mT / 3).softmax(-1) @ v)


def fused(m, x):
    q, k, v = m.qkv(x).unflatten(-1, (6, 4)).transpose(1, 2).chunk(3, 1)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1 * m.training)
    return m.out(y.transpose(1, 2).flatten(2))


def attention(function):
    return Lambda(function, norm=nn.LayerNorm(8), qkv=nn.Linear(8, 24), out=nn.Linear(8, 3))


IMAGE, TOKENS = (3, 6, 6), (5, 8)
MODELS = {
    "gates and cat": (
        lambda: Lambda(gated, a=block(3, 8), gate=nn.Conv2d(8, 8, 1), b=block(16, 4)),
        IMAGE,
    ),
    "in place": (lambda: Lambda(in_place, a=block(3, 4), b=nn.Conv2d(4, 4, 1)), IMAGE),
    "norm first": (
        lambda: nn.Sequential(nn.BatchNorm2d(3), nn.ReLU6(), nn.Conv2d(3, 6, 3, groups=3)),
        IMAGE,
    ),
    "transposed": (
        lambda: nn.Sequential(nn.ConvTranspose2d(3, 4, 3, 2), nn.BatchNorm2d(4), block(4, 2)),
        IMAGE,
    ),
    "reflected": (
        lambda: nn.Sequential(block(3, 4), nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")),
        IMAGE,
    ),
    "conv1d": (
        lambda: nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Conv1d(4, 2, 1)),
        TOKENS,
    ),
    "conv3d": (
        lambda: nn.Sequential(
            *(nn.Conv3d(2, 4, 3, padding=1, bias=False), nn.BatchNorm3d(4), nn.ReLU()),
            *(nn.Conv3d(4, 4, 3, 2, 1), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(4, 3)),
        ),
        (2, 4, 4, 4),
    ),
    "linear and norm": (
        lambda: nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 2)),
        (8,),
    ),
    "attention by hand": (lambda: attention(by_hand), TOKENS),
    "fused attention": (lambda: attention(fused), TOKENS),
    "encoder layer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), TOKENS),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_layer(package, name):
    make, shape = MODELS[name]
    x = torch.randn(32, *shape)
    prepared = train(package.prepare_qat_fx(make(), package.QConfig(5, 5), x[:1]), x).eval()
    int8 = package.convert_fx(prepared)
    assert share_of_equal_rows(prepared, int8, x) > 0.8
    prepared.disable_fake_quant()
    assert share_of_equal_rows(prepared, int8, x) < 0.2


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: nn.LSTM(8, 9, 2, True, True, 0.1, True, 4), lambda m, x: m.layer(x)[0]),
        (lambda: nn.GRUCell(8, 6), lambda m, x: m.layer(x[:, 1], m.layer(x[:, 0]))),
    ],
    ids=["layer", "cell"],
)
def test_a_recurrent_layer_trains_with_rounded_weights(package, make, call):
    x = torch.randn(32, *TOKENS)
    prepared = package.prepare_qat_fx(Lambda(call, layer=make()), package.QConfig(3), x[:2])
    int8 = package.convert_fx(train(prepared, x).eval())
    assert sqnr(prepared(x), int8(x)) > 35
    prepared.disable_fake_quant()
    assert sqnr(prepared(x), int8(x)) < 25


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_bits": 4, "activation_bits": 4},
        {"per_channel_weights": False, "observer": "min_max"},
        {"power_of_two_scales": True, "observer": "learned"},
        {"symmetric": True},
    ],
    ids=str,
)
def test_each_scheme_on_a_trained_network(package, network, fashion, settings):
    images = fashion[0][:200]
    prepared = package.prepare_qat_fx(network, package.QConfig(**settings), images[:2])
    train(prepared, images[:32], steps=2).freeze_bn_stats()
    train(prepared, images[:32], steps=1).eval()
    int8 = package.convert_fx(prepared)
    assert share_of_equal_rows(prepared, int8, images) > 0.5
    assert (prepared(images).argmax(1) == int8(images).argmax(1)).float().mean() >= 0.99


def test_the_package_and_the_command_quantize_alike(package, qatc, network, fashion):
    images = fashion[0][:32]
    prepared = train(package.prepare_qat_fx(network, package.QConfig(), images), images)
    prepared.save("trained.pt")
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    assert torch.equal(qatc.run("int8.qatc", images)[0], package.convert_fx(prepared)(images))
    simulated = qatc.run("trained.pt", images)[0]
    assert share_of_equal_rows(prepared.eval(), lambda _: simulated, images) > 0.5


def test_a_layer_that_training_never_runs_stays_float(package):
    model = Lambda(
        lambda m, x: m.a(x) if m.training else m.b(m.a(x).softmax(1)), a=block(3, 4), b=block(4, 2)
    )
    images = torch.randn(16, 3, 6, 6)
    prepared = train(package.prepare_qat_fx(model, package.QConfig(), images), images).eval()
    with pytest.warns(UserWarning, match="float"):
        int8 = package.convert_fx(prepared)
    assert len(re.findall("quantized::conv2d", package.dump(int8))) == 1
    assert share_of_equal_rows(prepared, int8, images) > 0.8


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("name", ["gates and cat", "transposed", "encoder layer"])
def test_a_step_reads_no_value_on_the_host(package, name, bits):
    """A tensor on the meta device has no values to read, and mixes with none on the CPU."""
    make, shape = MODELS[name]
    x = torch.randn(4, *shape)
    prepared = package.prepare_qat_fx(make(), package.QConfig(bits, bits), x).to("meta")
    train(prepared, x.to("meta"), steps=2).freeze_bn_stats()
    train(prepared, x.to("meta"), steps=1).disable_observer()
    assert train(prepared, x.to("meta"), steps=1).eval()(x.to("meta")).is_meta
    assert all(x.is_meta for x in (*prepared.parameters(), *prepared.buffers()))


class DividingAsCuda(TorchDispatchMode):
    """CUDA multiplies by the reciprocal of a divisor that is on the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.div.Tensor and isinstance(args[1], (int, float)):
            return args[0] * (1 / args[1])
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("top", [15, 255])
def test_a_range_rounds_the_same_with_cudas_division(package, top, symmetric):
    from qatc import _fake_quant as formulas

    ends = torch.rand(500) * 8
    bounds = torch.stack([-ends, ends])

    def results():
        static = formulas.quantization(bounds, top, False, symmetric)
        return (
            *static,
            formulas.fake_quant_tokens(bounds.T, top),
            formulas.fake_quant_values(bounds),
        )

    with DividingAsCuda():
        actual = results()
    assert all(map(torch.equal, results(), actual))


needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "load"), reason="needs TorchScript")


@needs_torchscript
def test_a_traced_model_computes_with_sizes(package):
    model = Lambda(lambda m, x: m.a(x) + torch.arange(x.size(1) + 2), a=nn.Linear(3, 5))
    x = torch.randn(16, 3)
    prepared = package.prepare_qat_fx(torch.jit.trace(model, x), package.QConfig(), x)
    assert sqnr(model(x), prepared(x)) > 30


@needs_torchscript
def test_a_traced_model_in_half_precision_calibrates(package):
    model, x = nn.Sequential(nn.Linear(3, 5)).half(), torch.randn(16, 3).half()
    assert sqnr(model(x), package.quantize(torch.jit.trace(model, x), [x])(x)) > 30
