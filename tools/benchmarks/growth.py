"""How the time and memory of compiling grow with the number of nodes.

./dev exec python tools/benchmarks/growth.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.models.resnet import Bottleneck

QATC = "bazel-bin/tools/qatc"
BLOCKS = 16  # As many as ResNet-50 has. They are narrow here, so that weights do not count.
# A child starts with its parent's peak memory, so a small process stands between.
MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
assert status == 0
print(f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss >> 10} MB")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        model, data, prepared = (Path(name, file) for file in ("model.pt", "x.npy", "prepared.pt"))
        images = torch.randn(8, 32, 8, 8)
        np.save(data, images.numpy())
        print("| Nodes, against ResNet-50 | `quantize` | `prepare --qat` |\n| --- | --- | --- |")
        for times in (1, 5, 10):
            network = nn.Sequential(*(Bottleneck(32, 8) for _ in range(times * BLOCKS))).eval()
            torch.jit.trace(network, images, check_trace=False).save(model)
            commands: list[list[str | Path]] = [
                ["quantize", model, "--calib", data, "-o", model.with_suffix(".qatc")],
                ["prepare", model, "--qat", "-o", prepared],
            ]
            results = (
                subprocess.check_output(
                    [sys.executable, "-c", MEASURE, QATC, *command], text=True
                ).strip()
                for command in commands
            )
            print(f"| {times}x |", " | ".join(results), "|", flush=True)


if __name__ == "__main__":
    main()
