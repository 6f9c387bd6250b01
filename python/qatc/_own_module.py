"""The user's own module, prepared. Its `forward` runs as it is, and qatc rounds at the sites.

The simulation is the attribute `qatc`, but no child: the model's code may count, index or call its
children. So each walk of nn.Module's that must reach it is extended here.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from qatc import _calls, _optimizers
from qatc._arguments import FOR_THE_LOSS, Arguments, Signature
from qatc._bundle import Error
from qatc._capture import Settings
from qatc._modules import QuantizedModule
from qatc._prepared import PreparedModule, Snapshot
from qatc._simulation import Simulation
from qatc._state import copy_of, state_of
from qatc._subclass import Extension, extend


def _simulated(method: Callable[..., Any], is_whole: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def simulated(self: OwnModule, *args: Any, **kwargs: Any) -> Any:
        return self._qatc_run(functools.partial(method, self), args, kwargs, is_whole)

    return simulated


class OwnModule(Extension, PreparedModule):
    qatc: Simulation

    @classmethod
    def _qatc_members(cls, original: type[nn.Module]) -> dict[str, Any]:
        members = super()._qatc_members(original)
        if theirs := members.get("save"):

            def save(self: OwnModule, *args: Any, **kwargs: Any) -> Any:
                is_from_torch_jit = "_extra_files" in kwargs
                return (PreparedModule.save if is_from_torch_jit else theirs).__get__(self)(
                    *args, **kwargs
                )

            members["save"] = save
        return {**members, "forward": _simulated(original.forward, is_whole=True)}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._qatc_run(super().__call__, args, kwargs, is_whole=True)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _qatc_run(
        self, function: Callable[..., Any], args: Any, kwargs: Any, is_whole: bool
    ) -> Any:
        if not _calls.is_heard(self.qatc):
            return function(*args, **kwargs)
        if is_whole and not self.qatc.parts:
            named = {name: value for name, value in kwargs.items() if name not in FOR_THE_LOSS}
            self.qatc.start(Signature.of(self).bind(args, named))
            self._qatc_follow_methods()
            _optimizers.expect_learned_ranges(self.qatc)
        return self.qatc.run(self, lambda: function(*args, **kwargs), is_whole)

    def _qatc_follow_methods(self) -> None:
        """Those that `forward` calls round when they are called alone, too."""
        own = next(cls for cls in type(self).__mro__ if "_qatc_original" in vars(cls))
        for name in self.qatc.methods - vars(own).keys():
            method = inspect.getattr_static(self._qatc_original, name, None)
            if isinstance(method, FunctionType) and not hasattr(nn.Module, name):
                setattr(own, name, _simulated(method, is_whole=False))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self.qatc, "methods"):  # It may be restored after the model, which it refers to.
            self._qatc_follow_methods()

    def _qatc_set_flag(self, flag: str, value: int) -> bool:
        if flag in self.qatc.flags:
            self.qatc.flags[flag] = value
        return flag in self.qatc.flags

    def _qatc_snapshots(self) -> dict[str, Snapshot]:
        simulation = self.qatc
        if not simulation.parts:
            raise Error(
                "the model has not run yet, and was prepared without an example. Calibrate or "
                "train it first: run some batches through it"
            )
        for_training = simulation.settings.for_training
        is_trained = for_training and any(each.seen > 0 for each in simulation.children())
        return {
            path: Snapshot(
                simulation.captured(part, check=True).graph,
                state_of(self.get_submodule(path), f"{path}.".lstrip("."))
                + [(f"qatc.{name}", x) for name, x in simulation.file_state(part)],
                for_training,
                is_trained,
            )
            for path, part in simulation.parts.items()
        }

    def _qatc_with_parts(self, parts: dict[str, QuantizedModule], inplace: bool) -> nn.Module:
        """The float model, with these in the place of its modules."""
        replaced = {id(self.get_submodule(path)): part for path, part in parts.items()}
        listener: Any = self.qatc if inplace else object()
        model = self if inplace else copy_of(self, {**replaced, id(self.qatc): listener})
        del model.qatc
        model.__class__ = self._qatc_original
        for module in list(model.modules()):
            _calls.stop_listening(listener, module)
            for name, child in module._modules.items():
                module._modules[name] = replaced.get(id(child), child)
        return model

    def train(self, mode: bool = True) -> OwnModule:
        # To calibrate is to see what the int8 model will, so that is always done in eval mode.
        mode = mode and self.qatc.settings.for_training
        super().train(mode)
        self.qatc.train(mode)
        return self

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        memo = set() if memo is None else memo
        yield from super().named_modules(memo, prefix, remove_duplicate)
        if _calls.is_heard(self.qatc):
            yield from self.qatc.named_modules(memo, f"{prefix}.qatc".lstrip("."), remove_duplicate)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> OwnModule:
        self.qatc._apply(fn)
        return super()._apply(fn, *args, **kwargs)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self.qatc.state_dict(destination=destination, prefix=f"{prefix}qatc.", keep_vars=keep_vars)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        start = f"{prefix}qatc."
        own = {
            name.removeprefix(start): state.pop(name)
            for name in list(state)
            if name.startswith(start)
        }
        if own and not any(name.endswith(".seen") for name in own):
            # A traced model's state has its inline tensors too, and its non-persistent buffers.
            own = {name: x for name, x in own.items() if not name.startswith("constant_")}
            for path, module in self.named_modules(prefix=prefix[:-1], remove_duplicate=False):
                for name in module._non_persistent_buffers_set:
                    state.pop(f"{path}.{name}".lstrip("."), None)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        keys = self.qatc.load_state_dict(
            own, False, metadata.get("assign_to_params_buffers", False)
        )
        missing += [start + name for name in keys.missing_keys]
        unexpected += [start + name for name in keys.unexpected_keys]


def prepare(
    model: nn.Module,
    settings: Settings,
    outputs: list[str],
    example: Arguments | None,
    inplace: bool,
) -> OwnModule:
    if hasattr(model, "qatc"):
        raise Error("the model has an attribute 'qatc', which is the name of qatc's own; rename it")
    try:
        prepared = model if inplace else copy_of(model)
    except Exception as error:
        raise Error(f"the model cannot be copied ({error}); pass inplace=True") from error
    if example and any(map(nn.parameter.is_lazy, prepared.parameters())):
        with torch.no_grad():
            example.on(torch.device("cpu")).apply(prepared.eval())
    simulation = Simulation(prepared, settings, outputs)
    if example:  # First, so that a failure leaves the model as it was.
        simulation.start(example)
    prepared.__dict__["qatc"] = simulation
    extend(prepared, OwnModule)
    prepared._qatc_follow_methods()
    if inplace:
        _optimizers.expect_learned_ranges(simulation)
    elif settings.for_training:
        _optimizers.expect_copy(model, prepared)
    return prepared.train()
