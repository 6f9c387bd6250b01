"""Quantization-aware training of timm's pretrained ResNet-18, with the Python package.

python examples/train_resnet18.py photos/calib photos/eval

The model learns to follow its float self, so the first folder needs no labels. The second has a
subfolder for each class, named by its index. The weights come from huggingface.co.
"""

import argparse
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.nn import functional
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

import qatc


def read_photos(folder: Path) -> tuple[torch.Tensor, list[Path]]:
    preprocess = ResNet18_Weights.IMAGENET1K_V1.transforms()
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return torch.stack([preprocess(Image.open(path).convert("RGB")) for path in paths]), paths


def train(prepared: torch.nn.Module, teacher: torch.nn.Module, photos: torch.Tensor) -> None:
    augment = v2.Compose([v2.RandomResizedCrop(224, (0.3, 1)), v2.RandomHorizontalFlip()])
    optimizer = torch.optim.Adam(prepared.parameters(), 1e-6)
    prepared.apply(qatc.freeze_bn_stats)  # So few photos would spoil the pretrained statistics.
    for epoch in range(6):
        if epoch == 2:
            prepared.apply(qatc.disable_observer)
        losses = []
        for batch in photos[torch.randperm(len(photos))].split(20):
            images = torch.stack([augment(photo) for photo in batch])
            loss = functional.mse_loss(prepared(images), teacher(images))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    photos, _ = read_photos(arguments.train)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()

    prepared = qatc.prepare_qat_fx(model, qatc.default_qat_qconfig(), (photos[:1],))
    train(prepared, model.requires_grad_(False), photos)
    int8 = qatc.convert_fx(prepared)
    int8.save("resnet18.qatc")

    images, paths = read_photos(arguments.test)
    labels = torch.tensor([int(path.parent.name) for path in paths])
    with torch.no_grad():
        answers = {
            name: torch.cat([each(batch).argmax(1) for batch in images.split(20)])
            for name, each in (("float", model), ("prepared", prepared.eval()), ("int8", int8))
        }
    for name, found in answers.items():
        top1, same = ((found == other).float().mean() for other in (labels, answers["int8"]))
        print(f"{name}: top-1 {top1:.2%}, the int8 model's answer on {same:.2%}")


if __name__ == "__main__":
    main()
