"""Keeps a bounded share of the calibration data, for the compiler to fit to and check on."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

# As many as the compiler gathers statistics from.
WANTED = 64


class KeptSamples:
    """Batches from all over a stream of unknown length, and the one with the largest value."""

    def __init__(self) -> None:
        self.batches: dict[int, list[Tensor]] = {}  # By the number of their first sample.
        self._widest: dict[int, list[Tensor]] = {}
        self._peak = 0.0
        self._samples = self._count = 0
        self._stride = 1

    def add(self, inputs: list[Tensor]) -> None:
        if not inputs or not inputs[0].numel():
            return
        sizes = [x.detach().abs().max() for x in inputs if x.is_floating_point() and x.numel()]
        # A mask is the largest in every batch, and would hide a wild sample.
        peak = max((size for size in map(float, sizes) if size < 1e30), default=0.0)
        is_due = self._count % self._stride == 0
        if is_due or peak > self._peak:
            # Copies, because the model may write into its inputs, and a loader reuse them.
            copies = [x.detach().to("cpu", copy=True) for x in inputs]
            if is_due:
                self.batches[self._samples] = copies
            if peak > self._peak:
                self._widest, self._peak = {self._samples: copies}, peak
        self._samples += _size(inputs)
        self._count += 1
        every_other = dict(list(self.batches.items())[::2])
        if len(self.batches) > 2 and sum(map(_size, every_other.values())) >= WANTED:
            self.batches, self._stride = every_other, 2 * self._stride

    def save(self, path: Path) -> None:
        batches = sorted({**self.batches, **self._widest}.items())
        torch.save({str(first): inputs for first, inputs in batches}, path)


def _size(inputs: list[Tensor]) -> int:
    return len(inputs[0]) if inputs[0].dim() else 1
