"""Makes the files beside it. Run it with PyTorch 1.13."""

import io
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.GELU()
        )
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        x = F.interpolate(self.conv(x), scale_factor=1.5, mode="bilinear")
        x = x.view(x.size(0), x.size(1) // 2, 2, -1).flatten(1, 2).transpose(1, 2)
        return self.layer(x)[:, ::2]


torch.manual_seed(0)
model, folder = Net().eval(), Path(__file__).parent
traced = torch.jit.trace(model, torch.randn(2, 3, 4, 4), check_trace=False)
for name, module in {"traced": traced, "scripted": torch.jit.script(model)}.items():
    torch.jit.save(module, whole := io.BytesIO())
    with (
        zipfile.ZipFile(whole) as source,
        zipfile.ZipFile(folder / f"{name}.pt", "w", zipfile.ZIP_DEFLATED) as file,
    ):
        for record in source.namelist():
            if not record.endswith(".debug_pkl"):  # These hold the paths of the sources.
                file.writestr(record, source.read(record))
