"""The state of each place that is rounded, and how the ranks of a distributed run agree on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from qatc import _fake_quant as formulas
from qatc._bundle import Error

CHANNEL_MEAN = "channel_mean"
ADDITIVE = ("histogram", "totals", "sums")


class Observer(nn.Module):
    """Finds the range of one activation, or the mean of its tokens or of its channels.

    A prepared file marks a range that has seen no data by infinities, which a moving average of the
    model would turn into NaN. Here such a range is 0, and so is `seen`, which otherwise is 1. An
    average that began before the data shrinks both alike, so their quotient is still the range.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.description = description
        self.kind: str = description["kind"]
        self.batches = 0  # On the host, so that a step need not read it back.
        self.register_buffer("range", torch.zeros(2))
        self.register_buffer("seen", torch.zeros(()))
        if description["bins"]:
            self.register_buffer("histogram", torch.zeros(description["bins"], dtype=torch.int64))
        if self.kind == "mean":
            self.register_buffer("totals", torch.zeros(description["totals"]))
        if self.kind == CHANNEL_MEAN:
            self.register_buffer("sums", torch.zeros(description["sums"]))
        if self.kind == "learned":
            self.register_buffer("start", torch.zeros(2))
            self.stretch = nn.Parameter(torch.zeros(2))

    @property
    def rounding(self) -> tuple[int, bool, bool]:
        """The last arguments of `fake_quant`. A pickle of 0.3.0 says nothing of symmetry."""
        told = self.description
        return told["top"], told["power_of_two"], told.get("symmetric", False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Observer:
        def at_least_float32(x: Tensor) -> Tensor:  # An average moves too little for fewer bits.
            y = fn(x)
            return x.to(y.device) if y.is_floating_point() and y.element_size() < 4 else y

        return super()._apply(at_least_float32, recurse)

    def bounds(self) -> Tensor:
        """The range, as a prepared file has it."""
        nothing = torch.linspace(1, -1, 2, device=self.range.device) * math.inf
        return torch.where(self.seen > 0, self.range / self.seen, nothing).float()

    def first_bounds(self) -> Tensor:
        """Where a learned range started."""
        return (self.start / self.seen.clamp_min(2.0**-100)).float()

    def store(self, bounds: Tensor, start: Tensor | None = None) -> None:
        """Leaves out a range that is not finite, as that of a step which a GradScaler skips."""
        bounds = bounds.to(self.range.device)
        is_finite = bounds.isfinite().all()
        if start is not None:
            self.start.copy_(torch.where(is_finite, start.to(bounds.device), self.start))
        self.range.copy_(torch.where(is_finite, bounds, self.range))
        self.seen.masked_fill_(is_finite, 1)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def observe(self, x: Tensor, for_training: bool) -> None:
        if self.kind == CHANNEL_MEAN:
            self.sums.add_(formulas.sum_channels(x, self.description["axis"]).to(self.sums.device))
            return
        bounds, start = self.bounds().to(x.device), None
        if self.kind == "learned":
            start = self.first_bounds()
            if self.batches == 0:
                fitted = formulas.fit_range(x.nan_to_num(0, 0, 0), *self.rounding)
                start = torch.where(self.seen > 0, start, fitted.to(start.device))
            bounds = formulas.learned_range(start, self.stretch)
        elif self.kind == "moving_average":
            bounds = formulas.moving_average(bounds, x, self.batches)
        elif self.kind in ("min_max", "mean"):
            bounds = formulas.union(bounds, formulas.extremes(x))
        else:
            bounds = formulas.count_values(bounds, x, self.histogram)
        if not for_training and not bounds.isfinite().all():
            place = self.description["place"]
            raise Error(f"{place}: it gave NaN or infinity; check the data and the float model")
        if self.kind == "mean":
            self.totals.add_(formulas.sum_tokens(x).to(self.totals.device))
        self.store(bounds, start)
        self.batches += 1

    def additive_state(self) -> Tensor | None:
        """The state that the ranks of a distributed run add up."""
        return next((x for name, x in self._buffers.items() if name in ADDITIVE), None)

    def to_undo(self) -> Callable[[], None]:
        """Gives a function that brings the present state back."""
        saved, batches = [x.clone() for x in self.buffers()], self.batches

        def undo() -> None:
            self.batches = batches
            for buffer, value in zip(self.buffers(), saved):
                buffer.copy_(value)

        return undo

    def with_gradient(self, bounds: Tensor, learning: bool) -> Tensor:
        if self.kind != "learned":
            return bounds
        if learning:
            return formulas.learned_range(self.first_bounds(), self.stretch)
        return formulas.held_range(bounds, self.stretch)

    def once_seen(self, rounded: Tensor, plain: Tensor) -> Tensor:
        """Nothing is rounded before there is a range."""
        return (
            rounded if self.batches else torch.where(self.seen.to(plain.device) > 0, rounded, plain)
        )

    def file_state(self) -> dict[str, Tensor]:
        """The tensors of a prepared file."""
        state = {**self.state_dict(keep_vars=True), "range": self.bounds()}
        if self.kind == "learned":
            state["start"] = self.first_bounds()
        del state["seen"]
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if self.kind == CHANNEL_MEAN and f"{prefix}sums" not in state:
            # A state of 0.3.0 has none, and neither has a prepared file's. The bias then stays.
            state.update({prefix + name: torch.zeros_like(x) for name, x in self.named_buffers()})
        if f"{prefix}range" in state and f"{prefix}seen" not in state:  # It is a prepared file's.
            bounds = state[f"{prefix}range"]
            is_finite = bounds.isfinite().all()
            state[f"{prefix}range"] = torch.where(is_finite, bounds, 0)
            state[f"{prefix}seen"] = is_finite.to(bounds.dtype)
        super()._load_from_state_dict(state, prefix, *rest)


def begin_shared_step(observers: Sequence[Observer], group: Any) -> None:
    """The ranks' sums will be added up, so only the first keeps those so far."""
    for observer in observers if distributed.get_rank(group) else ():
        if (sums := observer.additive_state()) is not None:
            sums.zero_()


@torch.no_grad()  # type: ignore[untyped-decorator]
def end_shared_step(observers: Sequence[Observer], group: Any) -> None:
    """Gives each rank the ranges that one batch of all the ranks' data would have given.

    It is one collective for the whole model, whichever branches each rank took.
    """
    own = [each.bounds() for each in observers]
    starts = [
        each.first_bounds() if each.kind == "learned" else x for each, x in zip(observers, own)
    ]
    outwards = torch.linspace(-1, 1, 2, device=own[0].device)
    ends = torch.stack(own + starts) * outwards
    distributed.all_reduce(ends, distributed.ReduceOp.MAX, group)
    for observer, before, after, start in zip(observers, own, *(ends * outwards).split(len(own))):
        observer.store(after, start if observer.kind == "learned" else None)
        if hasattr(observer, "histogram"):
            formulas.widen_histogram(observer.histogram, before, after)
        if (sums := observer.additive_state()) is not None:
            distributed.all_reduce(sums, group=group)
