"""One run through a captured module: which site each call is, and what has been rounded so far."""

from __future__ import annotations

import copy
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from qatc import _fake_quant as formulas
from qatc._bundle import Error
from qatc._calls import Line, Visit, calling_line
from qatc._observers import Observer
from qatc._sites import Fields, Site, Watcher


@dataclass(eq=False)
class Scope:
    """One call of a module in the exported run. Both tables keep the order of that run."""

    calls: dict[str, dict[Line, list[int]]] = field(default_factory=dict)  # By function's name.
    modules: dict[str, dict[Line, list[Scope]]] = field(default_factory=dict)  # By path.


@dataclass
class SiteMap:
    root: Scope
    scopes: dict[str, list[Scope]]  # By path.
    sites: dict[int, Site]


@dataclass
class Switches:
    for_training: bool
    observing: bool = False
    learning: bool = False  # Learned ranges get gradients.
    rounding: bool = False
    frozen: bool = False  # Batch norms use their running statistics.


class Certainty(IntEnum):
    """That a tensor is the one which an observer is for."""

    GUESSED = 0  # It is in a module that was called from another line than in the exported run.
    OPERAND = 1  # Training may have put something, such as a dropout, between this and its maker.
    RESULT = 2


class Run:
    def __init__(
        self, model: nn.Module, sites: SiteMap, observers: Sequence[Observer], switches: Switches
    ) -> None:
        self.model, self.map, self.observers, self.switches = model, sites, observers, switches
        self.rounding = switches.rounding
        self.certainty = Certainty.OPERAND  # Of the operands of the site that is running.
        self.entered: set[Scope] = set()
        self.met: set[int] = set()
        self.in_eval_mode = True
        self._observed: dict[int, tuple[Certainty, Callable[[], None] | None]] = {}
        self._bounds: dict[int, Tensor] = {}
        self._rounded_by_maker: set[int] = set()
        self._rounded: Any = WeakIdKeyDictionary()  # So that two users round a tensor once.

    def again(self) -> Run:
        """A run that repeats what this one does from here on, with the same ranges."""
        self._rounded = WeakIdKeyDictionary()
        twin = copy.copy(self)
        twin.switches = copy.copy(self.switches)
        twin.switches.observing = False
        twin.entered, twin._rounded_by_maker = set(self.entered), set(self._rounded_by_maker)
        return twin

    def missed(self) -> list[str]:
        return [s.name for number, s in self.map.sites.items() if s.name and number not in self.met]

    def site(self, number: int, guessed: bool, function: Any, args: Any, kwargs: Fields) -> Any:
        site = self.map.sites.get(number)
        self.met.add(number)
        if not site or not (self.rounding or self.switches.observing):
            return function(*args, **kwargs)
        self.certainty = Certainty.GUESSED if guessed else Certainty.OPERAND
        result = site.run(self, function, args, kwargs) if site.name else function(*args, **kwargs)
        if not site.result or not _is_float(result):
            return result
        observer = site.result["observer"]
        self._observe(observer, result, Certainty.GUESSED if guessed else Certainty.RESULT)
        # A result that shares its memory must go on sharing it, so its users round it.
        is_new = not result._is_view() and not any(result is x for x in (*args, *kwargs.values()))
        if not (self.rounding and site.result["rounds"] and is_new):
            self._rounded_by_maker.discard(observer)
            return result
        self._rounded_by_maker.add(observer)
        return self._round(observer, result)

    def operand(self, observer: Watcher | None, x: Any) -> Any:
        if observer is None or not _is_float(x):
            return x
        if isinstance(observer, list):
            name, *arguments = observer
            return getattr(formulas, name)(x, *arguments) if self.rounding and x.numel() else x
        self._observe(observer, x, self.certainty)
        if not self.rounding or observer in self._rounded_by_maker:
            return x
        known, key = self._rounded.setdefault(x, {}), (observer, torch.is_grad_enabled())
        if key not in known:
            known[key] = self._round(observer, x)
        return known[key]

    def input_scale(self, observer: int) -> Tensor:
        return formulas.activation_scale(self._range(observer), *self.observers[observer].rounding)

    def once_seen(self, observer: int, rounded: Tensor, plain: Tensor) -> Tensor:
        return self.observers[observer].once_seen(rounded, plain)

    def state(self, name: str) -> Tensor:
        return operator.attrgetter(name)(self.model)

    def is_live(self, batch_norm: str) -> bool:
        return not self.switches.frozen and self.model.get_submodule(batch_norm).training

    def _observe(self, number: int, x: Tensor, certainty: Certainty) -> None:
        """Each observer sees one tensor a run: a surer one takes the place of an earlier one."""
        if not self.switches.observing or x.numel() == 0:
            return
        if number in self._observed:
            earlier, undo = self._observed[number]
            if certainty <= earlier and certainty != Certainty.RESULT:
                return
            if undo:
                undo()
        observer = self.observers[number]
        self._observed[number] = (
            certainty,
            None if certainty == Certainty.RESULT else observer.to_undo(),
        )
        observer.observe(x, self.switches.for_training)
        self._bounds.pop(number, None)

    def _range(self, number: int) -> Tensor:
        if number not in self._bounds:
            self._bounds[number] = self.observers[number].bounds()
        return self._bounds[number]

    def _round(self, number: int, x: Tensor) -> Tensor:
        observer = self.observers[number]
        bounds = observer.with_gradient(self._range(number), self.switches.learning).to(x.device)
        settled = x
        if observer.description["meets_ties"]:
            settled = _settle_ties(x, formulas.activation_scale(bounds, *observer.rounding))
        return observer.once_seen(formulas.fake_quant(settled, bounds, *observer.rounding), x)


