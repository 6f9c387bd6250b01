"""Captures a model whole, or else its largest submodules that can be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from qatc import _compiler
from qatc._arguments import Arguments
from qatc._bundle import Error
from qatc._capture import Capture, Settings, capture
from qatc._export import NotCaptured, cause_of
from qatc._rehearsal import Rehearsal

WAY_OUT = (
    "Move that out of forward, or use torch.where for a branch; or put the layers in a submodule, "
    "and qatc takes that by itself"
)


@dataclass
class Part:
    """A module that is one graph. The whole model's path is empty."""

    path: str
    examples: list[Arguments]  # One for each call of it.
    capture: Capture | None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "capture": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Part:
        return Part(self.path, self.examples, self.capture)


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def capture_whole(
    model: nn.Module, example: Arguments, settings: Settings, folder: Path
) -> Capture:
    try:
        return capture(model, "", [example], settings, folder)
    except NotCaptured as failure:
        _rehearse(model, example)
        raise Error(f"the model cannot be exported whole:\n  {failure}\n{WAY_OUT}") from None


def _rehearse(model: nn.Module, example: Arguments) -> Rehearsal:
    rehearsal = Rehearsal()
    try:
        rehearsal.run(model, example)
    except Exception as error:
        raise Error(
            f"the model does not run on its example, in eval mode:\n  {cause_of(error, None)}\n"
            "Give it arguments like those of a real call: a tuple of them, or a dict by name"
        ) from error
    return rehearsal


def find_parts(model: nn.Module, example: Arguments, settings: Settings) -> list[Part]:
    with _compiler.scratch() as folder:
        if settings.cut:
            return [Part("", [example.blank()], capture_whole(model, example, settings, folder))]
        try:
            return [Part("", [example.blank()], capture(model, "", [example], settings, folder))]
        except NotCaptured as failure:
            cause = str(failure)
        search = _Search(model, _rehearse(model, example), settings, folder)
        search.look_inside("", model)
    if not search.parts:
        raise Error(f"the model cannot be exported, nor any of its layers:\n  {cause}\n{WAY_OUT}")
    used = {rule for part in search.parts if part.capture for rule in part.capture.used_rules}
    for number, rule in enumerate(settings.config["rules"]):
        if number not in used and not settings.spare_rules and not rule.get("keep_float"):
            raise Error(
                f"no layer in the model's parts matches '{rule.get('module') or rule['op']}'"
            )
    _compiler.warn(
        f"the model cannot be exported whole:\n  {cause}\n"
        f"These parts of it will be int8: {listed([part.path for part in search.parts])}.\n"
        f"What stays in Python, and in float: {listed(['its own forward', *search.left])}."
    )
    return search.parts


class _Search:
    def __init__(
        self, model: nn.Module, rehearsal: Rehearsal, settings: Settings, folder: Path
    ) -> None:
        self.model, self.rehearsal, self.settings, self.folder = model, rehearsal, settings, folder
        self.paths = {module: path for path, module in model.named_modules()}
        self.parts: list[Part] = []
        self.left: list[str] = []

    def look_inside(self, path: str, module: nn.Module) -> None:
        for name, child in module.named_children():
            if (inner := f"{path}.{name}".lstrip(".")) == self.paths[child]:
                self._look_at(inner, child)

    def _look_at(self, path: str, module: nn.Module) -> None:
        calls = self.rehearsal.calls.get(path)
        if calls and self._is_candidate(path, module):
            try:
                found = capture(self.model, path, calls, self.settings, self.folder)
            except NotCaptured:
                pass
            else:
                if found.layers:
                    self.parts.append(Part(path, calls, found))
                else:
                    self.left.append(path)
                return
        if calls:
            self.left.append(path)
        if next(module.parameters(), None) is not None:
            self.look_inside(path, module)

    def _is_candidate(self, path: str, module: nn.Module) -> bool:
        """It has weights, and the model reaches none of its layers but through it."""
        layers = [
            each for each in module.modules() if any(x.dim() > 1 for x in each.parameters(False))
        ]
        within = self.rehearsal.within
        return bool(layers) and all(
            path in within.get(self.paths[layer], {path}) for layer in layers if layer is not module
        )
