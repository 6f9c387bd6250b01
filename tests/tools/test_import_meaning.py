"""State, modes, optional inputs and squeezes: what a graph means is what its source means."""

import numpy as np
import pytest
import torch
import torch.ao.quantization as ao
import torch.nn.functional as F
from conftest import Lambda, outputs, save, sqnr, trace
from torch import Tensor, nn
from torch.nn.utils import rnn

IN_FLOAT = ["--keep-float", "*"]


def script(model):
    torch.jit.script(model).save("model.pt")
    return "model.pt"


def quantizing(file, *inputs):
    return "quantize", file, "--calib", save(*inputs), "-o", "int8.qatc"


class Stateful(nn.Module):
    seen: list[Tensor]
    first: Tensor | None

    def __init__(self):
        super().__init__()
        self.history, self.plain = nn.Buffer(torch.zeros(2, 4)), torch.zeros(4)
        self.step, self.seen, self.first = 0, [], None

    def forward(self, x):
        self.history = self.history / 2 + x
        self.plain.add_(x[0])
        self.step += 1
        self.seen.append(x)
        if self.first is None:
            self.first = x
        return self.history + self.step


def test_state_is_refused_by_name_with_the_way_out(qatc):
    message = qatc.refuses(*quantizing(script(Stateful().eval()), torch.randn(2, 4)))
    assert all(f"'{name}'" in message for name in ("history", "plain", "step", "seen", "first"))
    assert "pass the state in and return it" in message and "eval mode" not in message


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = 0

    def forward(self, x):
        self.offset += x.size(1)
        return x + self.offset


def test_state_that_holds_no_data_is_refused_too(qatc):
    assert "'offset'" in qatc.refuses(*quantizing(script(Counting()), torch.randn(2, 4)))


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.length, self.places, self.latest = 0, torch.zeros(0), torch.zeros(0)

    def forward(self, x):
        if self.length != x.size(1):
            self.length, self.places = x.size(1), torch.arange(x.size(1)).sin()
        return x + self.places


class Scratch(Caching):
    def forward(self, x):
        self.latest = x * 2
        return self.latest + 1


@pytest.mark.parametrize("kind", [Caching, Scratch])
def test_a_cache_and_an_attribute_that_is_only_written_are_no_state(qatc, kind):
    qatc.quantize(script(kind()), torch.randn(2, 4))
    x = torch.randn(3, 7)
    torch.testing.assert_close(qatc.run("int8.qatc", x), outputs(kind(), x))


def test_a_trace_that_writes_into_its_constant_gets_a_warning(qatc):
    held = Lambda(lambda m, x: m.total.add_(x[0]) + x, total=torch.zeros(4))
    fresh = Lambda(lambda m, x: torch.tensor([1.0, 2, 3, 4]).add_(x[0]) + x)
    x = torch.randn(1, 4)
    said = [qatc.call(*quantizing(trace(model, x), x)).stderr for model in (held, fresh)]
    assert ["If that is state" in each for each in said] == [True, False]


class Optionals(nn.Module):
    def forward(self, x, hidden, scale: Tensor | None = None, shift: Tensor | None = None):
        x = x * ~hidden
        x = x * scale if scale is not None else x
        return x + shift if shift is not None else x


def test_a_scripted_model_gets_flags_as_flags_and_optional_inputs_by_name(qatc):
    inputs = {"x": torch.randn(4, 6), "hidden": torch.randn(4, 6) > 0, "shift": torch.randn(4, 6)}
    np.savez("named.npz", **{name: x.numpy() for name, x in inputs.items()})
    qatc("quantize", script(Optionals()), "--calib", "named.npz", "-o", "int8.qatc")
    shapes = [f"--input-shape={each}" for each in ("2,6", "2,6:bool", "shift=2,6")]
    qatc("prepare", "model.pt", *shapes, "-o", "prepared.pt")
    for file in ("model.pt", "int8.qatc", "prepared.pt"):
        qatc("run", file, "--input", "named.npz", "-o", "out.npz")
        torch.testing.assert_close(
            torch.tensor(np.load("out.npz")["output0"]), Optionals()(**inputs)
        )
    torch.save([tuple(inputs.values())], "tuples.pt")
    done = qatc.call("run", "model.pt", "--input", "tuples.pt", "-o", "out.npz")
    assert "optional input 'scale'" in done.stderr


class Flagged(nn.Module):
    def forward(self, x, doubles: bool = False):
        return x * 2 if doubles else x


def test_an_array_for_an_argument_that_is_no_tensor_gets_a_warning(qatc):
    np.savez("flag.npz", x=np.ones((2, 3)), doubles=True)
    done = qatc.call("run", script(Flagged()), "--input", "flag.npz", "-o", "out.npz")
    assert done.returncode == 0 and "'doubles' is left out" in done.stderr


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        x = self.lstm(x)[0]
        return self.attention(x[:, : min(x.shape[:2])], x, x)[0]


def test_scripted_layers_that_compare_shapes_take_other_shapes(qatc):
    model, x = Recurrent().eval(), torch.randn(3, 7, 4)
    qatc.quantize(script(model), torch.randn(2, 5, 4), flags=IN_FLOAT)
    assert sqnr(outputs(model, x)[0], qatc.run("int8.qatc", x)[0]) > 100


class Renamed(nn.Module):
    def forward(self, x):
        x = x * 2
        x.contiguous().transpose_(0, 1)
        return x