def _settle_ties(x: Tensor, scale: Tensor) -> Tensor:
    """With power-of-two scales, an int8 layer's sum often lies exactly between two levels.

    The float error of a batch norm, which that layer has folded in, must not decide the tie. It is
    far below this fraction of a level.
    """
    fine, plain = scale * 2.0**-13, x.detach().float()
    return x + ((plain / fine).round_().mul_(fine) - plain).nan_to_num_(0, 0, 0).to(x.dtype)


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


class Simulated(Visit):
    """A call of a module in a prepared model. Without a scope, none of its calls is a site."""

    def __init__(
        self,
        owner: object,
        switches: Switches,
        run: Run | None = None,
        scope: Scope | None = None,
        *,
        guessed: bool = False,
        is_whole: bool = False,
    ) -> None:
        self.owner, self.switches, self.run, self.scope = owner, switches, run, scope
        self.guessed, self.is_whole = guessed, is_whole
        self.counts: Counter[tuple[str, Line]] = Counter()
        self.is_call = False  # Of the whole model, and not of one of its other methods.
        self.held_norm: nn.Module | None = None
        if run and scope:
            run.entered.add(scope)

    def _next(self, table: dict[str, dict[Line, list[Any]]], name: str, skip: int = 0) -> Any:
        """The entry for this call: the next of those that its line made in the exported run."""
        if name not in table:
            return None
        line = calling_line(self, skip)
        if line not in table[name]:
            return None
        entries, key = table[name][line], ("." * skip + name, line)
        self.counts[key] += 1
        return entries[(self.counts[key] - 1) % len(entries)]

    def inner(self, path: str, module: nn.Module) -> Simulated:
        """The visit for a module that is called within this one's run."""
        assert self.run
        self.run.in_eval_mode &= not module.training
        if self.scope and (scope := self._next(self.scope.modules, path, skip=1)):
            return Simulated(self.owner, self.switches, self.run, scope, guessed=self.guessed)
        # Training calls it from another line, as under a checkpoint. A shared ReLU is left alone.
        left = [each for each in self.run.map.scopes.get(path, ()) if each not in self.run.entered]
        scope = left[0] if left and next(module.parameters(), None) is not None else None
        return Simulated(self.owner, self.switches, self.run, scope, guessed=True)

    def hold_statistics(self, module: nn.Module) -> None:
        if (
            self.switches.frozen
            and isinstance(module, nn.modules.batchnorm._BatchNorm)
            and module.training
        ):
            self.held_norm, module.training = module, False

    def call(self, function: Any, args: tuple[Any, ...], kwargs: Fields) -> Any:
        if (
            function is torch.batch_norm
            and self.switches.frozen
            and len(args) > 5
            and args[3] is not None
        ):
            args = (*args[:5], False, *args[6:])  # In a module that is no batch norm of PyTorch's.
        number = self._next(self.scope.calls, function.__name__) if self.scope else None
        if number is None or not self.run:
            return function(*args, **kwargs)
        return self.run.site(number, self.guessed, function, args, kwargs)

    def leave(self, finished: bool) -> None:
        if self.held_norm:
            self.held_norm.training = True
        if not (finished and self.is_whole and self.run and self.run.in_eval_mode):
            return
        if (self.switches.rounding or self.switches.observing) and (missed := self.run.missed()):
            raise Error(
                f"this run never reached {missed[0]}, which the int8 model runs. The model takes "
                "another path than on its example; prepare it with an example like this input"
            )

    def to_resume(self, line: Line) -> Callable[[], Visit]:
        run, counts = self.run and self.run.again(), self.counts.copy()

        def resume() -> Visit:
            twin = run and run.again()
            visit = Simulated(
                self.owner,
                twin.switches if twin else self.switches,
                twin,
                self.scope,
                guessed=self.guessed,
            )
            visit.counts, visit.line = counts.copy(), line
            return visit

        return resume
