"""`--report FILE.html`, in headless Chromium."""

import html
import json
import re
from pathlib import Path

import pytest
import torch
import torchvision
from browser import Page
from conftest import Lambda, save, trace
from torch import nn


def page_of(qatc, model, images, *flags, **size):
    source = trace(model.eval(), images) if isinstance(model, nn.Module) else model
    qatc("quantize", source, "--calib", save(images), "-o", "m.qatc", "--report", "r.html", *flags)
    return Page("r.html", **size)


def require_sound(page):
    """It asks for nothing, has nothing to complain of, and fits the window with all blocks open."""
    requests = [event["request"]["url"] for event in page.reported("Network.requestWillBeSent")]
    assert requests == [Path("r.html").resolve().as_uri()]
    assert not page.reported("Log.entryAdded")
    page.all("details", "e.open = true")
    assert page("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_shows_what_the_commands_measure(qatc, network, fashion):
    images, labels = fashion
    model = Lambda(lambda m, x: m.net(x).softmax(1), net=network)
    flags = ["--val", save(images, labels=labels, path="val.npz"), "--keep-float", "net.stem"]
    with page_of(qatc, model, images[:32], *flags, "--effort", "high") as page:
        require_sound(page)
        found = qatc.json("eval", "m.qatc", "--data", "val.npz", "--against", "model.pt", "--json")
        size, latency, accuracy, agreement = page.all(".cards b")
        assert size.endswith(f"→ {Path('m.qatc').stat().st_size / 1e3:.1f} kB")
        assert re.fullmatch(r"[\d.]+ → [\d.]+ ms", latency)
        assert accuracy == f"{found['against']['top1']:.2f} → {found['top1']:.2f}%"
        assert agreement == f"{found['agreement']:.2f}%"

        nodes = qatc.json("dump", "m.qatc", "--format", "json")["nodes"]
        int8 = [node["op"] for node in nodes if node["op"].startswith("quantized::")]
        assert [op for op in page.all(".node.int8 b") if "::" in op] == int8
        assert "net.blocks.0.conv1 + net.blocks.0.bn1 + net.blocks.0.relu" in page.all(".node span")
        colour = "getComputedStyle(e).backgroundColor"
        assert set(page.all(".node.int8", colour)).isdisjoint(page.all(".node.float", colour))
        assert page.all(".node.float b")[0] == "conv2d_relu"
        reasons = " ".join(page.all("#float ~ details summary"))
        assert "the configuration keeps it in float" in reasons and "no int8 form" in reasons

        ranking = [float(x.split()[0]) for x in page.all("#layers + p + table td:nth-child(3)")]
        assert len(ranking) > 5 and ranking == sorted(ranking)
        assert "learn-rounding" in page.all("#steps + table td")
        ranged = [x for x in nodes if x["op"].startswith("quantize") and "scale" in x["type"]]
        assert len(page.all("figure")) == len(ranged)
        assert min(page.all("figure rect, figure path", "e.getBoundingClientRect().width")) > 100


@pytest.mark.parametrize(
    "make",
    [
        lambda: torchvision.models.resnet50(width_per_group=8),
        lambda: torchvision.models.VisionTransformer(32, 16, 12, 2, 32, 64),
    ],
    ids=["resnet50", "vit"],
)
def test_a_deep_model_stays_readable(qatc, make):
    model = make()
    for weight in (x for x in model.parameters() if x.dim() == 2):
        nn.init.normal_(weight, std=0.1)
    with page_of(qatc, model, torch.randn(4, 3, 32, 32), "--effort", "low", width=1024) as page:
        assert page("document.getElementById('activations').offsetTop") < 3500
        require_sound(page)
        assert len(page.all(".node")) > 70
        assert max(page.all(".node svg", "e.getBoundingClientRect().width")) < 140
        assert min(page.all(".node span", "e.getBoundingClientRect().width")) > 300


def test_names_from_the_model_stay_text(qatc):
    names = ["<img src=x onerror=alert(1)>", '"><script>alert(1)</script>', "&lt'{}\\N[é]*"]
    model = nn.Sequential()
    for name in names:
        model.add_module(name, nn.Linear(4, 4))
    # TorchScript cannot store such names.
    torch.export.save(torch.export.export(model, (torch.randn(8, 4),)), "model.pt2")
    with page_of(qatc, "model.pt2", torch.randn(8, 4)) as page:
        require_sound(page)
        assert not page.all("script, img") and not page.reported("Page.javascriptDialogOpening")
        for place in (".node span", "#layers + p + table td"):
            assert set(names) <= set(page.all(place))

    dot = qatc("dump", "m.qatc", "--format", "dot")
    labels = re.findall(r'label=("(?:[^"\\]|\\.)*"), fillcolor="#\w+"\];$', dot, re.MULTILINE)
    assert set(names) <= {line for x in labels for line in html.unescape(json.loads(x)).split("\n")}


def test_convert_reports_what_it_can(qatc, network, fashion):
    images, labels = fashion[0][:32], fashion[1][:32]
    qatc("prepare", trace(network, images), "-o", "p.pt")
    prepared = torch.jit.load("p.pt")
    prepared(images)
    prepared.save("p.pt")
    for flags, figures in (
        (["p.pt", "--val", save(images, labels=labels)], True),
        (["m.qatc"], False),
    ):
        qatc("convert", *flags, "-o", "m.qatc" if figures else "n.qatc", "--report", "r.html")
        with Page("r.html") as page:
            require_sound(page)
            assert bool(page.all("figure")) == figures and page.all(".node.int8")
            assert ("not measured" in page.all(".cards b")) != figures
    assert ".json or .html" in qatc.refuses(
        "convert", "p.pt", "-o", "m.qatc", "--report", "r.txt", code=2
    )


def test_each_call_of_a_shared_module_has_its_callers_name(qatc):
    shared = nn.SiLU()

    def unit():
        return Lambda(lambda m, x: m.act(m.conv(x)), conv=nn.Conv2d(4, 4, 1), act=shared)

    model = nn.Sequential(unit(), nn.Sequential(unit(), unit()), unit(), nn.Conv2d(4, 4, 1))
    images = torch.randn(8, 4, 5, 5)
    report = qatc.quantize(model, images)
    calls = {layer["module"] for layer in report["layers"] if layer["op"] == "pointwise"}
    assert calls == {"0.act", "1.0.act", "1.1.act", "2.act"}

    dot, stack, owners = qatc("dump", "int8.qatc", "--format", "dot"), [], {}
    for line in map(str.strip, dot.splitlines()[:-1]):
        if line.startswith("label="):
            stack.append(line[7:-2])
        elif line == "}":
            stack.pop()
        elif found := re.search(r"conv2d\\n([\w.]+)", line):
            owners[found[1]] = list(stack)
    assert owners["1.1.conv"] == ["1", "1.1"] and owners["3"] == [] and not stack

    for pattern, count in (("1.0.act", 1), ("2.act", 4)):  # The second is the module's own path.
        report = qatc.quantize(model, images, flags=["--keep-float", pattern])
        assert sum(node["op"] == "pointwise" for node in report["float_nodes"]) == count
