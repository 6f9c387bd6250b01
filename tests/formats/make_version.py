"""Writes the files of the present format versions into the folder that is given."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class EveryOp(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6())
        self.depthwise = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.norm = nn.BatchNorm2d(8)
        self.up = nn.ConvTranspose2d(8, 8, 3, 2, 1)
        self.places, self.token_norm = nn.Embedding(4, 8), nn.LayerNorm(8)
        self.head = nn.Linear(32, 3)

    def tokens(self, x):
        x = F.pad(self.up(x), (1, 0, 0, 1), "reflect").roll(1, 2).flip(3)
        x = F.adaptive_max_pool2d(F.interpolate(x, scale_factor=1.5, mode="bicubic"), 2)
        x = x.flatten(2).transpose(1, 2)
        x = self.token_norm(x + self.places(torch.arange(x.size(1))))
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True).clone()
        x[:, 0].mul_(x.unfold(1, 2, 2).cumsum(-1).mean((1, 3)).tanh())
        return x[:, [3, 2, 1, 0]] * (x[:, :1] > -9).expand_as(x)

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.depthwise(x)).relu()
        x = F.silu(x) * x.mean((2, 3), keepdim=True)
        high = F.interpolate(F.max_pool2d(x, 2), scale_factor=2.0)
        mean = F.interpolate(F.avg_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
        x = F.adaptive_avg_pool2d(self.norm(torch.cat([high, mean], 1).relu()), 2)
        return self.head(F.dropout(self.tokens(x).reshape(-1, 32), 0.1, self.training))


def main(folder, scratch):
    def qatc(*arguments):
        subprocess.run(["bazel-bin/tools/qatc", *map(str, arguments)], check=True)

    def scores(model):
        qatc("run", model, "--input", data, "-o", scratch / "out.npz")
        return np.load(scratch / "out.npz")["output0"]

    torch.manual_seed(0)
    folder.mkdir()
    images, model, data = torch.randn(8, 3, 8, 8), scratch / "float.pt", folder / "arrays.npz"
    arrays = {"input0": images.numpy(), "labels": np.arange(8) % 3}
    np.savez(data, **arrays)
    torch.jit.trace(EveryOp().eval(), images).save(model)
    config = {
        "activation_bits": 7,
        "per_channel_weights": True,
        "effort": "normal",
        "rules": [
            {"module": "stem", "op": "conv2d", "weight_bits": 6, "power_of_two_scales": True},
            {"op": "matmul", "activations": "per-token"},
            {"module": "head", "activations": "per-token"},
        ],
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    qatc(
        "quantize",
        model,
        "--calib",
        data,
        "--config",
        folder / "config.json",
        "-o",
        folder / "model.qatc",
    )
    qatc(
        "train",
        model,
        "--data",
        data,
        "--epochs",
        3,
        "--config",
        folder / "config.json",
        "-o",
        folder / "trained.pt",
    )
    one_histogram = {"observer": "min_max", "rules": [{"op": "add", "observer": "histogram"}]}
    (scratch / "small.json").write_text(json.dumps(one_histogram))
    qatc("prepare", model, "--config", scratch / "small.json", "-o", folder / "calibrated.pt")
    prepared = torch.jit.load(folder / "calibrated.pt")
    prepared(images)
    prepared.save(folder / "calibrated.pt")
    arrays["model"] = scores(folder / "model.qatc")
    for name in ("calibrated", "trained"):
        qatc("convert", folder / f"{name}.pt", "-o", scratch / "int8.qatc")
        arrays[name] = scores(scratch / "int8.qatc")
    np.savez(data, **arrays)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
