"""Holds random modules, with every layer in float, to PyTorch's results.

Each is saved by trace, script or export, and run at the example's shape and at two others. ONNX
Runtime then runs its export. A result must be equal, or else refused with a message.
"""

import argparse
import logging
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from random_modules import input_of, load, random_source

COMMANDS = Path(__file__).resolve().parents[2] / "bazel-bin" / "tests" / "fuzz" / "many_commands"


class Wrong(Exception):
    pass


class Refused(Exception):
    pass


class Commands:
    def __init__(self):
        self.process = None

    def __call__(self, *arguments):
        self.process = self.process or subprocess.Popen(
            COMMANDS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
        )
        print(*arguments, "--quiet", sep="\t", file=self.process.stdin, flush=True)
        said = ""
        for line in self.process.stdout:
            if line == "exit 0\n":
                return
            if line.startswith("exit "):
                raise (Refused if line == "exit 1\n" else Wrong)(said.strip())
            said += line
        self.close()
        raise Wrong(f"it crashed: {said}")

    def close(self):
        if self.process:
            self.process.communicate()
        self.process = None


def as_exported(module, model, x):
    """An export refuses shapes that it has guards against, but has none for an extent of 1."""
    try:
        return module(x.clone())
    except Exception:
        return model(x)


def save(model, x, form, folder):
    """The file, and a module that gives what the file means."""
    if form == "export":
        free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
        program = torch.export.export(model, (x.clone(),), dynamic_shapes=(free,))
        torch.export.save(program, folder / "model.pt2")
        return folder / "model.pt2", partial(as_exported, program.module(), model)
    is_trace = form == "trace"
    saved = (
        torch.jit.trace(model, x.clone(), check_trace=False)
        if is_trace
        else torch.jit.script(model)
    )
    saved.save(str(folder / "model.pt"))
    return folder / "model.pt", saved


def require_equal(actual, expected, who):
    for number, (ours, theirs) in enumerate(zip(map(torch.tensor, actual), expected, strict=True)):
        size = theirs.double().abs().max().item() if theirs.numel() else 0
        try:
            # A squeeze keeps the axes that it kept in the example, and a file has no lone numbers.
            if ours.dim() > theirs.dim():
                ours, theirs = ours.squeeze(), theirs.squeeze()
            tolerance = 5e-4 * max(size, 1) if theirs.is_floating_point() else 0
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
        except AssertionError as error:
            raise Wrong(f"{who}, output {number}: {' '.join(str(error).split())}") from None


def results_of(model, saved, x):
    """None where PyTorch has no result, or where the file does not mean what the module does."""
    try:
        with torch.jit.optimized_execution(False):
            expected = model(x.clone())
            torch.testing.assert_close(saved(x.clone()), expected)
    except Exception:
        return None
    return expected if all((y.double().abs() < 10_000).all() for y in expected) else None


def open_onnx(file, optimizes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(file, options)
    except Exception as error:
        raise Wrong(f"ONNX Runtime cannot open it: {error}") from None


def check_onnx(qatc, folder, cases, counts):
    try:
        qatc("convert", folder / "m.qatc", "-o", folder / "m.onnx")
    except Refused:
        counts["ONNX: refused"] += 1
        return
    try:
        session = open_onnx(folder / "m.onnx", optimizes=True)
    except Wrong:
        # Version 1.32 loses a value when it fuses two scalings into a product.
        session = open_onnx(folder / "m.onnx", optimizes=False)
        counts["ONNX: opens only without ONNX Runtime's optimizer"] += 1
    for x, expected, may_refuse in cases:
        try:
            actual = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        except Exception as error:
            if not may_refuse:
                raise Wrong(f"ONNX Runtime at {tuple(x.shape)}: {error}") from None
            counts["ONNX: refused"] += 1
            continue
        require_equal(actual, expected, f"ONNX Runtime at {tuple(x.shape)}")
        counts["ONNX: equal"] += 1


def check(seed, qatc, folder, counts):
    draw = random.Random(seed)
    (form,) = draw.choices(["trace", "script", "export"], [4, 4, 1])  # An export is slow.
    height, width = draw.randint(4, 9), draw.randint(4, 9)
    shapes = [
        (2, 4, height, width),
        (draw.choice([1, 3, 4]), 4, height, width),
        (draw.randint(1, 3), 4, draw.randint(1, 12), draw.randint(1, 12)),
    ]
    inputs = [input_of(shape, seed) for shape in shapes]
    source = random_source(seed, inputs[0])
    model = load(source, folder / f"random_{seed}.py")
    try:
        file, saved = save(model, inputs[0], form, folder)
    except Exception:
        counts["PyTorch cannot save it"] += 1
        return

    def run(x):
        np.save(folder / "x.npy", x.numpy())
        flags = "--batch-size", len(x), "--threads", 1
        qatc("run", folder / "m.qatc", "--input", folder / "x.npy", "-o", folder / "y.npz", *flags)
        with np.load(folder / "y.npz") as arrays:
            return list(arrays.values())

    try:
        np.save(folder / "x.npy", inputs[0].numpy())
        flags = "--keep-float", "*", "--effort", "low"
        try:
            qatc("quantize", file, "--calib", folder / "x.npy", "-o", folder / "m.qatc", *flags)
        except Refused as refusal:
            counts["refused"] += 1
            return f"{form}: {refusal}"
        counts[f"imported from {form}"] += 1
        for_onnx = []
        for x in inputs:
            if (expected := results_of(model, saved, x)) is None:
                continue
            try:
                require_equal(run(x), expected, f"qatc at {tuple(x.shape)}")
                is_refused = False
            except Refused as refusal:
                if x is inputs[0]:
                    raise Wrong(f"it refuses its own example: {refusal}") from None
                is_refused = True
            counts["runs: refused" if is_refused else "runs: equal"] += 1
            if x.shape[1:] == inputs[0].shape[1:]:
                # Some of ONNX Runtime's kernels refuse an empty tensor.
                has_empty = ":0]" in source or not all(y.numel() for y in expected)
                for_onnx.append((x, expected, is_refused or has_empty))
        check_onnx(qatc, folder, for_onnx, counts)
    except Wrong as fault:
        body = source.partition("def forward(self, v0):")[2]
        raise Wrong(f"seed {seed}, by {form} at {shapes[0]}: {fault}{body}") from None


def check_all(seeds):
    """The counts of each outcome, the faults, and the messages of the models that were refused."""
    torch.set_num_threads(1)
    counts, faults, refusals, qatc = Counter(), [], [], Commands()
    logging.disable(logging.CRITICAL)  # A failed export logs pages.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            try:
                if refusal := check(seed, qatc, Path(folder), counts):
                    refusals.append(f"seed {seed}, by {refusal}")
            except Wrong as fault:
                faults.append(str(fault))
    logging.disable(logging.NOTSET)
    qatc.close()
    return counts, faults, refusals


def main():
    parser = argparse.ArgumentParser("./dev fuzz models", description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--refusals", action="store_true", help="print those too")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.cases)
    shares = [seeds[start : start + 250] for start in range(0, len(seeds), 250)]
    total = Counter(wrong=0)
    # TorchScript never forgets a class, so each share gets a new process.
    with multiprocessing.Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
        for counts, faults, refusals in pool.imap_unordered(check_all, shares):
            total.update(counts, wrong=len(faults))
            for text in faults + refusals * options.refusals:
                print(text, flush=True)
    for outcome, count in sorted(total.items()):
        print(f"{count:7}  {outcome}")
    return 1 if total["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