def test_a_change_of_shape_in_place_shows_under_every_name(qatc):
    x = torch.randn(2, 4)
    qatc.quantize(script(Renamed()), x)
    torch.testing.assert_close(qatc.run("int8.qatc", x), outputs(Renamed(), x))


class Listed(nn.Module):
    def forward(self, x):
        order = [x.size(1), 2]
        order.sort()
        return torch.stack([x, 2 * x, 3 * x][: x.size(1) // 2]).sum(0) * [1.0, 2.0, 3.0][order[0]]


def test_a_list_that_a_size_indexes_is_right_or_refused(qatc):
    x = torch.randn(2, 4)
    qatc.quantize(script(Listed()), x)
    torch.testing.assert_close(qatc.run("int8.qatc", x), outputs(Listed(), x))
    refusal = qatc.refuses("run", "int8.qatc", "--input", save(torch.randn(2, 6)), "-o", "out.npz")
    assert "another path" in refusal


def test_a_bare_squeeze_takes_one_sample_unless_that_changes_its_values(qatc):
    def pooled(m, x):
        return m.fc(x.mean((2, 3), True).squeeze())

    images, one = torch.randn(4, 4, 3, 3), torch.randn(1, 4, 3, 3)
    model = Lambda(lambda m, x: pooled(m, x).softmax(-1), fc=nn.Linear(4, 5))
    qatc.quantize(model, images, flags=IN_FLOAT)
    assert sqnr(outputs(model, one)[0][None], qatc.run("int8.qatc", one)[0]) > 100
    qatc.quantize(Lambda(lambda m, x: pooled(m, x).softmax(0), fc=model.fc), images, flags=IN_FLOAT)
    assert "another path" in qatc.refuses("run", "int8.qatc", "--input", save(one), "-o", "out.npz")


def test_an_inverse_and_a_constant_that_shapes_a_result_run_in_libtorch(qatc):
    times = torch.tensor([2, 0, 1])
    model = Lambda(lambda m, x: torch.linalg.inv(x + 9 * torch.eye(3)).repeat_interleave(times, 1))
    x = torch.randn(5, 3, 3)
    qatc.quantize(model, x)
    torch.testing.assert_close(qatc.run("int8.qatc", x), outputs(model, x))


@pytest.mark.parametrize("form", ["traced", "scripted", "exported"])
def test_eval_mode_notes_dropout_and_honours_an_instance_norm(qatc, form):
    class Stubborn(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.InstanceNorm1d(4, track_running_stats=True)
            self.norm.track_running_stats = False

        def forward(self, x):
            return F.dropout(self.norm(x), 0.5)

    model, x = Stubborn().eval(), torch.randn(2, 4, 9) * 3 + 2
    if form == "exported":
        torch.export.save(torch.export.export(model, (x,)), file := "model.pt2")
    else:
        file = script(model) if form == "scripted" else trace(model, x)
    assert "asks for dropout" in qatc.call(*quantizing(file, x)).stderr
    assert sqnr(F.instance_norm(x), qatc.run("int8.qatc", x)[0]) > 100


def test_a_trace_from_training_is_taken_in_eval_mode_without_a_word(qatc):
    model = nn.Sequential(nn.InstanceNorm1d(4, track_running_stats=True), nn.Dropout())
    x = torch.randn(2, 4, 9) * 3 + 2
    assert "dropout" not in qatc.call(*quantizing(trace(model, x), x)).stderr
    assert sqnr(outputs(model.eval(), x)[0], qatc.run("int8.qatc", x)[0]) > 100


def packed(m, x):
    lengths = (x[:, :, 0] > 0).sum(1) + 1
    return m.lstm(rnn.pack_padded_sequence(F.pad(x, (0, 0, 0, 1)), lengths, True, False))[1][0]


def prepared_by_pytorch():
    model = nn.Sequential(ao.QuantStub(), nn.Linear(4, 4), ao.DeQuantStub())
    model.qconfig = ao.get_default_qat_qconfig("x86")
    return ao.prepare_qat(model)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Lambda(packed, lstm=nn.LSTM(4, 4)), "packed sequences"),
        (prepared_by_pytorch, "prepared by PyTorch"),
        (lambda: Lambda(lambda m, x: x + torch.randn_like(x)), "it is random"),
        (lambda: Lambda(lambda m, x: x[x > 0].sum() * x), "decide the shape"),
        (lambda: Lambda(lambda m, x: x.mT.as_strided((2, 2), (1, 2))), "lies in memory"),
    ],
    ids=["packed", "prepared", "random", "masked", "strided"],
)
def test_a_refusal_gives_no_advice_that_is_false_of_the_model(qatc, build, cause):
    x = torch.randn(2, 5, 4)
    message = qatc.refuses(*quantizing(trace(build().eval(), x), x))
    assert cause in message
    assert not any(
        advice in message for advice in ("eval mode", "torch.where", "out=", "like those")
    )


class Pair(nn.Module):
    def forward(self, signal, memory):
        return signal * 2 + memory


def test_one_example_for_two_inputs_gets_a_warning(qatc):
    x, y = torch.randn(2, 2, 4)
    for example, is_warned in (((x, x), True), ((x, y), False)):
        torch.export.save(torch.export.export(Pair(), example), "model.pt2")
        said = qatc.call(*quantizing("model.pt2", x, y)).stderr
        assert ("never reads its input" in said) == is_warned
