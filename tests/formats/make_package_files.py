"""Writes what the installed Python package stores, into the folder that is given."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


class Stored(nn.Module):
    """Pickles name this class, so it stays as it is."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.mix, self.head = nn.Conv2d(4, 4, 1), nn.Linear(4, 3)
        self.register_buffer("mean", torch.full((3, 1, 1), 0.2), persistent=False)

    def forward(self, x):
        x = self.stem((x - self.mean) * torch.tensor([1.0, 2.0, 3.0]).view(3, 1, 1))
        return {"scores": self.head(F.gelu(x + self.mix(x)).mean((2, 3)))}


def prepare(package, images):
    config = package.QConfigMapping().set_module_name("mix", package.QConfig(4, 4))
    return package.prepare_qat_fx(Stored(), config, (images,))


def main(folder):
    import qatc

    torch.manual_seed(0)
    images = torch.randn(8, 3, 4, 4)
    prepared = prepare(qatc, images)
    optimizer = torch.optim.Adam(prepared.parameters(), 1e-2)
    for _ in range(4):
        optimizer.zero_grad()
        F.cross_entropy(prepared(images)["scores"], torch.arange(8) % 3).backward()
        optimizer.step()
    prepared.freeze_bn_stats()
    int8 = qatc.convert_fx(prepared)
    folder.mkdir()
    torch.save({"images": images, **int8(images)}, folder / "tensors.pth")
    torch.save(prepared.state_dict(), folder / "state.pth")
    torch.save(prepared, folder / "prepared.pth")
    torch.save(int8, folder / "int8.pth")


if __name__ == "__main__":
    import make_package_files  # So that the pickles name this module, and not __main__.

    make_package_files.main(Path(sys.argv[1]))
