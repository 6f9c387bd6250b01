"""A prepared model is still the user's model."""

import copy
import io
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from conftest import Lambda
from support import block, ranges, share_of_equal_rows, statistics, train
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -3 * gradient


def auxiliary_head(m, x):
    y = m.b(m.a(x))
    return (y, m.c(y).mean()) if m.training else y


def stochastic_depth(m, x):
    y = m.a(x)
    return y if m.training and torch.rand(()) < 0.5 else y + m.b(y)


def branch_on_a_value(m, x):
    y = m.a(x)
    return m.b(y) if m.training and y.mean() > 0.3 else m.b(y + m.c(y))


def teacher(m, x):
    y = m.a(x)
    with torch.no_grad():
        target = m.c(y)
    return m.b(y) - target


def residual(m):
    return lambda y: F.relu(y + F.conv2d(m.b(y), m.c[0].weight, padding=1))


def checkpointed(reentrant):
    def forward(m, x):
        y = m.a(x)
        return checkpoint(residual(m), y, use_reentrant=reentrant) if m.training else residual(m)(y)

    return forward


def changed(change):
    def make():
        model = layers(lambda m, x: m.b(m.a(x)))
        change(model.b[0])
        return model

    return make


def layers(function):
    return Lambda(function, a=block(3, 8), b=block(8, 8), c=block(8, 8))


BEHAVIOURS = {
    "auxiliary head": lambda: layers(auxiliary_head),
    "stochastic depth": lambda: layers(stochastic_depth),
    "branch on a value": lambda: layers(branch_on_a_value),
    "no_grad": lambda: layers(teacher),
    "custom gradient": lambda: layers(lambda m, x: m.b(Reversed.apply(m.a(x)))),
    "called twice": lambda: layers(lambda m, x: m.b(m.b(m.a(x)))),
    "dropout": lambda: layers(lambda m, x: m.b(F.dropout2d(m.a(x), 0.3, m.training))),
    "checkpoint": lambda: layers(checkpointed(False)),
    "reentrant checkpoint": lambda: layers(checkpointed(True)),
    "weight norm": changed(parametrizations.weight_norm),
    "spectral norm": changed(parametrizations.spectral_norm),
    "pruned": changed(lambda conv: prune.l1_unstructured(conv, "weight", 0.5)),
}


def history(model, images):
    """All that some steps of training give and change."""
    torch.manual_seed(1)
    train(model, images, steps=4)
    gradients = {f"{n}.grad": x.grad for n, x in model.named_parameters() if x.grad is not None}
    state = {name: x for name, x in model.state_dict().items() if not name.startswith("qatc.")}
    return {**state, **gradients, "result": model.eval()(images)}


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_it_trains_as_the_float_model_does_and_converts(package, behaviour):
    model, images = BEHAVIOURS[behaviour](), torch.randn(16, 3, 6, 6)
    prepared = package.prepare_qat_fx(model, package.default_qat_qconfig(), images[:1])
    prepared.disable_fake_quant()
    model.a.eval(), prepared.a.eval()
    torch.testing.assert_close(history(prepared, images), history(model, images), rtol=0, atol=0)

    prepared.enable_fake_quant()
    train(prepared.train(), images).eval()
    assert not torch.equal(prepared(images), model(images))
    assert share_of_equal_rows(prepared, package.convert_fx(prepared), images) > 0.7


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_rounds_the_same_in_its_second_run(package, reentrant):
    images, found = torch.randn(8, 3, 6, 6), []
    for function in (checkpointed(reentrant), lambda m, x: residual(m)(m.a(x))):
        torch.manual_seed(0)
        prepared = package.prepare_qat_fx(layers(function), package.QConfig(4, 4), images)
        prepared.freeze_bn_stats()  # PyTorch itself updates them in both runs.
        train(prepared, images)
        found.append([ranges(prepared), *(x.grad for x in prepared.parameters())])
    torch.testing.assert_close(*found)


class Classifier(nn.Module):
    classes = ("cat", "dog")

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(block(3, 8), block(8, 8)), nn.Linear(8, 2)

    def features(self, x):
        return F.conv2d(self.body(x), self.body[1][0].weight).mean((2, 3))

    def forward(self, x):
        return self.head(self.features(x))


def test_class_attributes_methods_and_hooks(package):
    model, images, seen = Classifier(), torch.randn(8, 3, 6, 6), []
    model.head.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    prepared = package.prepare_qat_fx(model, package.QConfig(3, 3), images)
    assert isinstance(prepared, Classifier) and isinstance(prepared, package.PreparedModule)
    assert prepared.classes == model.classes and type(model) is Classifier
    assert [name for name, _ in prepared.named_children()] == ["body", "head"]

    prepared.body[1].register_forward_hook(lambda *call: seen.append(call[2]))
    train(prepared, images).eval()(images)
    body, features = seen[-2:]
    assert len(body.unique()) <= 8
    assert torch.equal(prepared.body(images), body)
    assert torch.equal(prepared.features(images), features)


def test_a_sequential_can_be_indexed_and_sliced(package):
    images = torch.randn(4, 3, 6, 6)
    prepared = package.prepare_qat_fx(block(3, 4), package.QConfig(), images)
    assert len(prepared) == 3 and isinstance(prepared[-1], nn.ReLU)
    assert type(prepared[:2]) is nn.Sequential and prepared[:2](images).min() < 0


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@dataclass
class Result:
    pair: Pair
    extras: dict
    loss: None = None


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, batch, mask=None, *, gain=1):
        y = self.layer(batch["x"] + batch["more"][1]) * gain * mask
        return Result(Pair(y - 1, y + 1), {"rows": y.size(0), "name": "y"})


