"""Training with the Python package: the time of a step, and how well it predicts the int8 model.

python tools/benchmarks/training.py FOLDER

Run it where the package and torchvision are installed. FOLDER has Fashion-MNIST's four .gz files.
"""

import argparse
import copy
import gzip
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

import qatc

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo"
sys.path.append(str(DEMO))

from network import MEAN, STD, Network  # noqa: E402


def step(model: nn.Module, optimizer: torch.optim.Adam, images: Tensor, labels: Tensor) -> None:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


def time_steps() -> None:
    model = torchvision.models.resnet18(num_classes=100)
    images, labels = torch.randn(16, 3, 96, 96), torch.arange(16)
    stock = quantization.get_default_qat_qconfig_mapping("x86")
    contenders = {
        "PyTorch FX": quantize_fx.prepare_qat_fx(copy.deepcopy(model), stock, (images,)),
        "qatc": qatc.prepare_qat_fx(model, qatc.default_qat_qconfig(), (images,)),
        "float": model,
    }
    optimizers = {name: torch.optim.Adam(x.parameters(), 1e-4) for name, x in contenders.items()}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(30):
        for name, contender in contenders.items():
            start = time.perf_counter()
            step(contender, optimizers[name], images, labels)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratio = np.median(times) / np.median(seconds["PyTorch FX"])
        print(f"{name}: {1000 * np.median(times):.0f} ms a step, {ratio:.2f} of PyTorch FX's")


def read_fashion(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    images = read("images-idx3", 16).view(-1, 1, 28, 28)
    return (images / 255 - MEAN) / STD, read("labels-idx1", 8).long()


def compare_answers(folder: Path, bits: int) -> None:
    model = Network()
    with np.load(DEMO / "weights.npz") as weights:
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    images, labels = read_fashion(folder, "train")
    prepared = qatc.prepare_qat_fx(model, qatc.QConfig(bits, bits), (images[:2],))
    batches = torch.randperm(len(images)).split(64)
    optimizer = torch.optim.Adam(prepared.parameters(), 1e-4 if bits == 8 else 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for number, batch in enumerate(batches):
        if number == len(batches) * 3 // 4:
            prepared.freeze_bn_stats()
        step(prepared, optimizer, images[batch], labels[batch])
        schedule.step()

    images, labels = read_fashion(folder, "t10k")
    with torch.no_grad():
        simulated, deployed = (
            torch.cat([each(batch).argmax(1) for batch in images.split(500)])
            for each in (prepared.eval(), qatc.convert_fx(prepared))
        )
    top1, same = ((deployed == other).float().mean() for other in (labels, simulated))
    print(f"{bits} bits: top-1 {top1:.2%}; the prepared model predicts {same:.2%} of the answers")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")  # PyTorch has deprecated its own quantization.
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    time_steps()
    for bits in (8, 4):
        compare_answers(folder, bits)


if __name__ == "__main__":
    main()
