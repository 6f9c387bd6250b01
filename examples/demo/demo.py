"""`./dev demo`: quantizes a small residual network, trains it at 4 bits, and measures it."""

import argparse
import json
import shlex
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from network import MEAN, STD, Network

HERE = Path(__file__).resolve().parent
NORMALIZE = f"--mean {MEAN} --std {STD}"
FOUR_BITS = "--weight-bits 4 --activation-bits 4"
STEPS = [
    f"quantize float.pt --calib train.npz {NORMALIZE} -o int8.qatc",
    f"quantize float.pt --calib train.npz {NORMALIZE} {FOUR_BITS} -o int4.qatc",
    f"train float.pt --data train.npz --val test.npz {NORMALIZE} {FOUR_BITS} "
    "--epochs 3 --distill 1 -o trained.pt",
    "convert trained.pt -o int4_trained.qatc",
]
MODELS = {
    "float (LibTorch)": "float.pt",
    "8 bits": "int8.qatc",
    "4 bits": "int4.qatc",
    "4 bits, trained": "int4_trained.qatc",
}


def save_float_model(path: Path) -> None:
    network = Network().eval()
    with np.load(HERE / "weights.npz") as weights:
        network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(network, torch.randn(1, 1, 28, 28)).save(path)


def demo(program: Path, folder: Path) -> None:
    def qatc(arguments: str) -> str:
        return subprocess.check_output([program, *shlex.split(arguments)], cwd=folder, text=True)

    save_float_model(folder / "float.pt")
    for name in ("train.npz", "test.npz"):
        (folder / name).symlink_to(HERE / name)
    for step in STEPS:
        print(f"$ qatc {step}", flush=True)
        print(qatc(step))

    print("On 1,000 test images of Fashion-MNIST; latency for one image on one thread:\n")
    print(f"{'':18}{'top-1':>7}{'agrees':>9}{'size':>9}{'latency':>11}")
    for label, model in MODELS.items():
        scores = json.loads(
            qatc(f"eval {model} --data test.npz {NORMALIZE} --against float.pt --json")
        )
        speed = json.loads(qatc(f"bench {model} --threads 1 --seconds 0.5 --json"))
        print(
            f"{label:18}{scores['top1']:6.1f}%{scores['agreement']:8.1f}%"
            f"{(folder / model).stat().st_size / 1000:6.0f} kB{speed['median_ms']:8.3f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qatc", type=Path, required=True, help="the qatc command")
    with tempfile.TemporaryDirectory() as folder:
        demo(parser.parse_args().qatc.resolve(), Path(folder))


if __name__ == "__main__":
    main()