def test_inputs_and_outputs_of_any_structure(package):
    def arguments(rows):
        batch = {"x": torch.randn(rows, 4), "more": [None, torch.randn(rows, 4)]}
        return {"gain": 2, "mask": torch.rand(rows, 1) > 0.2, "batch": batch}

    prepared = package.prepare_fx(Structured(), package.QConfig(), arguments(1))
    prepared(**arguments(200))
    int8, given = package.convert_fx(prepared), arguments(5)
    actual = int8(given["batch"], given["mask"], gain=2)
    assert (type(actual), type(actual.pair)) == (Result, Pair)
    assert actual.extras == {"rows": 5, "name": "y"} and actual.loss is None
    torch.testing.assert_close(actual.pair, prepared(**given).pair, rtol=0, atol=0.2)
    with pytest.raises(package.Error, match="gain=2, not 1"):
        int8(given["batch"], given["mask"])


@pytest.mark.parametrize("observer", ["moving_average", "learned"])
def test_copies_pickles_and_state_dicts_train_on_alike(package, observer):
    images, config = torch.randn(8, 3, 6, 6), package.QConfig(observer=observer)
    prepared = train(package.prepare_qat_fx(Classifier(), config, images), images)
    prepared.freeze_bn_stats()
    torch.save(prepared, buffer := io.BytesIO())
    twins = [
        copy.deepcopy(prepared),
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=False),
        package.prepare_qat_fx(Classifier(), config, images),
    ]
    twins[-1].load_state_dict(prepared.state_dict())
    frozen, expected = statistics(prepared), train(prepared, 2 * images).state_dict()
    for twin in twins:
        assert isinstance(twin, Classifier)
        torch.testing.assert_close(train(twin, 2 * images).state_dict(), expected, rtol=0, atol=0)
        assert torch.equal(statistics(twin), frozen)


def test_conversion_follows_what_changed_since_preparing(package):
    images = torch.randn(16, 3, 6, 6)
    model = Lambda(lambda m, x: m.a(x) * m.gain, a=block(3, 4), gain=1.0)
    prepared = train(package.prepare_qat_fx(model, package.QConfig(), images), images).eval()
    prepared.gain = 0.5
    prune.l1_unstructured(prepared.a[0], "weight", 0.5)
    assert share_of_equal_rows(prepared, package.convert_fx(prepared), images) > 0.7


def test_a_run_that_leaves_the_exported_path_is_an_error(package):
    model = layers(lambda m, x: m.b(m.a(x)) if x.size(2) > 4 else m.a(x))
    prepared = package.prepare_fx(model, package.QConfig(), torch.randn(2, 3, 6, 6))
    with pytest.raises(package.Error, match=r"never reached b\.0"):
        prepared(torch.randn(2, 3, 4, 4))
    prepared(torch.randn(2, 3, 6, 6))
    with pytest.raises(package.Error, match="shape"):
        package.convert_fx(prepared)(torch.randn(2, 3, 4, 4))


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_interrupted_run_leaves_nothing_behind(package, kind):
    def stop(*_):
        raise kind

    images, plain = torch.randn(8, 3, 6, 6), Classifier().eval()
    prepared = train(package.prepare_qat_fx(plain, package.QConfig(3, 3), images), images).eval()
    expected = prepared(images), plain(images)
    for called in (prepared, prepared.body):
        with prepared.body[1][1].register_forward_hook(stop), pytest.raises(kind):
            called(images)
        torch.testing.assert_close((prepared(images), plain(images)), expected, rtol=0, atol=0)
        assert not torch.overrides._get_current_function_mode_stack()


def test_the_model_is_cut_at_its_outputs(package):
    images, config = torch.randn(16, 3, 6, 6), package.QConfigMapping().set_outputs("body.0")
    prepared = train(package.prepare_qat_fx(Classifier(), config, images), images).eval()
    assert prepared(images).shape == (16, 8, 6, 6)
    assert share_of_equal_rows(prepared, package.convert_fx(prepared), images) > 0.7
    with pytest.raises(package.Error, match="did you mean 'body'"):
        package.prepare_fx(Classifier(), config.set_outputs("bodi"), images)


def test_a_failure_names_the_module_the_line_and_the_way_out(package, capfd):
    def steered(m, x):
        return F.linear(x, m.weight) if x.sum() > 0 else x

    inner = Lambda(steered, weight=nn.Parameter(torch.eye(3)))
    with pytest.raises(package.Error) as failure:
        package.prepare_fx(nn.Sequential(nn.ReLU(), inner), package.QConfig(), torch.ones(2, 3))
    line = steered.__code__.co_firstlineno + 1
    assert f"1 (test_own_module.py:{line}): a tensor's value steers" in str(failure.value)
    assert "torch.where" in str(failure.value) and len(str(failure.value)) < 400
    assert capfd.readouterr() == ("", "")
    with pytest.raises(package.Error, match="does not run on its example"):
        package.prepare_fx(Classifier(), package.QConfig(), torch.ones(2, 5, 6, 6))
