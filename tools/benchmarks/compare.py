"""Races qatc against PyTorch, XNNPACK, ONNX Runtime and OpenVINO in int8. Keep the machine idle.

latency   batch 1 beside every peer
float     batch 1 beside the float model in PyTorch
start     from opening the file to the first result, beside ONNX Runtime; and peak memory
scaling   batch 32, and ten times the pixels
quantize  the time to calibrate on 100 images, beside PyTorch FX
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import timeit
import warnings
from contextlib import ExitStack, redirect_stdout
from functools import cached_property, partial
from pathlib import Path

import networks
import numpy as np
import peers
import torch
from chart import speedup_chart
from timing import SECONDS, Timer, best_of, median_ms, peer_timer

QATC, FIRST_RESULT = "bazel-bin/tools/qatc", "bazel-bin/tools/benchmarks/first_result"
HEADLINE = ["resnet18:224", "unet++:128", "resnet50:224", "mobilenet_v2:224", "efficientnet_b0:224"]
HEADLINE += ["minilm:128", "bert:128", "vit:224", "whisper:3000", "lstm:100"]
# What the default effort gives most layers of a pretrained transformer. These have random weights.
SEVEN_BITS = ["--activations=per-token", "--activation-bits=7", "--weight-bits=7"]


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def peers_for(spec: str) -> dict[str, peers.Peer]:
    name = spec.partition(":")[0]
    if name == "lstm":
        return peers.RECURRENT_PEERS
    return peers.TRANSFORMER_PEERS if name in networks.TRANSFORMERS else peers.PEERS


def is_convolutional(spec: str) -> bool:
    return peers_for(spec) is peers.PEERS


class Subject:
    """One network at one size of input, quantized by qatc and by its peers."""

    def __init__(self, spec: str, folder: Path, rounds: int, seven_bits: bool = False) -> None:
        self.name, size = spec.split(":")
        self.size, self.folder, self.rounds = int(size), folder, rounds
        self.flags = SEVEN_BITS if seven_bits and self.name in networks.TRANSFORMERS else []
        images = networks.samples(self.name, 4, self.size)
        self.model, self.image = networks.build(self.name, images), images[:1].clone()
        self.peers = peers_for(spec)
        torch.save(self.image, folder / "sample.pt")
        torch.jit.trace(self.model, self.image, check_trace=False).save(folder / "model.pt")
        self.file = folder / "model.qatc"
        self.quantize_ms(images)

    @cached_property
    def onnx_file(self) -> Path:
        return peers.quantize_to_onnx(self.model, self.image, self.folder)

    @cached_property
    def peer_files(self) -> dict[str, Path]:
        files = {}
        for name, peer in self.peers.items():
            try:
                with redirect_stdout(sys.stderr):
                    files[name] = peer.quantize(self.model, self.image, self.folder)
            except ImportError:
                raise
            except Exception as error:  # Each tool refuses a network in its own way.
                print(f"{name} cannot quantize {self.name}: {error}", file=sys.stderr)
        return files

    def quantize_ms(self, images: torch.Tensor) -> float:
        np.save(self.folder / "images.npy", images.numpy())
        command = [
            QATC,
            "quantize",
            self.folder / "model.pt",
            "--calib",
            self.folder / "images.npy",
            "--effort=low",  # What the peers do. It keeps no layer in float for accuracy.
            *self.flags,
            "-o",
            self.file,
        ]
        return 1e3 * timeit.timeit(lambda: output_of(*command), number=1)

    def bench(self, threads: int, batch: int, size: int, seconds: float) -> dict[str, float]:
        flags = [
            "--input-shape",
            ",".join(map(str, networks.samples(self.name, batch, size).shape)),
            "--threads",
            threads,
            "--seconds",
            seconds,
        ]
        return json.loads(output_of(QATC, "bench", self.file, *flags, "--json"))

    def run_ms(self, threads: int) -> float:
        return self.bench(threads, 1, self.size, SECONDS)["median_ms"]

    def mean_ms(self, threads: int, batch: int, size: int) -> float:
        """A median would forgive short runs the slow moments that each long run contains."""
        return self.bench(threads, batch, size, 5 * SECONDS)["mean_ms"] / batch

    def first_result(self, threads: int, size: int = 0) -> list[float]:
        """Milliseconds and megabytes."""
        return [
            float(word)
            for word in output_of(FIRST_RESULT, self.file, size or self.size, threads).split()
        ]

    def latency(self, threads: int) -> dict[str, float]:
        timers: dict[str, Timer] = {"qatc ms": partial(self.run_ms, threads)}
        with ExitStack() as stack:
            for name, file in self.peer_files.items():
                timers[name] = stack.enter_context(peer_timer(name, file, threads))
            times = best_of(self.rounds, timers)
        theirs = {name: times.get(name, math.inf) for name in self.peers}
        ours = times["qatc ms"]
        return {"qatc ms": ours, **theirs, "speed-up": min(theirs.values()) / ours}

    def against_float(self, threads: int) -> dict[str, float]:
        torch.set_num_threads(threads)
        timers: dict[str, Timer] = {"qatc ms": partial(self.run_ms, threads)}
        timers["PyTorch float"] = partial(median_ms, partial(self.model, self.image))
        with torch.no_grad():
            times = best_of(self.rounds, timers)
        return times | {"speed-up": times["PyTorch float"] / times["qatc ms"]}

    def start(self, threads: int) -> dict[str, float]:
        def theirs() -> object:
            return peers.open_in_onnx_runtime(self.onnx_file, self.image, threads)()

        timers = {
            "qatc ms": lambda: self.first_result(threads)[0],
            "ONNX Runtime": lambda: 1e3 * timeit.timeit(theirs, number=1),
        }
        return best_of(self.rounds, timers) | {"qatc MB": self.first_result(threads)[1]}

    def scaling(self, threads: int) -> dict[str, float]:
        large = 32 * round(self.size * 10**0.5 / 32)
        shapes = {"one": (1, self.size), "batch": (32, self.size), "large": (1, large)}
        times = best_of(
            self.rounds,
            {name: partial(self.mean_ms, threads, *shape) for name, shape in shapes.items()},
        )
        return {
            "ms at batch 1": times["one"],
            "ms an image at 32": times["batch"],
            "pixels x": (large / self.size) ** 2,
            "time x": times["large"] / times["one"],
            "memory x": self.first_result(threads, large)[1] / self.first_result(threads)[1],
        }

    def quantize(self, threads: int) -> dict[str, float]:
        torch.set_num_threads(threads)
        images = networks.samples(self.name, 100, self.size)
        theirs = timeit.timeit(lambda: peers.quantize_with_fx(self.model, images, "x86"), number=1)
        return {"qatc s": self.quantize_ms(images) / 1e3, "PyTorch FX s": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "what",
        nargs="?",
        default="latency",
        choices=["latency", "float", "start", "scaling", "quantize"],
    )
    parser.add_argument(
        "--networks",
        nargs="+",
        default=HEADLINE,
        metavar="NAME:SIZE",
        help="unet++, minilm, bert, vit, whisper, lstm, torchvision's, or a pretrained one of "
        "timm's, such as resnet18.a1_in1k",
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--seven-bits", action="store_true", help="give transformers 7-bit tokens and weights"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.what not in ("latency", "float"):
        if arguments.networks is not HEADLINE and not all(
            map(is_convolutional, arguments.networks)
        ):
            parser.error(f"{arguments.what} is for convolutional networks")
        arguments.networks = list(filter(is_convolutional, arguments.networks))

    rows: dict[str, dict[str, float]] = {}
    for spec in arguments.networks:
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(spec, Path(folder), arguments.rounds, arguments.seven_bits)
            for threads in arguments.threads:
                row = getattr(subject, arguments.what.replace("float", "against_float"))(threads)
                if not rows or list(row) != list(next(reversed(rows.values()))):
                    print(
                        "| Network | Threads |",
                        " | ".join(row),
                        "|\n" + "| --- " * (len(row) + 2) + "|",
                    )
                rows[f"{spec}, {threads} thread{'s' * (threads > 1)}"] = row
                print(
                    f"| {spec} | {threads} |",
                    " | ".join(f"{value:.2f}" for value in row.values()),
                    "|",
                    flush=True,
                )
    if arguments.chart:
        arguments.chart.write_text(
            speedup_chart({label: row["speed-up"] for label, row in rows.items()})
        )


if __name__ == "__main__":
    main()
