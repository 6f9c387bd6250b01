"""An archive means what the exported program meant, or it is refused."""

import json
import zipfile

import pytest
import torch
from conftest import Lambda, outputs, save, sqnr
from torch import nn
from torch.export import Dim


def export(model, *inputs, shapes=None, **named):
    program = torch.export.export(model, inputs, named, dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")


def in_float(qatc, *inputs):
    qatc.quantize("model.pt2", *inputs, flags=["--keep-float", "*"])


def assert_same(qatc, model, *inputs):
    pairs = zip(outputs(model, *inputs), qatc.run("int8.qatc", *inputs), strict=True)
    for expected, actual in pairs:
        torch.testing.assert_close(actual, expected)


def refusal(qatc, *inputs):
    return qatc.refuses("run", "int8.qatc", "--input", save(*inputs), "-o", "out.npz")


FREE = {0: Dim.AUTO, 1: Dim.AUTO}


@pytest.mark.parametrize(
    ("function", "shapes", "taken", "refused"),
    [
        (lambda x: x / x.size(1), {0: Dim.AUTO}, (5, 8), (4, 9)),
        (lambda x: x * 2 if x.size(1) > 6 else -x, FREE, (3, 12), (4, 5)),
        (lambda x: x * 2 if x.size(1) % 4 == 0 else -x, FREE, (3, 12), (4, 10)),
        (lambda x: x + 1, {0: Dim.AUTO, 1: Dim("n", min=4, max=16)}, (3, 16), (4, 17)),
    ],
    ids=["static", "inequality", "remainder", "range"],
)
def test_what_the_export_assumed_of_sizes_is_checked(qatc, function, shapes, taken, refused):
    model, x = Lambda(lambda m, x: function(x)), torch.randn(4, 8)
    export(model, x, shapes=(shapes,))
    in_float(qatc, x)
    assert_same(qatc, model, torch.randn(taken))
    assert "shape" in refusal(qatc, torch.randn(refused))


def test_arithmetic_on_sizes_stays_whole_and_free(qatc):
    def forward(m, x):
        n = x.size(1)
        return [x.sum().expand(size) * 2 for size in (n**2 + 1, torch.sym_ite(n > 6, n, 3 * n))]

    model, x = Lambda(forward), torch.randn(4, 8)
    export(model, x, shapes=(FREE,))
    in_float(qatc, x)
    assert_same(qatc, model, torch.randn(3, 5))
    assert_same(qatc, model, torch.randn(3, 9))


def test_a_size_without_a_symbolic_form_keeps_its_value(qatc):
    def forward(m, x):
        n = x.size(1)
        sizes = 2 ** (n // 3), n << 1, n >> 1, torch.sym_int(torch.sym_sqrt(2 * n))
        return [x.sum().expand(size) * 2 for size in sizes]

    model, x = Lambda(forward), torch.randn(4, 8)
    export(model, x, shapes=(FREE,))
    in_float(qatc, x)
    assert_same(qatc, model, torch.randn(3, 8))
    assert "shape" in refusal(qatc, torch.randn(4, 9))


def test_a_static_batch_is_the_default_batch(qatc):
    model, x = Lambda(lambda m, x: m.a(x).view(2, 3), a=nn.Linear(4, 3)), torch.randn(6, 4)
    export(model, x[:2])
    qatc.quantize("model.pt2", x)
    assert sqnr(outputs(model.a, x)[0], qatc.run("int8.qatc", x)[0]) > 30


def test_overloads_are_kept(qatc):
    def overloads(_, x):
        whole = (x * 9).long()
        return (
            *(x.div(0.3, rounding_mode="floor"), x.div(x.abs() + 1, rounding_mode="trunc")),
            *(whole + 1, whole * 0.5, 2 - x, 2**x, x.max(1)[0], x.max(x.flip(1))),
            x.var(1, correction=0),
        )

    model, x = Lambda(overloads), torch.randn(4, 8)
    export(model, x)
    in_float(qatc, x)
    assert_same(qatc, model, x)


def test_an_overload_that_cannot_be_read_is_named(qatc):
    export(Lambda(lambda _, x: x.view(torch.int32)), torch.randn(4, 8))
    assert "aten.view.dtype" in qatc.refuses("dump", "model.pt2")


class Difference(nn.Module):
    def forward(self, a, b, c):
        return a - 2 * b - 3 * c


def test_inputs_by_keyword_are_matched_by_name(qatc):
    inputs = dict(zip("abc", torch.randn(3, 4, 2).clone().unbind()))
    export(Difference(), inputs["a"].clone(), c=inputs["c"].clone(), b=inputs["b"].clone())
    torch.save(inputs, "named.pt")
    qatc("quantize", "model.pt2", "--calib", "named.pt", "--keep-float", "*", "-o", "int8.qatc")
    assert_same(qatc, lambda a, c, b: Difference()(a, b, c), *(inputs[name] for name in "acb"))
    by_position = qatc.call("run", "model.pt2", "--input", save(*inputs.values()), "-o", "out.npz")
    assert "'input1' is taken for 'c'" in by_position.stderr


def test_a_changed_buffer_is_refused_by_name(qatc):
    model = Lambda(lambda m, x: x + m.total.add_(x.sum()))
    model.register_buffer("total", torch.zeros(()))
    export(model, torch.randn(2, 3))
    assert "total" in qatc.refuses("dump", "model.pt2")


def test_a_newer_schema_is_named(qatc):
    export(nn.ReLU(), torch.randn(2, 3))
    assert qatc.call("dump", "model.pt2").stderr == ""
    for part, code in (("minor", 0), ("major", 1)):
        with zipfile.ZipFile("model.pt2") as source, zipfile.ZipFile("new.pt2", "w") as new:
            for name in source.namelist():
                data = source.read(name)
                if name.endswith("models/model.json"):
                    program = json.loads(data)
                    program["schema_version"][part] += 100
                    data = json.dumps(program)
                new.writestr(name, data)
        done = qatc.call("dump", "new.pt2")
        assert done.returncode == code and "upgrade qatc" in done.stderr
