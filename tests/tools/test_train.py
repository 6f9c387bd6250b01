"""`qatc train`."""

import signal
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import PROGRAM, outputs, save, sqnr, trace
from torch import nn

FOUR_BITS = ["--weight-bits", 4, "--activation-bits", 4]


def state(path):
    return torch.jit.load(path).state_dict()


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def allow_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits "ignore".


def small_classifier():
    layers = [
        nn.Conv2d(1, 8, 3, 2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(1352, 10),
    ]
    return nn.Sequential(*layers).eval()


def test_distilling_without_labels_beats_calibration_at_four_bits(qatc, network, fashion):
    images = fashion[0]
    qatc.quantize(network, images[:400], flags=FOUR_BITS)
    qatc(
        "train",
        "model.pt",
        "--data",
        "data.npz",
        "--epochs",
        4,
        "--batch-size",
        16,
        "--distill",
        1,
        *FOUR_BITS,
        "-o",
        "trained.pt",
    )
    qatc("convert", "trained.pt", "-o", "trained.qatc")
    expected = outputs(network, images[400:])[0]
    calibrated, trained = (
        sqnr(expected, qatc.run(name, images[400:])[0]) for name in ("int8.qatc", "trained.qatc")
    )
    assert trained > calibrated + 1


def test_an_untrained_model_warms_up_in_float(qatc, fashion):
    images, labels = fashion
    data = [
        "--data",
        save(images[:400], labels=labels[:400]),
        "--val",
        save(images[400:], labels=labels[400:], path="val.npz"),
    ]
    flags = ["--epochs", 4, "--float-epochs", 2, "--optimizer", "sgd", "--batch-size", 16, "--flip"]
    lines = qatc(
        "train", trace(small_classifier(), images), *data, *flags, "-o", "trained.pt"
    ).splitlines()
    assert ["float top-1" in line for line in lines[:4]] == [True, True, False, False]
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    top1 = qatc.json("eval", "int8.qatc", "--data", "val.npz", "--json")["top1"]
    assert top1 > 60 and f"int8 top-1 {top1:.2f}%, batch norms frozen, ranges frozen" in lines[3]
    assert not Path("trained.checkpoint.pt").exists()


def test_per_pixel_labels_move_with_their_images(qatc):
    images = torch.randn(64, 1, 8, 8)
    model = nn.Sequential(nn.Conv2d(1, 8, 1), nn.ReLU(), nn.Conv2d(8, 2, 1))
    data = save(images, labels=(images[:, 0] > 0).to(torch.uint8))
    flags = ["--epochs", 5, "--batch-size", 8, "--lr", 0.03, "--flip", "--random-crop", 2]
    last = qatc(
        "train", trace(model, images), "--data", data, *flags, "-o", "trained.pt"
    ).splitlines()[-2]
    assert float(last.split("mIoU ")[1].split("%")[0]) > 90


def test_freezing_happens_when_asked(qatc, fashion):
    images, labels = (part[:64] for part in fashion)
    qatc("prepare", trace(small_classifier(), images), "--qat", "-o", "prepared.pt")
    common = [
        "train",
        "prepared.pt",
        "--data",
        save(images, labels=labels),
        "--schedule",
        "constant",
        "--batch-size",
        16,
    ]
    for epochs in (1, 2, 3):
        qatc(
            *common,
            "--epochs",
            epochs,
            "--freeze-bn-after",
            1,
            "--freeze-observers-after",
            2,
            "-o",
            f"{epochs}.pt",
        )
    one, two, three = (state(f"{epochs}.pt") for epochs in (1, 2, 3))
    assert (
        torch.equal(one["1.running_var"], three["1.running_var"])
        and one["1.running_var"].ne(1).all()
    )
    assert not torch.equal(one["qatc.observer_1.range"], two["qatc.observer_1.range"])
    assert torch.equal(two["qatc.observer_1.range"], three["qatc.observer_1.range"])
    assert not torch.equal(two["0.weight"], three["0.weight"])


@pytest.mark.parametrize(
    "how,flags",
    [(signal.SIGINT, ["--optimizer", "sgd"]), (signal.SIGKILL, [*FOUR_BITS, "--distill", 0.5])],
    ids=["ctrl-c", "kill-9"],
)
def test_a_resumed_run_ends_as_an_unbroken_one(qatc, fashion, how, flags):
    images, labels = fashion
    common = [
        "train",
        trace(small_classifier(), images),
        "--data",
        save(images, labels=labels),
        "--epochs",
        4,
        "--batch-size",
        8,
        "--flip",
        *flags,
    ]
    qatc(*common, "-o", "unbroken.pt")
    with subprocess.Popen(
        [PROGRAM, *map(str, common), "-o", "broken.pt"],
        stdout=subprocess.PIPE,
        preexec_fn=allow_ctrl_c,
    ) as child:
        child.stdout.readline()
        child.send_signal(how)
    assert child.returncode == -how
    assert "--resume" in qatc.refuses(*common, "-o", "broken.pt")
    assert "--seed 0" in qatc.refuses(*common, "-o", "broken.pt", "--resume", "--seed", 1)
    assert "epoch 1/4" not in qatc(*common, "-o", "broken.pt", "--resume")
    assert same(state("broken.pt"), state("unbroken.pt"))


def test_a_loss_that_is_not_finite_stops_it_and_keeps_the_checkpoint(qatc):
    samples = torch.randn(8, 4)
    model = trace(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)), samples)
    flags = [
        "--epochs",
        9,
        "--float-epochs",
        8,
        "--optimizer",
        "sgd",
        "--schedule",
        "constant",
        "--lr",
        1e20,
    ]
    message = qatc.refuses(
        "train",
        model,
        "--data",
        save(samples, labels=torch.zeros(8).long()),
        *flags,
        "-o",
        "trained.pt",
    )
    assert (
        "not finite at step 1 of epoch 2" in message
        and "trained.checkpoint.pt holds epoch 1" in message
    )
    assert (
        state("trained.checkpoint.pt")["0.weight"].isfinite().all()
        and not Path("trained.pt").exists()
    )


@pytest.mark.parametrize(
    "labels,flags,cause",
    [
        (None, [], "has no labels"),
        (torch.full((8,), 2), [], "the label 2, but the model's classes are 0 to 1"),
        (torch.zeros(8, 2), [], "one class number for each place"),
        (torch.zeros(8), ["--device", "tpu"], "cannot use the device 'tpu'"),
        (torch.zeros(8), ["--flip"], "are for float images"),
    ],
)
def test_what_cannot_be_trained_is_named(qatc, labels, flags, cause):
    samples = torch.randn(8, 4)
    command = [
        "train",
        trace(nn.Linear(4, 2), samples),
        "--data",
        save(samples, labels=labels),
        "--epochs",
        1,
        "-o",
        "out.pt",
    ]
    assert cause in qatc.refuses(*command, *flags)
