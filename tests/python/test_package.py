import copy
import io
import re
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, Lambda, outputs, sqnr
from support import ranges, statistics
from torch import nn


def test_training_converting_and_saving(package, qatc, network, fashion):
    images, labels = fashion[0][:64], fashion[1][:64]
    before = statistics(network.train())
    prepared = package.prepare_qat_fx(network, package.default_qat_qconfig(), (images[:2],))
    assert network.training and torch.equal(before, statistics(network))
    optimizer, losses = torch.optim.Adam(prepared.to("cpu").parameters(), 1e-3), []
    for step in range(12):
        if step == 8:
            prepared.apply(package.freeze_bn_stats).apply(package.disable_observer)
            frozen = statistics(prepared), ranges(prepared)
        optimizer.zero_grad()
        losses.append(F.cross_entropy(prepared(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[7] < losses[0] / 2
    assert torch.equal(frozen[0], statistics(prepared)) and torch.equal(frozen[1], ranges(prepared))

    int8 = package.convert_fx(prepared)
    assert (
        isinstance(int8, nn.Module) and sqnr(outputs(prepared.eval(), images)[0], int8(images)) > 40
    )
    for name in ("m.qatc", "m.onnx", "m.pt"):
        int8.save(name)
    assert np.array_equal(package.load("m.qatc")(images.numpy()), int8(images))
    assert sqnr(int8(images), qatc.run("m.pt", images)[0]) > 30
    assert package.dump(int8) == package.dump("m.qatc") and "fake_quant" in package.dump(prepared)
    assert "conv2d_bn_relu" in package.dump(network, images[:1], after="fuse")


def test_copies_and_state(package, network, fashion):
    images = fashion[0][:16]
    prepared = package.prepare_qat_fx(network, package.default_qat_qconfig(), images)
    twin = copy.deepcopy(prepared)
    prepared(images)
    assert all(p.is_leaf for p in twin.parameters()) and not torch.equal(
        ranges(twin), ranges(prepared)
    )
    assert network.state_dict().keys() <= prepared.state_dict().keys()
    twin.load_state_dict(prepared.state_dict())
    int8 = package.convert_fx(prepared)
    expected = int8(images)
    assert torch.equal(package.convert_fx(twin)(images), expected)
    torch.save([prepared, int8], buffer := io.BytesIO())
    loaded = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    assert isinstance(loaded[0], package.PreparedModule) and torch.equal(
        loaded[1](images), expected
    )
    assert torch.equal(copy.deepcopy(int8)(images), expected)
    assert {x.dtype for x in twin.to(torch.float64).state_dict().values()} == {
        torch.float64,
        torch.int64,
    }


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.utils.weight_norm(nn.Linear(4, 3))

    def forward(self, x, mask, labels=None):
        y = self.layer(x) * mask
        return {"y": y, "odd": y.topk(x.size(1) - 2)[0]}


@pytest.mark.parametrize("as_dict", [False, True])
def test_quantize_takes_a_loader_and_falls_back_on_pytorch(package, as_dict):
    model, x, mask = TwoInputs(), torch.randn(64, 4), torch.rand(64, 3) > 0.3
    samples = [
        {"labels": 0, "mask": m, "x": row} if as_dict else (row, m, 0) for row, m in zip(x, mask)
    ]
    int8 = package.quantize(model, torch.utils.data.DataLoader(samples, 16))
    expected, actual = model(x[:5], mask[:5]), int8(x[:5], mask=mask[:5])
    assert list(actual) == ["y", "odd"]
    assert min(sqnr(expected[key], actual[key]) for key in actual) > 25
    with pytest.raises(package.Error, match="takes the inputs x, mask"):
        int8(x)
    with pytest.raises(package.Error, match="no batches"):
        package.quantize(model, [])
    with pytest.raises(package.Error, match="is random"):
        package.quantize(Lambda(lambda m, x: torch.rand_like(x)), [x])


def test_running_releases_the_gil(package):
    package.quantize(nn.Conv2d(64, 64, 7), [torch.randn(1, 64, 8, 8)]).save("m.qatc")
    model, image, spans = package.load("m.qatc", threads=1), np.zeros((1, 64, 400, 400), "f4"), []

    def work():
        spans.append(time.monotonic())
        model(image)
        spans.append(time.monotonic())

    (worker := threading.Thread(target=work)).start()
    turns = []
    while worker.is_alive():
        turns.append(time.monotonic())
        time.sleep(0.001)
    # Holding the lock, the call would leave this thread no turn in the middle of it.
    assert any(0.4 < (turn - spans[0]) / (spans[1] - spans[0]) < 0.8 for turn in turns)


def test_the_manuals_examples_run_and_inference_needs_numpy_alone(venv, tmp_path):
    def run(*command):
        return subprocess.check_output(
            command, cwd=tmp_path, text=True, env={"PATH": f"{venv}/bin"}
        )

    def blocks(page):
        return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    first, *others, without = blocks("docs/python.md")
    run("python", "-c", "\n".join([first, *blocks("README.md"), *others]))
    run(
        "python",
        "-c",
        f"import sys; sys.modules['torch'] = None\n{without}\nassert scores.shape == (1, 10)",
    )
    assert (
        run("qatc", "--version").split()[1]
        == run("python", "-c", "import qatc; print(qatc.__version__)").strip()
    )
    libraries = (
        run("/usr/bin/ldd", *venv.glob("lib/*/site-packages/qatc/bundle/bin/qatc"))
        if Path("/usr/bin/ldd").exists()
        else ""
    )
    assert all(
        str(venv) in line or " /lib" in line or " /usr/lib" in line
        for line in libraries.splitlines()
        if "=>" in line
    )


def test_high_effort(package, network, fashion, capfd):
    images, config = fashion[0], package.QConfig(weight_bits=4, power_of_two_scales=True)
    loader = [(x[..., : 28 - i % 2], None) for i, x in enumerate(images[:40].split(4))]
    low = package.quantize(network, loader, config, effort="low")
    high = package.quantize(network, loader, config, effort="high", report="r.html")
    (expected,) = outputs(network, images)
    assert sqnr(expected, high(images)) > sqnr(expected, low(images)) + 5
    assert "learn-rounding" in capfd.readouterr().err and "<svg" in Path("r.html").read_text()
    with pytest.raises(package.Error, match="none of low, normal, high"):
        package.quantize(network, loader, effort="higher")


def test_a_bound_with_a_metric(package, network, fashion):
    images = fashion[0][:64]
    loader, (expected,) = images.split(16), outputs(network, images)
    config = package.QConfigMapping().set_module_name("head", package.QConfig(weight_bits=2))

    def metric(model):
        return -F.mse_loss(model(images), expected)

    int8 = package.quantize(
        network, loader, config, max_drop=0.05, metric=metric, write_config="c.json"
    )
    assert metric(int8) > -0.05 > metric(package.quantize(network, loader, config))
    assert package.dump(int8).count("quantized::conv2d") == 6
    assert torch.equal(package.quantize(network, loader, "c.json")(images), int8(images))

    with pytest.raises(package.Error, match="cannot be met"):
        package.quantize(network, loader, max_drop=0, metric=metric)
    with pytest.raises(ZeroDivisionError):
        package.quantize(network, loader, max_drop=1, metric=lambda model: 1 / 0)
    with pytest.raises(package.Error, match="go together"):
        package.quantize(network, loader, max_drop=1)
