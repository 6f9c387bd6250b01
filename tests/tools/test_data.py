"""Every way of storing data gives the same samples, and bad data is named."""

import gzip
import io
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import DEMO, Lambda, trace
from PIL import Image
from torch import nn
from torchvision import transforms


def read(qatc, data, *flags, like):
    """The samples as a model that was traced with `like` gets them."""
    trace(Lambda(lambda m, x: x + 0), like)
    qatc("run", "model.pt", "--input", data, "-o", "out.npz", "--batch-size", 4, *flags)
    return torch.tensor(np.load("out.npz")["output0"])


ARRAYS = {
    "half.npy": lambda path, x: np.save(path, x.astype("<f2")),
    "big_endian_fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x.astype(">f8"))),
    "int16.npy": lambda path, x: np.save(path, x.astype(">i2")),
    "compressed.npz": lambda path, x: np.savez_compressed(path, x),
    "with_notes.npz": lambda path, x: np.savez(
        path, names=np.array(["a", "b"]), x=x, y=np.zeros(len(x))
    ),
    "batches.pt": lambda path, x: torch.save(
        [(b, torch.zeros(len(b)).long()) for b in torch.tensor(x).split(3)], path
    ),
    "dict.pth": lambda path, x: torch.save(
        {"images": torch.tensor(x).double().permute(0, 2, 1).contiguous().mT}, path
    ),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(qatc, name):
    samples = torch.randint(-99, 99, (7, 3, 5)).float()
    ARRAYS[name](name, samples.numpy())
    assert torch.equal(read(qatc, name, like=samples), samples)


def picture(width, height):
    noise = Image.fromarray(np.random.default_rng(width).integers(0, 256, (12, 12, 3), np.uint8))
    return noise.resize((width, height), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("size", [(300, 263), (97, 151), (40, 33)])
def test_images_are_torchvisions_to_the_bit(qatc, size):
    folder = Path("my photos")
    folder.mkdir()
    kinds = {
        "a.JPG": "RGB",
        "b.jpeg": "L",
        "c é.png": "RGBA",
        "d.PNG": "P",
        "e.png": "LA",
        "f.png": "1",
        "g.jpg": "CMYK",
    }
    for name, mode in kinds.items():
        picture(*size).convert(mode).save(folder / name)
    (folder / "._a.JPG").write_bytes(b"not an image")
    (folder / "notes.txt").write_text("nor this")

    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    steps = [
        transforms.Resize(64),
        transforms.CenterCrop((51, 70)),
        transforms.ToTensor(),
        transforms.Normalize(mean, std),
    ]
    expected = torch.stack(
        [transforms.Compose(steps)(Image.open(folder / name).convert("RGB")) for name in kinds]
    )
    flags = ["--resize", 64, "--crop", "51,70", "--mean", "0.4,0.5,0.6", "--std", "0.2,0.3,0.4"]
    assert torch.equal(read(qatc, folder, *flags, like=expected), expected)


def test_letterboxing_and_a_grey_model(qatc):
    picture(40, 20).save("wide.png")
    result = read(qatc, "wide.png", "--letterbox", 10, like=torch.zeros(1, 1, 10, 10))[0, 0] * 255
    expected = np.array(picture(40, 20).convert("L").resize((10, 5), Image.Resampling.BILINEAR))
    assert torch.equal(result[2:7].round(), torch.tensor(expected).float())
    assert result[[0, 1, 7, 8, 9]].round().unique().tolist() == [114]


def brightness_classifier(classes, like):
    """Says that an image whose pixels are all n is of class n."""
    trace(Lambda(lambda m, x: -(x.flatten(1)[:, :1] * 255 - torch.arange(classes)).abs()), like)
    return "model.pt"


@pytest.mark.parametrize(
    "names,labels", [(["cat", "dog", "eel"], [0, 1, 2]), (["10", "2", "007"], [10, 2, 7])]
)
def test_subfolders_are_classes(qatc, names, labels):
    for name, label in zip(names, labels, strict=True):
        Path("set", name).mkdir(parents=True)
        Image.new("L", (4, 4), label).save(Path("set", name, "x.png"))
    model = brightness_classifier(11, torch.zeros(1, 1, 4, 4))
    assert qatc.json("eval", model, "--data", "set", "--json") == {
        "samples": 3,
        "top1": 100,
        "top5": 100,
    }


def test_masks_give_mean_iou(qatc):
    for part, rows in {"images": [[0, 0, 1, 1, 2]], "masks": [[0, 1, 1, 1, 255]]}.items():
        Path("set", part).mkdir(parents=True)
        Image.fromarray(np.array(rows, np.uint8)).save(Path("set", part, "a.png"))
    trace(
        Lambda(lambda m, x: -(x * 255 - torch.arange(3).view(3, 1, 1)).abs()),
        torch.zeros(1, 1, 1, 5),
    )
    scores = qatc.json("eval", "model.pt", "--data", "set", "--json")
    assert scores["pixel_accuracy"] == 75 and scores["miou"] == pytest.approx(
        100 * (1 / 2 + 2 / 3) / 2
    )


def test_idx_finds_its_labels(qatc):
    labels = np.array([3, 1, 4], np.uint8)
    Path("t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 3, 2, 2) + labels.repeat(4).tobytes())
    )
    Path("t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 3) + labels.tobytes())
    model = brightness_classifier(5, torch.zeros(1, 1, 2, 2))
    for data in ("t10k-images-idx3-ubyte.gz", "."):
        assert qatc.json("eval", model, "--data", data, "--json")["top1"] == 100


def python2_pickle(pixels, key, labels):
    """A batch with the opcodes that Python 2 used for the published files."""

    def text(value):
        return b"U" + bytes([len(value)]) + value

    array = b"cnumpy.core.multiarray\n_reconstruct\nq\x03"
    array += b"cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87Rq\x05"
    array += b"(K\x01M\x03\x00M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
    array += b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array += b"\x89T" + struct.pack("<I", pixels.size) + pixels.tobytes() + b"tb"
    numbers = b"]q\x07(" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return (
        b"\x80\x02}q\x01("
        + text(b"data")
        + array
        + text(key)
        + b"q\x06"
        + numbers
        + text(b"coarse_labels")
        + b"](K\x00K\x00K\x00eu."
    )


LABELS = [9, 0, 5]
PIXELS = np.array(LABELS, np.uint8).repeat(3072).reshape(3, 3072)
CIFAR = {
    "cifar-10-batches-py/test_batch": python2_pickle(PIXELS, b"labels", LABELS),
    "cifar-100-python/test": python2_pickle(PIXELS, b"fine_labels", LABELS),
    "saved-again/test": pickle.dumps({b"fine_labels": LABELS, b"data": PIXELS}, 4),
    "cifar-10-batches-bin/test_batch.bin": np.c_[np.uint8(LABELS), PIXELS].tobytes(),
    "cifar-100-binary/test.bin": np.c_[np.uint8([1, 1, 1]), np.uint8(LABELS), PIXELS].tobytes(),
}


@pytest.mark.parametrize("member", CIFAR)
def test_cifar_as_an_archive_a_folder_and_a_file(qatc, member):
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        entry = tarfile.TarInfo(member)
        entry.size = len(CIFAR[member])
        archive.addfile(entry, io.BytesIO(CIFAR[member]))
    Path(member).parent.mkdir()
    Path(member).write_bytes(CIFAR[member])
    model = brightness_classifier(10, torch.zeros(1, 3, 8, 8))
    for data in ("cifar.tar.gz", Path(member).parent, member):
        assert qatc.json("eval", model, "--data", data, "--resize", 8, "--json") == {
            "samples": 3,
            "top1": 100,
            "top5": 100,
        }


def cut_short(path):
    np.save(path, np.zeros((9, 3, 4, 4)))
    Path(path).write_bytes(Path(path).read_bytes()[:-5])


def with_a_flipped_bit(path):
    np.savez(path, np.zeros((9, 3, 4, 4)))
    data = bytearray(Path(path).read_bytes())
    data[1000] ^= 1
    Path(path).write_bytes(data)


def half_a_jpeg(path):
    picture(200, 200).save(path)
    Path(path).write_bytes(Path(path).read_bytes()[:2000])


BAD = {
    "cut.npy": (cut_short, "truncated"),
    "flipped.npz": (with_a_flipped_bit, "damaged"),
    "half.jpg": (half_a_jpeg, "damaged JPEG"),
    "nan.npy": (
        lambda path: np.save(
            path, np.where(np.arange(9)[:, None, None, None] == 6, np.nan, np.ones((3, 4, 4)))
        ),
        "sample 6: it holds NaN",
    ),
    "empty.npy": (lambda path: np.save(path, np.zeros((0, 3, 4, 4))), "no samples"),
    "last.npy": (lambda path: np.save(path, np.zeros((2, 8, 8, 3))), "Move the channels to axis 1"),
    "one.npy": (lambda path: np.save(path, np.zeros((3, 4, 4))), "the one that counts samples"),
    "objects.npy": (lambda path: np.save(path, np.array([{}, {}])), "Python objects"),
    "names.npz": (
        lambda path: np.savez(path, a=np.zeros(1), b=np.zeros(1)),
        "only 'a', 'b'; name one 'input0'",
    ),
    "uneven.npz": (
        lambda path: np.savez(path, x=np.zeros((2, 3, 4, 4)), y=np.zeros(3)),
        "2 samples, but 'y' has 3",
    ),
    "table.csv": (lambda path: Path(path).write_text("1,2,3\n4,5,6\n"), "no data that qatc reads"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_data_is_named_and_the_output_is_kept(qatc, name):
    write, cause = BAD[name]
    write(name)
    Path("out.qatc").write_text("earlier")
    message = qatc.refuses(
        "quantize",
        trace(nn.Conv2d(3, 1, 1), torch.zeros(1, 3, 4, 4)),
        "--calib",
        name,
        "-o",
        "out.qatc",
    )
    assert name in message and cause in message
    assert Path("out.qatc").read_text() == "earlier"


def test_data_unlike_the_training_data_gets_a_warning(qatc, network):
    np.save("raw.npy", np.load(DEMO / "test.npz")["input0"][:8, None])
    command = [
        "quantize",
        trace(network, torch.zeros(1, 1, 28, 28)),
        "--calib",
        "raw.npy",
        "-o",
        "out.qatc",
    ]
    assert "like raw pixels" in qatc.call(*command).stderr
    assert qatc.call(*command, "--mean", 0.3, "--std", 0.3).stderr == ""
    assert "times the spread" in qatc.call(*command, "--mean", 0, "--std", 0.02).stderr
    trace(torch.nn.Conv2d(1, 1, 1), torch.zeros(1, 1, 28, 28))  # It has no batch norm to ask.
    assert "like raw pixels. Unless" in qatc.call(*command).stderr


def grey_folders(root, *names):
    for name in names:
        Path(root, name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(Path(root, name, "x.png"))
    return root


@pytest.mark.parametrize(
    "names, warning",
    [
        (["cat", "dog", "eel"], ""),
        (["0", "1"], ""),
        (["cat", "eel"], "2 subfolders, and the model 3 classes"),
        (["1", "2"], "ImageFolder, it had 0"),
        (["test", "train", "val"], "look like splits"),
    ],
    ids=str,
)
def test_labels_that_may_have_shifted_are_warned_of(qatc, names, warning):
    model = brightness_classifier(3, torch.zeros(1, 1, 4, 4))
    done = qatc.call("eval", model, "--data", grey_folders("set", *names), "--batch-size", 1)
    assert done.returncode == 0 and warning in done.stderr
    assert done.stderr.count("warning") == bool(warning)


def test_no_image_is_skipped_narrowed_or_doubled_without_a_word(qatc):
    model, root = trace(nn.Flatten(), torch.zeros(1, 1, 4, 4)), Path(grey_folders("set", "a"))
    (root / "a" / "back").symlink_to("..")
    (root / "a" / "up").symlink_to("../..")
    (root / "b").symlink_to(Path(grey_folders("elsewhere", "b"), "b").resolve())
    Image.new("L", (4, 4)).save(root / "a" / "y.pgm")
    Image.new("L", (4, 4)).save(root / "a" / "no_extension", "PNG")
    Image.fromarray(np.zeros((4, 4), np.uint16)).save(root / "a" / "z.png")
    said = qatc.call("run", model, "--input", root, "-o", "out.npz").stderr
    assert len(np.load("out.npz")["output0"]) == 3
    assert said.count("by a link") == 2 and "left out 2 images" in said and "16-bit" in said


def test_a_saved_loader_with_float_targets_gives_its_inputs(qatc):
    x = torch.randn(6, 4)
    torch.save([[batch, batch + 1] for batch in x.split(2)], "loader.pt")
    qatc("run", trace(nn.Flatten(), x), "--input", "loader.pt", "-o", "out.npz")
    assert np.array_equal(np.load("out.npz")["output0"], x)
