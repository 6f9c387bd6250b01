"""How close int8 stays to float, in qatc and in its peers, on the same photos.

./dev bench accuracy --calib photos/calib --eval photos/eval

`--eval` has a subfolder for each class, named by its index. The weights come from huggingface.co.
"""

import argparse
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import peers
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models import ResNet18_Weights

QATC = Path(__file__).resolve().parents[2] / "bazel-bin" / "tools" / "qatc"
Model = Callable[[Tensor], Tensor]


def read_photos(paths: list[Path]) -> Tensor:
    """As `--preprocess imagenet` does."""
    preprocess = ResNet18_Weights.IMAGENET1K_V1.transforms()
    return torch.stack([preprocess(Image.open(path).convert("RGB")) for path in paths])


def predict(model: Model, images: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([model(image) for image in images.split(1)])


def in_peers(model: nn.Module, calibration: Tensor, folder: Path) -> Iterator[tuple[str, Model]]:
    """Weights of the full range saturate on a CPU without VNNI, so each peer runs both ways."""
    yield "PyTorch FX", peers.quantize_with_fx(model, calibration, "x86")
    for name, narrow in (("ONNX Runtime", False), ("ONNX Runtime, `reduce_range`", True)):
        file = peers.quantize_to_onnx(model, calibration, folder, narrow)
        yield name, partial(run_onnx, onnxruntime.InferenceSession(file))
    for name, full in (("NNCF", False), ("NNCF, no overflow fix", True)):
        file = peers.quantize_with_nncf(model, calibration, folder, full_range=full)
        compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        yield name, partial(run_openvino, compiled)


def run_onnx(session: onnxruntime.InferenceSession, image: Tensor) -> Tensor:
    return torch.tensor(session.run(None, {"image": image.numpy()})[0])


def run_openvino(compiled: openvino.CompiledModel, image: Tensor) -> Tensor:
    return torch.tensor(compiled(image.numpy())[0])


def in_qatc(effort: str, calibration: Tensor, images: Tensor, folder: Path) -> tuple[Tensor, float]:
    """The scores of the folder's model.pt, and the seconds that quantizing it took."""

    def qatc(command: str) -> None:
        subprocess.run([QATC, *command.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True)

    np.save(folder / "calibration.npy", calibration)
    np.save(folder / "images.npy", images)
    command = f"quantize model.pt --calib calibration.npy --effort {effort} -o int8.qatc"
    seconds = timeit.timeit(partial(qatc, command), number=1)
    qatc("run int8.qatc --input images.npy -o scores.npz")
    return torch.tensor(np.load(folder / "scores.npz")["output0"]), seconds


def divergence(scores: Tensor, expected: Tensor) -> float:
    ours, theirs = scores.double().log_softmax(1), expected.double().log_softmax(1)
    return float((theirs.exp() * (theirs - ours)).sum(1).mean())


def compare(
    model: nn.Module, calibration: Tensor, images: Tensor, labels: Tensor, folder: Path
) -> None:
    expected = predict(model, images)

    def row(name: str, scores: Tensor, seconds: str = "") -> None:
        top1, same = ((scores.argmax(1) == x).double().mean() for x in (labels, expected.argmax(1)))
        figures = f"{100 * top1:.2f} | {100 * same:.2f} | {divergence(scores, expected):.4f}"
        print(f"| {name} | {figures} | {seconds} |", flush=True)

    print("| | Top-1 | Same answers | KL | Seconds |\n| --- | --- | --- | --- | --- |")
    row("float", expected)
    for name, int8 in in_peers(model, calibration, folder):
        row(name, predict(int8, images))
    for effort in ("low", "normal", "high"):
        scores, seconds = in_qatc(effort, calibration, images, folder)
        row(f"qatc, {effort} effort", scores, f"{seconds:.0f}")


def spread(model: nn.Module, photos: Tensor, sets: int, folder: Path) -> None:
    """Each of several parts of the photos calibrates in turn, and the rest are measured."""
    expected = predict(model, photos)
    parts = torch.randperm(len(photos), generator=torch.Generator().manual_seed(0)) % sets
    print("| | KL for each calibration set |\n| --- | --- |")
    for effort in ("normal", "high"):
        found = [
            divergence(in_qatc(effort, photos[own], photos[~own], folder)[0], expected[~own])
            for own in (parts == number for number in range(sets))
        ]
        print(f"| qatc, {effort} effort | {', '.join(f'{x:.4f}' for x in found)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calib", type=Path, required=True)
    parser.add_argument("--eval", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a name that timm knows")
    parser.add_argument("--sets", type=int, help="deal all photos into this many calibration sets")
    arguments = parser.parse_args()

    paths = sorted(arguments.eval.glob("*/*"))
    images, labels = read_photos(paths), torch.tensor([int(path.parent.name) for path in paths])
    calibration = read_photos(sorted(arguments.calib.iterdir()))
    model = timm.create_model(arguments.model, pretrained=True).eval()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.jit.trace(model, images[:2]).save(folder / "model.pt")
        if arguments.sets:
            spread(model, torch.cat([calibration, images]), arguments.sets, folder)
        else:
            compare(model, calibration, images, labels, folder)


if __name__ == "__main__":
    main()
