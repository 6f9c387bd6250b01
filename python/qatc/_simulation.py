"""What a prepared model has that the float one lacks: its parts, observers and switches."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, distributed, nn

from qatc import _calls, _compiler
from qatc._arguments import Arguments
from qatc._bundle import Error
from qatc._capture import Capture, Settings, capture
from qatc._config import with_static_default
from qatc._export import NotCaptured
from qatc._observers import CHANNEL_MEAN, Observer, begin_shared_step, end_shared_step
from qatc._parts import Part, find_parts
from qatc._rehearsal import Cut
from qatc._run import Run, Simulated, Switches
from qatc._state import device_of


class Simulation(nn.Module):
    """It is the model's attribute `qatc`, and its state has the names of a prepared file's."""

    def __init__(self, model: nn.Module, settings: Settings, outputs: list[str]) -> None:
        super().__init__()
        self.__dict__["model"] = model  # Not as a submodule.
        self.settings, self.outputs = settings, outputs
        self.follows_effort = True  # An older qatc prepared as low effort does, whatever was asked.
        self.training = settings.for_training
        # On the host, so that a step need not read them back, and no moving average blurs them.
        self.flags = {"observer_enabled": 1}
        if settings.for_training:
            self.flags |= {"fake_quant_enabled": 1, "bn_frozen": 0}
        self.parts: dict[str, Part] = {}  # By path. Empty until there is an example.
        self.observers: dict[str, list[Observer]] = {}  # By the path of their part.
        self.methods: set[str] = set()  # Those of the model's that its forward calls.
        self.early_state: dict[str, Tensor] = {}  # What was loaded before there was an example.

    def start(self, example: Arguments) -> None:
        """Captures the model, and makes its observers."""
        if self.outputs:
            self.settings.cut = Cut.of(self.model, self.outputs, example)
        with torch.inference_mode(False):
            for part in find_parts(self.model, example, self.settings):
                self._add(part)
        if self.early_state:
            self.load_state_dict(self.early_state)
            self.early_state = {}
        self.listen()

    def _add(self, part: Part) -> None:
        assert part.capture
        device = device_of(self.model.get_submodule(part.path))
        observers = [Observer(each).to(device) for each in part.capture.observers]
        for name, observer in _numbered([*self.children(), *observers]).items():
            self.add_module(name, observer)
        self.parts[part.path], self.observers[part.path] = part, observers
        self.methods |= set() if part.path else part.capture.methods

    def _follow_older_state(self, names: Collection[str]) -> None:
        """0.3.0 had static ranges alone, and rounded wide values too. A model that has not chosen
        takes that from its state."""
        stored = Counter(name.rpartition(".")[2] for name in names if "observer_" in name)
        if not stored["range"]:
            return
        static = with_static_default(self.settings.config)
        has_means = any(each.kind == "mean" for each in self.children())
        if has_means and not stored["totals"] and static != self.settings.config:
            self._capture_with(static)
        own = sum(each.kind != CHANNEL_MEAN for each in self.children())
        parts = self.parts.values()
        if stored["range"] > own and any(self.captured(part).has_wide_values for part in parts):
            self._capture_with({**self.settings.config, "effort": "low"})

    def _capture_with(self, config: dict[str, Any]) -> None:
        self.settings.config = config
        self._modules.clear()
        with _compiler.scratch() as folder, torch.inference_mode(False):
            for path, part in self.parts.items():
                part.capture = capture(self.model, path, part.examples, self.settings, folder)
                self._add(part)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "follows_effort" not in state:
            self.settings.config = {**self.settings.config, "effort": "low"}

    def listen(self) -> bool:
        """Hooks the submodules, new ones such as a SyncBatchNorm too. Says if any is compiled."""
        is_compiled = False
        for path, module in nn.Module.named_modules(self.model):
            is_compiled |= hasattr(module, "_orig_mod") or module._compiled_call_impl is not None
            if path:
                _calls.listen(self, path, module)
        return is_compiled

    def captured(self, part: Part, check: bool = False) -> Capture:
        """A part is captured anew after it was pickled, or if `check` finds that it has changed."""
        if part.capture and not (
            check and part.capture.is_outdated(self.model.get_submodule(part.path))
        ):
            return part.capture
        again = "Prepare the model as it is now, and load this one's state_dict with strict=False"
        try:
            with _compiler.scratch() as folder:
                found = capture(self.model, part.path, part.examples, self.settings, folder)
        except NotCaptured as failure:
            raise Error(
                f"the model has changed since it was prepared: {failure}. {again}"
            ) from None
        before = [each.description for each in self.observers[part.path]]
        if [each["module"] for each in found.observers] != [each["module"] for each in before]:
            raise Error(f"the model's layers have changed since it was prepared. {again}")
        part.capture = found
        return found

    def _switches(self) -> Switches:
        for_training = self.settings.for_training
        learning = bool(self.flags["observer_enabled"]) and (self.training or not for_training)
        in_backward = torch._C._current_graph_task_id() != -1
        return Switches(
            for_training,
            observing=learning and not in_backward,
            learning=learning,
            rounding=bool(self.flags.get("fake_quant_enabled")),
            frozen=bool(self.flags.get("bn_frozen")),
        )

    def enter(self, path: str, module: nn.Module, parent: Any, is_whole: bool = True) -> Simulated:
        is_inside = isinstance(parent, Simulated) and parent.owner is self
        if is_inside and parent.run and path not in self.parts:
            visit = parent.inner(path, module)
        else:
            switches = parent.switches if is_inside else self._switches()
            visit = self._begin_run(path, module, switches, is_whole)
        visit.hold_statistics(module)
        return visit

    def _begin_run(
        self, path: str, module: nn.Module, switches: Switches, is_whole: bool
    ) -> Simulated:
        inside = (
            p for p in self.parts.values() if not p.path or f"{path}.".startswith(f"{p.path}.")
        )
        part = self.parts.get(path) or next(inside, None)
        if not part:
            return Simulated(self, switches)
        sites = self.captured(part).sites
        run = Run(self.model, sites, self.observers[part.path], switches)
        run.in_eval_mode = not module.training
        scope = next(iter(sites.scopes.get(path, ())), None)
        return Simulated(self, switches, run, scope, is_whole=is_whole and path == part.path)

    def run(self, model: nn.Module, function: Callable[[], Any], is_whole: bool) -> Any:
        """Runs the model's `__call__` or `forward`, or else one of its other methods."""
        current = _calls.innermost()
        outer = current if isinstance(current, Simulated) and current.owner is self else None
        if outer and outer.module is model and (outer.is_call or not is_whole):
            return function()
        with ExitStack() as stack:
            if self.listen():
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            visit = self.enter("", model, current, is_whole)
            visit.module, visit.is_call = model, is_whole
            observers = list(self.children())
            is_step = is_whole and not outer and visit.switches.observing
            group = _data_parallel_group(model) if is_step and observers else None
            if group:
                begin_shared_step(observers, group)
            cut = self.settings.cut if is_whole else None
            result = _calls.visit_while(
                visit, (lambda: cut.run(model, function)) if cut else function
            )
        if group:
            end_shared_step(observers, group)
        return result

    def batches(self) -> int:
        return max((each.batches for each in self.children()), default=0)

    def flag_state(self) -> dict[str, Tensor]:
        return {
            name: torch.tensor(n) for name, n in {"batches": self.batches(), **self.flags}.items()
        }

    def file_state(self, part: Part) -> Iterator[tuple[str, Tensor]]:
        """The tensors under `qatc.` in the prepared file of a part."""
        yield from self.flag_state().items()
        for owner, observer in _numbered(self.observers[part.path]).items():
            for name, value in observer.file_state().items():
                yield f"{owner}.{name}", value

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        state = {**self.flag_state(), **self.early_state}
        destination.update({prefix + name: value for name, value in state.items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Tensor],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        *rest: Any,
    ) -> None:
        self._follow_older_state(state.keys())
        if not self.parts:
            self.early_state = {name.removeprefix(prefix): x.clone() for name, x in state.items()}
        for name in ("batches", *self.flags):
            value = state.pop(prefix + name, None)
            if value is None:
                missing.append(prefix + name)
            elif name in self.flags:
                self.flags[name] = int(value)
            else:
                self._set_batches(int(value), state, prefix)
        if self.parts:
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)

    def _set_batches(self, batches: int, state: dict[str, Tensor], prefix: str) -> None:
        for name, observer in self.named_children():
            if (bounds := state.get(f"{prefix}{name}.range")) is not None:
                seen = state.get(f"{prefix}{name}.seen", bounds.isfinite().all())
                observer.batches = batches if seen > 0 else 0


def _numbered(observers: Iterable[Observer]) -> dict[str, Observer]:
    """By the names that a prepared file has for them."""
    counts: Counter[str] = Counter()
    named = {}
    for observer in observers:
        stem = "mean" if observer.kind == CHANNEL_MEAN else "observer"
        named[f"{stem}_{counts[stem]}"] = observer
        counts[stem] += 1
    return named


def _data_parallel_group(model: nn.Module) -> Any:
    """The ranks that run this step together, if there are any."""
    if not distributed.is_available() or not distributed.is_initialized():
        return None
    if ddp := nn.parallel.DistributedDataParallel._get_active_ddp_module():
        # A rank that has run out of data answers only the collectives that DDP knows of.
        return None if ddp._join_config.enable else ddp.process_group
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return distributed.group.WORLD if fsdp and isinstance(model, fsdp.FSDPModule) else None
