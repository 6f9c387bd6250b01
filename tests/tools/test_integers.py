"""`-o params.npz`, `run --intermediates` and `--power-of-two-scales`.

`recompute` is written from docs/integers.md and docs/arithmetic.md, and uses NumPy alone.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn


def shifted(integers, shift):
    """integers / 2^shift, rounded half to even."""
    integers, shift = integers << np.maximum(-shift, 0), np.maximum(shift, 0).astype(np.int64)
    whole = integers >> shift
    twice_rest = 2 * (integers - (whole << shift))
    return whole + (twice_rest + (whole & 1) > 1 << shift)


class Layer:
    def __init__(self, params, name, values):
        self.arrays = {k.split("/")[1]: v for k, v in params.items() if k.startswith(name + "/")}
        self.operands = [values[x] for x in self["inputs"]]
        zero_points = [params.get(f"{x}/zero_point", 0) for x in self["inputs"]]
        self.centred = [np.int64(x) - z for x, z in zip(self.operands, zero_points)]

    def __getitem__(self, key):
        return self.arrays[key]

    def windows(self, image, kernel):
        (y, x), (down, right) = self["padding"], self["stride"]
        padded = np.pad(image, [(0, 0), (0, 0), (y, y), (x, x)])
        return sliding_window_view(padded, kernel, (2, 3))[:, :, ::down, ::right]

    def accumulator(self):
        """With the channels last."""
        weight = np.int64(self["weight"])
        if weight.ndim == 2:
            return self.centred[0] @ weight.T + self["bias"]
        windows = np.split(self.windows(self.centred[0], weight.shape[2:]), self["groups"], 1)
        parts = zip(windows, np.split(weight, self["groups"]))
        sums = [np.tensordot(x, w, [(1, 4, 5), (1, 2, 3)]) for x, w in parts]
        return np.concatenate(sums, -1) + self["bias"]

    def narrow(self, x):
        return np.clip(np.rint(x) + self["zero_point"], *self["clamp"]).astype(np.uint8)

    def compute(self, by_shifts):
        op, m = str(self["op"]).removeprefix("quantized::"), self.arrays.get("multiplier")
        floats = [np.float32(x) for x in self.centred]
        match op:
            case "quantize":
                return self.narrow(self.operands[0] * m[0])
            case "conv2d" | "linear":
                acc = self.accumulator()
                if "scale" not in self.arrays:
                    result = np.clip(np.float32(acc) * m, *self["clamp"])
                else:
                    result = self.narrow(
                        shifted(acc, self["shift"]) if by_shifts else np.float32(acc) * m
                    )
                return np.moveaxis(result, -1, 1) if op == "conv2d" else result
            case "add" if by_shifts:
                most = self["shift"].max()
                terms = [x << most - shift for x, shift in zip(self.centred, self["shift"])]
                return self.narrow(shifted(sum(terms), most))
            case "add":
                return self.narrow(floats[0] * m[0] + floats[1] * m[1])
            case "mul":
                return self.narrow(floats[0] * (floats[1] * m[0]))
            case "cat":
                return np.concatenate([self.narrow(x * y) for x, y in zip(floats, m)], self["axis"])
            case "pointwise":
                return self["table"][self.operands[0]]
            case "max_pool2d":
                return self.windows(self.operands[0], self["kernel"]).max((4, 5))
            case "adaptive_avg_pool2d":
                total, count = self.centred[0].sum((2, 3), keepdims=True), floats[0][0, 0].size
                return self.narrow(np.float32(total) * (m[0] / np.float32(count)))
            case "flatten":
                shape = self.operands[0].shape
                return self.operands[0].reshape(
                    *shape[: self["first"]], -1, *shape[self["last"] + 1 :]
                )
        raise NotImplementedError(op)


def recompute(path, x, by_shifts):
    """What `run --intermediates` should write."""
    params, values, arrays = dict(np.load(path)), {}, {}
    for name in params["layers"]:
        layer = Layer(params, name, values)
        values[name] = x if layer["op"] == "input" else layer.compute(by_shifts)
        if values[name].dtype == np.uint8:
            arrays[f"{name}/output"] = values[name]
        elif "weight" in layer.arrays:
            arrays[f"{name}/accumulator"] = layer.accumulator().astype(np.int32)
    return arrays | {f"output{i}": values[name] for i, name in enumerate(params["outputs"])}


def require_same_bits(qatc, images, by_shifts):
    qatc("convert", "int8.qatc", "-o", "params.npz")
    expected = recompute("params.npz", images.numpy(), by_shifts)
    qatc(
        "run",
        "int8.qatc",
        "--input",
        save(images),
        "--intermediates",
        "--batch-size",
        5,
        "-o",
        "all.npz",
    )
    actual = dict(np.load("all.npz"))
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)
    assert np.array_equal(qatc.run("int8.qatc", images)[0], expected["output0"])


POWER_OF_TWO = "--power-of-two-scales"


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--per-tensor-weights", "--activation-bits", 6],
        [POWER_OF_TWO],
        [POWER_OF_TWO, "--effort", "high"],
    ],
    ids=str,
)
def test_numpy_gets_the_bits_of_a_residual_network(qatc, network, fashion, flags):
    images = fashion[0][:32]
    qatc.quantize(network, images, flags=flags)
    require_same_bits(qatc, images[:12], POWER_OF_TWO in flags)
    assert sqnr(outputs(network, images)[0], qatc.run("int8.qatc", images)[0]) > 18


def test_numpy_gets_the_bits_of_tables_and_products(qatc):
    def forward(m, x):
        x = F.max_pool2d(F.relu6(m.stem(x)), 3, 2, 1)
        x = torch.cat([F.silu(m.mix(x)), m.mix(m.mix(x)) * x], 1)
        return m.head(F.adaptive_avg_pool2d(x, 1).flatten(1))

    layers = {"stem": nn.Conv2d(3, 8, 3), "mix": nn.Conv2d(8, 8, 3, 1, 1, groups=2)}
    images = 5 * torch.randn(12, 3, 11, 9)
    qatc.quantize(Lambda(forward, **layers, head=nn.Linear(16, 3)), images)
    require_same_bits(qatc, images, by_shifts=False)
    assert {"mix", "mix#2", "mix#3"} <= set(np.load("params.npz")["layers"])
    flags = ["--input", "data.npz", "--intermediates", "-o", "all.npz"]
    assert "for .qatc files" in qatc.refuses("run", "model.pt", *flags, code=2)


@pytest.mark.parametrize("bits", [8, 4])
def test_training_keeps_the_scales_powers_of_two(qatc, network, fashion, bits):
    images, labels = fashion[0][:128], fashion[1][:128]
    flags = [POWER_OF_TWO, "--activation-bits", bits, "--data", save(images, labels=labels)]
    qatc("train", trace(network, images), *flags, "--epochs", 2, "-o", "trained.pt")
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    require_same_bits(qatc, images[:6], by_shifts=True)
    scales = [x.ravel() for name, x in np.load("params.npz").items() if name.endswith("scale")]
    assert set(np.frexp(np.concatenate(scales))[0]) == {0.5}
    assert sqnr(qatc.run("trained.pt", images)[0], qatc.run("int8.qatc", images)[0]) > 50
