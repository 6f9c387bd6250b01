"""Tensors inside lists, tuples, dicts, dataclasses and other objects."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import torch

Way: TypeAlias = tuple[Any, ...]  # The keys, positions and fields that lead to a value.


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for a graph's input or output of this number."""

    index: int
    is_number: bool = False  # A size, which the graph holds as a tensor.


def children(value: Any) -> dict[Any, Any] | None:
    """What a container holds, or None for any other value."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    opaque = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, Slot, Enum, ModuleType)
    if callable(value) or isinstance(value, opaque):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", None)


def leaves(value: Any, way: Way = (), outer: tuple[int, ...] = ()) -> Iterator[tuple[Way, Any]]:
    inner = children(value)
    if inner is None:
        yield way, value
    elif id(value) not in outer:
        for key, child in inner.items():
            yield from leaves(child, (*way, key), (*outer, id(value)))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def replace(
    value: Any,
    kind: type | tuple[type, ...],
    change: Callable[[Any], Any],
    outer: tuple[int, ...] = (),
) -> Any:
    """A copy of the containers on the way to each leaf of `kind`, with that leaf changed."""
    if isinstance(value, kind):
        return change(value)
    inner = {} if id(value) in outer else children(value) or {}
    new = {key: replace(child, kind, change, (*outer, id(value))) for key, child in inner.items()}
    changed = {key: child for key, child in new.items() if child is not inner[key]}
    if not changed:
        return value
    if isinstance(value, torch.Size):  # It holds nothing but integers.
        return tuple(new.values())
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(new.values())
    twin = copy.copy(value)
    for key, child in changed.items():
        if isinstance(twin, (list, Mapping)):
            twin[key] = child  # type: ignore[index]
        else:
            object.__setattr__(twin, key, child)
    return twin


def with_slots(value: Any) -> tuple[Any, list[Any]]:
    """The value with a slot for each tensor and symbolic size, and those in the slots' order."""
    found: list[Any] = []

    def slot(leaf: Any) -> Slot:
        found.append(leaf)
        return Slot(len(found) - 1, not isinstance(leaf, torch.Tensor))

    return replace(value, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool), slot), found


def fill(template: Any, tensors: Any) -> Any:
    """The inverse of `with_slots`."""
    return replace(
        template, Slot, lambda s: tensors[s.index].item() if s.is_number else tensors[s.index]
    )


def fill_plainly(template: Any, tensors: Any) -> Any:
    """The same in tuples, lists and dicts of tensors alone, which is all that a graph returns."""
    if isinstance(template, Slot):
        return tensors[template.index]
    if not any(isinstance(leaf, Slot) for _, leaf in leaves(template)):
        return None
    inner = {key: fill_plainly(child, tensors) for key, child in (children(template) or {}).items()}
    if isinstance(template, (list, tuple)):
        return (list if isinstance(template, list) else tuple)(inner.values())
    return {str(key): child for key, child in inner.items() if child is not None}
