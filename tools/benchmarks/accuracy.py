"""How close int8 stays to float, in qatc and in its peers, on the same photos.

./dev bench accuracy --calib photos/calib --eval photos/eval

`--eval` has a subfolder for each class, named by its index. The weights come from huggingface.co.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import peers
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models import ResNet18_Weights

QATC = Path(__file__).resolve().parents[2] / "bazel-bin" / "tools" / "qatc"


def read_photos(paths: list[Path]) -> Tensor:
    """As `--preprocess imagenet` does."""
    preprocess = ResNet18_Weights.IMAGENET1K_V1.transforms()
    return torch.stack([preprocess(Image.open(path).convert("RGB")) for path in paths])


def predict(model: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([model(image) for image in images.split(1)])


def contenders(
    model: nn.Module, calibration: Tensor, images: Tensor, folder: Path
) -> Iterator[tuple[str, Tensor]]:
    yield "PyTorch FX", predict(peers.quantize_with_fx(model, calibration, "x86"), images)
    for name, narrow in (("ONNX Runtime", False), ("ONNX Runtime, `reduce_range`", True)):
        session = onnxruntime.InferenceSession(
            peers.quantize_to_onnx(model, calibration, folder, narrow)
        )
        rows = [session.run(None, {"image": image.numpy()})[0] for image in images.split(1)]
        yield name, torch.tensor(np.concatenate(rows))

    torch.jit.trace(model, images[:2]).save(folder / "model.pt")
    np.save(folder / "calibration.npy", calibration)
    np.save(folder / "images.npy", images)
    for effort in ("normal", "high"):
        for command in (
            f"quantize model.pt --calib calibration.npy --effort {effort} -o int8.qatc",
            "run int8.qatc --input images.npy -o scores.npz",
        ):
            subprocess.run(
                [QATC, *command.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True
            )
        yield f"qatc, {effort} effort", torch.tensor(np.load(folder / "scores.npz")["output0"])


def row(name: str, scores: Tensor, expected: Tensor, labels: Tensor) -> str:
    ours, theirs = scores.double().log_softmax(1), expected.double().log_softmax(1)
    divergence = (theirs.exp() * (theirs - ours)).sum(1).mean()
    top1, same = ((scores.argmax(1) == x).double().mean() for x in (labels, expected.argmax(1)))
    return f"| {name} | {100 * top1:.2f} | {100 * same:.2f} | {divergence:.5f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calib", type=Path, required=True)
    parser.add_argument("--eval", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a name that timm knows")
    arguments = parser.parse_args()

    paths = sorted(arguments.eval.glob("*/*"))
    images, labels = read_photos(paths), torch.tensor([int(path.parent.name) for path in paths])
    calibration = read_photos(sorted(arguments.calib.iterdir()))
    model = timm.create_model(arguments.model, pretrained=True).eval()
    expected = predict(model, images)
    print("| | Top-1 | Same answers | KL |\n| --- | --- | --- | --- |")
    print(row("float", expected, expected, labels))
    with tempfile.TemporaryDirectory() as folder:
        for name, scores in contenders(model, calibration, images, Path(folder)):
            print(row(name, scores, expected, labels), flush=True)


if __name__ == "__main__":
    main()
