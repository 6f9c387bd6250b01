"""Inputs whose first axis is no batch, inputs that are empty, and NaN."""

import math

import pytest
import torch
from conftest import Lambda, sqnr
from support import share_of_equal_rows, train
from torch import nn


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.key, self.out = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, past, x):
        return self.out(torch.cat([past, self.key(x)], 1))


@pytest.mark.parametrize("calibrated_on", [0, 5])
def test_a_cache_may_be_empty_in_calibration_and_in_use(package, calibrated_on):
    def step(length):
        return torch.randn(4, length, 8) / 2, torch.randn(4, 3, 8)

    model = Cached().eval()
    int8 = package.quantize(model, [step(calibrated_on) for _ in range(4)])
    for inputs in map(step, (0, 7)):
        assert sqnr(model(*inputs), int8(*inputs)) > 30


def test_an_empty_batch_is_empty_on_the_right_axis(package):
    model = Lambda(lambda m, x: m.norm(m.conv(x)).transpose(0, 2))
    model.conv, model.norm = nn.Conv1d(4, 4, 3), nn.GroupNorm(2, 4)
    int8 = package.quantize(model, [torch.randn(8, 4, 9)])
    assert int8(torch.zeros(0, 4, 9)).shape == (7, 4, 0)


def after_strides(branch):
    """Its ops ask whether the batch is 1 before `branch` does, to find their results' strides."""
    return Lambda(
        lambda m, x: branch(m.conv(x).transpose(0, 1).contiguous().mean((2, 3)).T),
        conv=nn.Conv2d(3, 4, 3),
    ).eval()


def spare_expand(y):
    row = torch.arange(4.0)[None]
    return y + (row.expand(y.size(0), -1) if y.size(0) != 1 else row)


@pytest.mark.parametrize(
    "branch",
    [
        lambda y: y + 100 if y.size(0) == 1 else y,
        lambda y: y - y.mean(0) if y.size(0) > 1 else y,
        lambda y: spare_expand(y) * (2 if y.size(0) == 1 else 1),
    ],
)
def test_a_branch_on_a_batch_of_one_is_refused(package, branch):
    int8 = package.quantize(after_strides(branch), [x := torch.randn(4, 3, 8, 8)])
    assert int8(x[:2]).shape == (2, 4)
    with pytest.raises(package.Error, match="another path"):
        int8(x[:1])


def test_a_branch_that_only_spares_an_expand_is_not_refused(package):
    model, x = after_strides(spare_expand), torch.randn(4, 3, 8, 8)
    assert sqnr(model(x[:1]), package.quantize(model, [x])(x[:1])) > 30


def test_sizes_that_the_model_rounds_stay_free(package):
    def forward(m, x):
        return m.a(x)[..., : math.ceil(x.size(2) / 2), : math.floor(x.size(3) / 3)]

    model, x = Lambda(forward, a=nn.Conv2d(3, 4, 1)), torch.randn(3, 3, 11, 14)
    assert sqnr(model(x), package.quantize(model, [torch.randn(32, 3, 8, 9)])(x)) > 25


def test_nan_is_an_error_unless_the_model_replaces_it(package):
    x, layer = torch.randn(16, 8), nn.Linear(8, 8)
    holed = x.index_fill(1, torch.tensor(3), torch.nan)
    with pytest.raises(package.Error, match="NaN"):
        package.quantize(nn.Sequential(layer), [x])(holed)
    model = Lambda(lambda m, x: m.layer(x.nan_to_num()), layer=layer)
    assert sqnr(model(holed), package.quantize(model, [holed, x])(holed)) > 30


def test_one_tensor_for_two_inputs_stays_two(package):
    model, (x, y) = Cached().eval(), torch.randn(2, 4, 3, 8)
    assert sqnr(model(x, y), package.quantize(model, [(x, x)])(x, y)) > 30


def test_bags_tables_and_masks_train_as_they_run(package):
    def forward(m, ids):
        y = m.first(m.bag(ids) + m.table[ids[:, 0]])
        y[y < 0] *= 0.1
        return m.last(y)

    model = Lambda(forward, bag=nn.EmbeddingBag(500, 16), table=nn.Parameter(torch.randn(500, 16)))
    model.first, model.last = nn.Linear(16, 16), nn.Linear(16, 4)
    ids = torch.randint(500, (32, 9))
    prepared = train(package.prepare_qat_fx(model, package.default_qat_qconfig(), (ids,)), ids)
    int8 = package.convert_fx(prepared)
    assert package.dump(int8).count("quantized::embedding") == 2
    assert share_of_equal_rows(prepared.eval(), int8, ids) > 0.8


class TakesAnyKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, **more):
        y = self.layer(x) + more.get("shift", 0)
        return -y if "negate" in more else y


def test_a_keyword_that_the_model_ignores_is_ignored(package):
    model, batch = TakesAnyKeyword(), {"x": torch.randn(8, 4), "ids": torch.arange(8)}
    int8 = package.quantize(model, [batch])
    assert sqnr(model(**batch), int8(**batch)) > 30
    assert torch.equal(int8(**batch), int8(batch["x"]))


@pytest.mark.parametrize("name", ["shift", "negate"])
def test_a_keyword_that_makes_a_difference_is_not_ignored(package, name):
    batch = {"x": torch.randn(8, 4), name: torch.zeros(4)}
    with pytest.warns(UserWarning, match=f"will not take {name}"):
        int8 = package.quantize(TakesAnyKeyword(), [batch])
    with pytest.raises(package.Error, match=f"got x, {name}"):
        int8(**batch)


def test_a_forward_of_keywords_alone_gets_the_tensors_of_a_batch(package):
    class Wrapper(TakesAnyKeyword):
        def forward(self, **inputs):
            return super().forward(**inputs)

    model, batch = Wrapper(), {"x": torch.randn(8, 4), "shift": torch.randn(8, 4)}
    int8 = package.quantize(model, [{**batch, "labels": torch.arange(8), "path": "a.png"}])
    assert sqnr(model(**batch), int8(**batch)) > 30
