"""Seeded programs with branches, shared weights, views and writes in place, against LibTorch."""

import random

import pytest
import torch
import torch.nn.functional as F
from conftest import outputs, sqnr
from torch import nn

# Each takes and gives [batch, 4, side, side], and may share memory with what it takes.
VIEWS = [
    lambda x: x.transpose(2, 3),
    lambda x: x[:, :],
    lambda x: x.unflatten(1, (2, 2)).transpose(1, 2).flatten(1, 2),
    lambda x: x.flatten(2).view_as(x) if x.is_contiguous() else x.contiguous(),
    lambda x: x.detach(),
    lambda x: x.unsqueeze(2).squeeze(2),
]
# Each gives a part of the same memory.
PARTS = [
    lambda x: x,
    lambda x: x[:, 1:3],
    lambda x: x[..., ::2],
    lambda x: x[:, 2],
    lambda x: x.chunk(2, 1)[1],
    lambda x: x.permute(0, 2, 3, 1)[:, 1:, :, -1],
]
WRITES = [
    lambda part, other: part.relu_(),
    lambda part, other: part.mul_(-0.7),
    lambda part, other: part.add_(other),
    lambda part, other: part.copy_(other.tanh()),
    lambda part, other: part.masked_fill_(other > 0, 0.5),
    lambda part, other: F.hardswish(part, inplace=True),
]
FUNCTIONS = [
    lambda x, y: x + y,
    lambda x, y: x * y.sigmoid(),
    lambda x, y: torch.cat([x[:, :1], y[:, 1:]], 1),
    lambda x, y: F.max_pool2d(x, 3, 1, 1),
    lambda x, y: x.roll(1, 2) - y.mean(1, keepdim=True),
    lambda x, y: x.softmax(-1) @ y,
]


class RandomModel(nn.Module):
    """Several unrelated programs, because a process takes a second to start."""

    def __init__(self, seeds):
        super().__init__()
        self.seeds = seeds
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(4, 4, 3, padding=1),
                nn.Conv2d(4, 4, 1),
                nn.BatchNorm2d(4),
                nn.ReLU(inplace=True),
            ]
        )

    def program(self, x, pick):
        values = [self.layers[0](x)]
        for _ in range(14):
            a, b, kind = pick(values), pick(values), pick(range(4))
            if kind == 0:
                values.append(pick(self.layers)(a))
            elif kind == 1:
                values.append(pick(VIEWS)(a))
            elif kind == 2:
                values.append(pick(FUNCTIONS)(a, b))
            else:
                part = pick(PARTS)
                pick(WRITES)(part(a), part(b).clone())
        return self.layers[1](sum(values))

    def forward(self, x):
        return tuple(self.program(x, random.Random(seed).choice) for seed in self.seeds)


@pytest.mark.parametrize("first", [0, 25, 50])
def test_import_keeps_libtorchs_result(qatc, first):
    model = RandomModel(range(first, first + 25)).eval().requires_grad_(False)
    calibration, other = torch.randn(16, 4, 6, 6), torch.randn(3, 4, 9, 9)
    expected = outputs(model, other)
    for flags, floor in ((["--keep-float", "*"], 100), ([], 15)):
        qatc.quantize(model, calibration, flags=[*flags, "--standalone"])
        pairs = zip(model.seeds, expected, qatc.run("int8.qatc", other), strict=True)
        assert [seed for seed, e, a in pairs if not sqnr(e, a) > floor] == []
