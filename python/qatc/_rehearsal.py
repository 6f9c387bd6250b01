"""Trial runs of a model that leave no trace in it."""

from __future__ import annotations

import copy
import difflib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from qatc import _calls
from qatc._arguments import Arguments, Signature
from qatc._bundle import Error
from qatc._state import device_of
from qatc._structure import tensors_in


@contextmanager
def on_trial(model: nn.Module, listener: _calls.Listener) -> Iterator[None]:
    """The model in eval mode and its own precision, with `listener` told of its submodules' calls.

    Afterwards its attributes, hooks, buffers and the random numbers are as they were.
    """
    attributes = [(vars(module), dict(vars(module))) for module in model.modules()]
    containers = [
        (value, copy.copy(value))
        for _, saved in attributes
        for value in saved.values()
        if isinstance(value, (dict, list))
    ]
    buffers = [(x, x.clone()) for x in model.buffers()]
    device = device_of(model)
    with ExitStack() as stack:
        stack.enter_context(_calls.only(listener))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.random.fork_rng([device] * (device.type == "cuda")))
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        try:
            model.eval()
            for path, module in list(model.named_modules())[1:]:
                _calls.listen(listener, path, module)
            yield
        finally:
            for container, saved in attributes + containers:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(saved)
            for buffer, value in buffers:
                buffer.data.copy_(value)


@dataclass
class Rehearsal:
    """What each module was called with in one run."""

    calls: dict[str, list[Arguments]] = field(default_factory=dict)
    # The modules that were running at every call of each.
    within: dict[str, set[str]] = field(default_factory=dict)

    def enter(self, path: str, module: nn.Module, parent: Any) -> _calls.Visit:
        outer = getattr(parent, "paths", {""})
        self.within[path] = self.within.get(path, outer) & outer
        visit: Any = _calls.Visit()
        visit.paths = outer | {path}
        return visit

    def _note(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self.calls.setdefault(path, []).append(Signature.of(module).bind(args, kwargs).blank())

    def run(self, model: nn.Module, example: Arguments) -> None:
        with on_trial(model, self):
            for path, module in model.named_modules():
                module.register_forward_pre_hook(
                    partial(self._note, path), prepend=True, with_kwargs=True
                )
            example.on(device_of(model)).apply(model)


class _PastTheCut(Exception):
    pass


@dataclass
class Cut:
    """Ends a model at what some of its modules return."""

    paths: Sequence[str]
    calls: int  # Of all of those, in one run.

    @staticmethod
    def of(model: nn.Module, paths: Sequence[str], example: Arguments) -> Cut:
        known = [path for path, _ in model.named_modules() if path]
        for path in (path for path in paths if path not in known):
            hint = "".join(
                f"; did you mean '{x}'?" for x in difflib.get_close_matches(path, known, 1)
            )
            raise Error(f"there is no module '{path}' to take outputs from{hint}")
        rehearsal = Rehearsal()
        with suppress(Exception):  # What fails before the cut fails again when it is captured.
            rehearsal.run(model, example)
        for path in (path for path in paths if path not in rehearsal.calls):
            raise Error(f"the module '{path}' is never called on the example; name one inside it")
        return Cut(paths, sum(len(rehearsal.calls[path]) for path in set(paths)))

    def run(self, model: nn.Module, call: Callable[[], Any]) -> Any:
        found: dict[str, list[torch.Tensor]] = {path: [] for path in self.paths}
        count = itertools.count(1)

        def keep(path: str, _module: nn.Module, _args: Any, result: Any) -> None:
            found[path] += [x.clone() for x in tensors_in(result)]
            if next(count) == self.calls:
                raise _PastTheCut

        with ExitStack() as hooks, suppress(_PastTheCut):
            for path in found:
                hooks.enter_context(
                    model.get_submodule(path).register_forward_hook(partial(keep, path))
                )
            call()
        tensors = tuple(x for path in self.paths for x in found[path])
        return tensors[0] if len(tensors) == 1 else tensors
