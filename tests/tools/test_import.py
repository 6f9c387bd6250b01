"""The frontend keeps what a model computes, however that is spelled."""

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from conftest import Lambda, outputs, save, sqnr, trace
from torch import nn


def written_through_a_view(m, x):
    y = m.a(x)
    y.flatten(1).relu_()
    return m.b(y)


def read_through_an_older_view(m, x):
    y = m.a(x)
    half = y[:, 2:]
    y += 1
    y.transpose(2, 3)[:, :1].mul_(-2)
    return m.b(y), half


def filled_piece_by_piece(m, x):
    y = x.new_zeros(x.size(0), 4, x.size(2), x.size(3))
    y[:, ::2] = m.a(x).chunk(2, 1)[1]
    return m.b(y)


def sizes_computed(m, x):
    y = m.a(x)
    n, c, h, w = y.shape
    y = y.view(n, 2, c // 2, h * w).transpose(1, 2).reshape(n, -1, h, w)
    return m.b(F.interpolate(y, size=(h + 3, 2 * w - 1), mode="bilinear"))


FUNCTIONS = {
    "written_through_a_view": written_through_a_view,
    "read_through_an_older_view": read_through_an_older_view,
    "filled_piece_by_piece": filled_piece_by_piece,
    "sizes_computed": sizes_computed,
    "padded_as_in_tensorflow": lambda m, x: m.b(timm.layers.pad_same(m.a(x), (3, 3), (2, 2))),
    "input_written": lambda m, x: m.a(x.relu_()) + x,
    "clamps": lambda m, x: m.b(
        F.relu6(m.a(x) * 9, inplace=True).clamp(min=0) - m.a(x).clamp(0, 0.5)
    ),
    "pools": lambda m, x: m.b(
        F.avg_pool2d(F.max_pool2d(m.a(x), 3, 2, 1, ceil_mode=True), 2, 1, 1, True, False)
    ),
    "resizes": lambda m, x: m.b(
        F.interpolate(
            F.interpolate(m.a(x), scale_factor=1.5),
            scale_factor=2,
            mode="bilinear",
            align_corners=True,
        )
    ),
    "gates": lambda m, x: m.b(
        m.a(x.mean((2, 3), keepdim=True)).sigmoid() * F.silu(m.a(x), inplace=True)
    ),
    "cat_along_width": lambda m, x: m.b(torch.cat([m.a(x), x, x], -1)),
    "squeezes": lambda m, x: m.b(m.a(x).mean((2, 3), keepdim=True).squeeze(-1).unsqueeze(2)),
    "nested_outputs": lambda m, x: {"z": m.a(x), "a": m.b(x).softmax(1)},
    "computed_weight": lambda m, x: F.conv2d(x, m.a.weight.flip(0) * 2, padding="same"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_trace_keeps_its_meaning_at_other_shapes(qatc, name):
    model = Lambda(FUNCTIONS[name], a=nn.Conv2d(4, 4, 3, padding=1), b=nn.Conv2d(4, 3, 1)).eval()
    calibration, other = torch.randn(32, 4, 12, 12), torch.randn(3, 4, 9, 14)
    expected = outputs(model, other)

    qatc.quantize(model, calibration, flags=["--keep-float", "*"])
    assert all(
        sqnr(e, a) > 100 for e, a in zip(expected, qatc.run("int8.qatc", other), strict=True)
    )
    assert qatc.quantize(model, calibration)["int8_mac_fraction"] == 1
    assert all(sqnr(e, a) > 22 for e, a in zip(expected, qatc.run("int8.qatc", other), strict=True))


@pytest.mark.parametrize("form", ["traced", "traced_in_train_mode", "scripted", "frozen", "half"])
def test_every_form_of_a_file_gives_the_same_model(qatc, network, fashion, form):
    images = fashion[0][:64]
    state = {name: value.clone() for name, value in network.state_dict().items()}
    if form == "scripted":
        module = torch.jit.script(network)
    else:
        module = torch.jit.trace(
            network.train(form == "traced_in_train_mode"), images, check_trace=False
        )
    network.eval().load_state_dict(state)
    expected = outputs(network, images)[0]
    {"frozen": torch.jit.freeze, "half": torch.nn.Module.half}.get(form, lambda m: m)(module).save(
        "model.pt"
    )

    report = qatc.quantize("model.pt", images)
    assert report["int8_ops"]["quantized::add_relu"] == 2 and not report["float_nodes"]
    assert sqnr(expected, qatc.run("int8.qatc", images)[0]) > 28


@pytest.mark.parametrize(
    "name,adds", [("resnet18", 8), ("mobilenet_v2", 10), ("mobilenet_v3_small", 6)]
)
def test_torchvision_networks_are_all_int8(qatc, name, adds):
    report = qatc.quantize(
        torchvision.models.get_model(name).eval(), torch.randn(2, 3, 64, 64), flags=["--standalone"]
    )
    assert sum(count for op, count in report["int8_ops"].items() if "add" in op) == adds
    assert report["int8_mac_fraction"] == 1 and not report["float_nodes"]


def test_an_op_without_a_kernel_runs_in_libtorch_and_is_reported(qatc):
    model = Lambda(
        lambda m, x: m.b(torch.cumprod(m.a(x), 2)), a=nn.Conv2d(2, 2, 1), b=nn.Conv2d(2, 2, 1)
    )
    (node,) = qatc.quantize(model, torch.randn(8, 2, 5, 5))["float_nodes"]
    assert (node["op"], node["kernel"]) == ("aten::cumprod", "libtorch")
    assert node["line"].startswith("test_import.py:")
    message = qatc.refuses(
        "quantize", "model.pt", "--calib", "data.npz", "-o", "x.qatc", "--standalone"
    )
    assert "aten::cumprod" in message


class Steered(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            x = x + 1
        return x * float(x.max())


def test_control_flow_on_data_is_refused_with_every_place(qatc):
    torch.jit.script(Steered()).save("model.pt")
    message = qatc.refuses("dump", "model.pt", "--input-shape", "2,3")
    assert message.count("test_import.py:") == 2 and "torch.where" in message


class BranchesOnSize(nn.Module):
    def forward(self, x):
        torch._assert(x.dim() == 2, f"{x.dim()} axes, and {x.size(0)} samples")
        return x.relu() if x.size(1) > 4 else -x


def test_a_branch_on_a_size_is_checked_when_the_model_runs(qatc):
    torch.jit.script(BranchesOnSize()).save("model.pt")
    qatc.quantize("model.pt", torch.randn(4, 6))
    wider = torch.randn(3, 9)
    assert torch.equal(qatc.run("int8.qatc", wider)[0], wider.relu())
    with pytest.raises(AssertionError, match="another path at this input shape"):
        qatc.run("int8.qatc", torch.randn(3, 2))


def test_a_random_op_is_refused(qatc):
    trace(Lambda(lambda m, x: x * torch.rand_like(x)), torch.randn(2, 3))
    assert (
        "aten::rand_like" in (message := qatc.refuses("dump", "model.pt"))
        and "eval mode" in message
    )


def test_a_model_for_one_sample_at_a_time_is_told_how_to_go_on(qatc):
    model, samples = (
        Lambda(lambda m, x: m.a(x.view(1, -1)), a=nn.Linear(6, 2)),
        torch.randn(9, 2, 3),
    )
    command = ["quantize", trace(model, samples[:1]), "--calib", save(samples), "-o", "int8.qatc"]
    assert "--batch-size 1" in qatc.refuses(*command)
    qatc(*command, "--batch-size", 1)
    assert qatc.run("int8.qatc", samples, flags=["--batch-size", 1])[0].shape == (9, 2)


def test_an_example_of_one_sample_does_not_hide_a_broadcast(qatc):
    def forward(m, x):
        places = m.places(torch.arange(x.size(1)))[None]
        return m.b(m.a(x) + m.a(places)) * m.a(places)

    model, samples = (
        Lambda(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4), places=nn.Embedding(9, 4)),
        torch.randn(32, 5, 4),
    )
    qatc.quantize(model, samples, flags=["--batch-size", 1, "--activations", "static"])
    (found,) = qatc.run("int8.qatc", samples, flags=["--batch-size", 32])
    assert sqnr(outputs(model, samples)[0], found) > 30
    assert torch.equal(found, qatc.run("int8.qatc", samples, flags=["--batch-size", 1])[0])


def test_a_constant_output_survives_a_large_batch(qatc):
    model = Lambda(
        lambda m, x: (m.a(x), m.loss), a=nn.Conv2d(1, 8, 1), loss=nn.Parameter(torch.tensor(0.5))
    )
    qatc.quantize(model, torch.randn(2, 1, 8, 8))
    assert (
        qatc.json("bench", "int8.qatc", "--batch-size", 64, "--seconds", 0, "--json")["median_ms"]
        > 0
    )
