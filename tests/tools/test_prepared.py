"""The file from `qatc prepare --qat`, in stock PyTorch."""

import copy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, Lambda, outputs, save, sqnr, trace
from torch import nn


def prepare(qatc, model, images, *flags):
    qatc("prepare", trace(model.eval(), images), "--qat", "-o", "prepared.pt", *flags)
    return torch.jit.load("prepared.pt")


def convert(qatc, prepared, output="int8.qatc"):
    prepared.save("trained.pt")
    return qatc("convert", "trained.pt", "-o", output)


def fit(model, images, steps=2):
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()


def changes(model, action):
    before = copy.deepcopy(model.state_dict())
    action()
    return {
        name for name, value in model.state_dict().items() if not torch.equal(value, before[name])
    }


def every_kind_of_layer():
    convs = [
        nn.Conv2d(3, 6, 3),
        nn.BatchNorm2d(6),
        nn.ReLU6(),
        nn.Conv2d(6, 6, 3, groups=6),
        nn.ReLU(),
        nn.BatchNorm2d(6),
    ]
    head = [
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(24, 9, bias=False),
        nn.BatchNorm1d(9, affine=False),
        nn.Linear(9, 4),
    ]
    return nn.Sequential(*convs, *head), torch.randn(32, 3, 8, 8)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--per-tensor-weights"],
        ["--weight-bits", 3, "--activation-bits", 4],
        ["--keep-float", "3"],
        ["--power-of-two-scales"],
    ],
    ids=str,
)
def test_the_eval_forward_is_the_int8_model(qatc, flags):
    model, images = every_kind_of_layer()
    nn.init.zeros_(model[1].weight[:2])
    prepared = prepare(qatc, model, images, *flags)
    fit(prepared, images, 30)
    assert prepared.state_dict()["1.weight"].isfinite().all()
    convert(qatc, prepared.eval())
    gaps = (outputs(prepared, images)[0] - qatc.run("int8.qatc", images)[0]).abs().amax(1)
    assert (gaps < 1e-5).float().mean() > 0.9  # The rest have met a tie.


def test_live_batch_norms_and_gradients_are_the_float_models(qatc):
    model, images = every_kind_of_layer()
    model[8].p = 0
    prepared = prepare(qatc, model, images)
    prepared.disable_fake_quant()
    for each in (model.train(), prepared):
        each(images).square().mean().backward()
    for name, value in model.state_dict().items():
        if "running" in name:
            torch.testing.assert_close(prepared.state_dict()[name], value)
    exact = {
        name: value.grad.clone() for name, value in model.named_parameters() if "weight" in name
    }
    for name in exact:
        torch.testing.assert_close(dict(prepared.named_parameters())[name].grad, exact[name])

    prepared.enable_fake_quant()
    prepared.zero_grad()
    prepared(images).square().mean().backward()
    for name in exact:  # Straight through the roundings.
        assert (
            F.cosine_similarity(
                dict(prepared.named_parameters())[name].grad.flatten(), exact[name].flatten(), 0
            )
            > 0.8
        )


@pytest.mark.parametrize("bits", [8, 4])
def test_each_switch_stops_its_own_state_and_survives_saving(qatc, bits):
    model, images = every_kind_of_layer()
    prepared = prepare(qatc, model, images, "--activation-bits", bits)
    statistics = {f"{layer}.running_{kind}" for layer in (1, 5, 10) for kind in ("mean", "var")}
    fit(prepared, images)

    def moving():
        nonlocal prepared
        prepared.save("saved.pt")
        prepared = torch.jit.load("saved.pt")
        changed = changes(prepared, lambda: fit(prepared, images * 2))
        assert {"0.weight", "1.weight", "5.weight"} <= changed
        return statistics & changed, any(name.endswith(".range") for name in changed)

    assert moving() == (statistics, True)
    prepared.freeze_bn_stats()
    assert moving() == (set(), True)
    prepared.disable_observer()
    assert moving() == (set(), False)
    assert "statistics frozen already" in convert(qatc, prepared)
    prepared.update_bn_stats(), prepared.enable_observer()
    assert moving() == (statistics, True)
    assert "statistics frozen now" in convert(qatc, prepared)
    assert not changes(prepared.eval(), lambda: prepared(images * 9))


