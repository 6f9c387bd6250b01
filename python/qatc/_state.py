"""The tensors of a module: where they are, their names, and copies."""

from __future__ import annotations

import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn


def device_of(model: nn.Module) -> torch.device:
    return next(itertools.chain(model.parameters(), model.buffers(), [torch.empty(0)])).device


def copy_of(model: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    return copy.deepcopy(model, with_computed_tensors(model, memo or {}))


def with_computed_tensors(model: nn.Module, memo: dict[int, Any]) -> dict[int, Any]:
    """deepcopy refuses computed tensors, such as those of weight norm, so they are detached."""
    for module in model.modules():
        for x in vars(module).values():
            if isinstance(x, torch.Tensor) and not x.is_leaf:
                memo.setdefault(id(x), x.detach().clone())
    return memo


def state_of(module: nn.Module, prefix: str = "") -> list[tuple[str, Tensor]]:
    """Parameters and buffers under each of their names, whatever the state dict leaves out."""
    found = [*module._parameters.items(), *module._buffers.items()]
    state = [(prefix + name, x) for name, x in found if x is not None]
    for name, child in module._modules.items():
        state += state_of(child, f"{prefix}{name}.") if child is not None else []
    return state
