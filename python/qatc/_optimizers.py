"""Warns once of an optimizer that was made too early, and so trains less than its user thinks."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from qatc import _compiler


def _watch(owner: nn.Module, is_settled: Callable[[Any, set[int]], bool]) -> None:
    """Asks before each step of any optimizer, until the answer is yes or `owner` is gone."""
    reference: Callable[[], nn.Module | None] | None = weakref.ref(owner)

    def before_step(optimizer: Any, *_: Any) -> None:
        nonlocal reference  # PyTorch is walking its hooks, so this one cannot remove itself.
        if reference and (alive := reference()) is not None:
            stepped = {id(x) for group in optimizer.param_groups for x in group["params"]}
            reference = None if is_settled(alive, stepped) else reference

    weakref.finalize(owner, _retired.append, register_optimizer_step_pre_hook(before_step))
    while _retired:
        _retired.pop().remove()


_retired: list[Any] = []


def expect_copy(original: nn.Module, prepared: nn.Module) -> None:
    reference = weakref.ref(original)

    def is_settled(copy: nn.Module, stepped: set[int]) -> bool:
        model = reference()
        if model is None or any(id(x) in stepped for x in copy.parameters()):
            return True
        if all(id(x) not in stepped for x in model.parameters()) or all(
            x.grad is None for x in copy.parameters()
        ):
            return False
        _compiler.warn(
            "this optimizer has the original model's parameters, so the prepared copy does not "
            "learn. Make the optimizer after preparing, or prepare with inplace=True"
        )
        return True

    _watch(prepared, is_settled)


def expect_learned_ranges(simulation: nn.Module) -> None:
    def is_settled(alive: Any, stepped: set[int]) -> bool:
        if any(id(x) in stepped for x in alive.parameters()):
            return True
        if all(id(x) not in stepped for x in alive.model.parameters()):
            return False
        _compiler.warn(
            "this optimizer is older than the learned ranges, so they stay where the first batch "
            "put them. Call optimizer.add_param_group({'params': model.qatc.parameters()})"
        )
        return True

    if next(simulation.parameters(), None) is not None:
        _watch(simulation, is_settled)
