"""The tutorial's code runs as it is written, with a small model in the place of ResNet-18."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import timm
from conftest import ROOT
from PIL import Image
from torch import nn

COLOURS = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]


def blocks(language):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


class ColourNet(nn.Module):
    """Its class is the strongest colour."""

    def __init__(self):
        super().__init__()
        self.conv1, self.fc = nn.Conv2d(3, 3, 1, 8, bias=False), nn.Linear(3, 3, bias=False)
        self.norm = nn.BatchNorm2d(3)
        nn.init.dirac_(self.conv1.weight)
        nn.init.eye_(self.fc.weight)

    def forward(self, x):
        return self.fc(self.norm(self.conv1(x)).relu().mean((2, 3)))


def test_the_tutorial_runs_from_calibration_to_cxx(package, monkeypatch, capsys):
    noise = np.random.default_rng(0)
    for part in ("calib", "eval"):
        for index in range(21):
            label = index % 2 + 1
            folder = Path("photos", part, str(label))
            folder.mkdir(parents=True, exist_ok=True)
            pixels = COLOURS[label] + noise.integers(-40, 40, (30, 40, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.jpg")
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: ColourNet())
    exec("\n".join(blocks("python")), {})
    assert re.findall(r"(\d+\.\d) (?:in|with)", capsys.readouterr().out) == ["100.0"] * 3
    assert "Closeness to float" in Path("report.html").read_text()

    Path("qatc-source").symlink_to(ROOT)
    compiler = f'c++() {{ "{os.environ["QATC_ENV"]}/bin/x86_64-conda-linux-gnu-g++" "$@"; }}'
    script = "\n".join([compiler, *blocks("sh")])
    assert subprocess.check_output(["bash", "-ec", script], text=True).splitlines()[-1] == "1"