def test_dropout_follows_the_mode_whichever_was_traced(qatc):
    ones = torch.ones(4, 100)
    prepared = prepare(qatc, nn.Dropout(0.5), ones)
    assert prepared(ones).unique().tolist() == [0, 2]
    assert torch.equal(prepared.eval()(ones), ones)


def test_a_weight_used_twice_stays_one_parameter(qatc):
    model = Lambda(lambda m, x: m.b(m.a(m.a(x).relu())), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    model.b.weight = model.a.weight
    prepared = prepare(qatc, model, torch.randn(8, 4))
    fit(prepared, torch.randn(8, 4))
    assert len(list(prepared.parameters())) == 3
    assert torch.equal(prepared.a.weight, prepared.b.weight) and not torch.equal(
        prepared.a.weight, model.a.weight
    )


def test_the_file_names_no_device(qatc):
    model = Lambda(
        lambda m, x: m.a(x + torch.ones(4, device="cpu") + torch.tensor([1.0, 2, 3, 4])),
        a=nn.Linear(4, 4),
    )
    prepared = prepare(qatc, model, torch.randn(8, 4))
    graph = prepared.inlined_graph
    constants = graph.findAllNodes("prim::Constant")
    assert not [node for node in constants if str(node.output().type()) in ("Device", "Tensor")]
    assert sqnr(outputs(model, torch.ones(1, 4))[0], prepared.eval()(torch.ones(1, 4))) > 100


@pytest.mark.parametrize("bits", [8, 4])
def test_two_ranks_train_it_under_torchrun(qatc, network, fashion, bits):
    images, labels = fashion
    prepare(qatc, network, images, "--activation-bits", bits)
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    script = [
        ROOT / "examples" / "distributed.py",
        "prepared.pt",
        save(images[:256], labels=labels[:256]),
        "trained.pt",
    ]
    printed = subprocess.run(
        [*command, *script], check=True, capture_output=True, text=True, timeout=300
    ).stdout
    first, second = (
        line.split(": ")[1] for line in printed.splitlines() if line.startswith("rank")
    )
    assert first == second
    assert not torch.equal(torch.jit.load("trained.pt").head.weight, network.head.weight)
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    assert (qatc.run("int8.qatc", images)[0].argmax(1) == labels).float().mean() > 0.8


@pytest.mark.parametrize("engine", ["x86", "qnnpack"])
@pytest.mark.parametrize("flags", [[], ["--activation-bits", 6, "--per-tensor-weights"]], ids=str)
def test_the_torchscript_backend_runs_in_stock_pytorch(
    qatc, network, fashion, engine, flags, monkeypatch
):
    monkeypatch.setattr(torch.backends.quantized, "engine", engine)
    for model, images in [every_kind_of_layer(), (network, fashion[0][:64])]:
        for output in ("int8.pt", "int8.qatc"):
            qatc.quantize(model.eval(), images, flags=flags, output=output)
        stock = torch.jit.load("int8.pt")
        assert sqnr(qatc.run("int8.qatc", images)[0], stock(images)) > 33
        ops = {node.kind() for node in stock.inlined_graph.nodes()}
        assert {
            "quantized::conv2d_relu",
            "quantized::add_relu" if model is network else "quantized::linear",
        } <= ops
    assert qatc("dump", "int8.pt") == qatc("dump", "int8.qatc")
    assert Path("int8.pt").stat().st_size < Path("model.pt").stat().st_size / 2


def test_a_file_whose_tensors_are_marked_as_cudas_converts(qatc):
    model, images = every_kind_of_layer()
    prepared = prepare(qatc, model, images)
    fit(prepared, images)
    convert(qatc, prepared)
    # All that saving from a GPU changes is the location of each storage.
    with zipfile.ZipFile("trained.pt") as source, zipfile.ZipFile("gpu.pt", "w") as copy_:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("/data.pkl"):
                assert b"X\x03\0\0\0cpu" in content
                content = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
            copy_.writestr(name, content)
    qatc("convert", "gpu.pt", "-o", "gpu.qatc")
    assert Path("gpu.qatc").read_bytes() == Path("int8.qatc").read_bytes()
