import subprocess
import sys
from pathlib import Path

import torch
from conftest import DEMO, PROGRAM, ROOT, outputs, trace


def example(name, *arguments):
    return subprocess.check_output([ROOT / "bazel-bin" / "examples" / name, *arguments], text=True)


def test_the_api_makes_the_file_that_the_command_makes(qatc, network, fashion):
    images = fashion[0][:64].clone()
    torch.save(images, "images.pt")
    qatc("prepare", trace(network, images), "-o", "prepared.pt")
    prepared = torch.jit.load("prepared.pt")
    for batch in images.split(8):
        outputs(prepared, batch)
    prepared.save("prepared.pt")
    qatc("convert", "prepared.pt", "-o", "int8.qatc")
    assert int(example("calibrate", "model.pt", "images.pt", "api.qatc").split()[-4]) >= 62
    assert Path("api.qatc").read_bytes() == Path("int8.qatc").read_bytes()


def test_the_training_loop_converts_after_every_epoch(qatc, network, fashion):
    images, labels = (part[:256].clone() for part in fashion)
    torch.save(images, "images.pt"), torch.save(labels, "labels.pt")
    lines = example(
        "train", trace(network, images), "images.pt", "labels.pt", "out.qatc"
    ).splitlines()
    scores = [float(line.split()[-1].rstrip("%")) for line in lines]
    assert len(scores) == 3 and scores[2] > scores[0] > 85


def test_the_demo_measures_four_models():
    printed = subprocess.check_output(
        [sys.executable, DEMO / "demo.py", "--qatc", PROGRAM], text=True
    )
    float_top1, int8_top1, _, trained_top1 = (
        float(line[18:24]) for line in printed.splitlines()[-4:]
    )
    assert float_top1 > 88 and int8_top1 > float_top1 - 1 and trained_top1 > float_top1 - 4
    assert sum(path.stat().st_size for path in DEMO.iterdir()) < 2_000_000
