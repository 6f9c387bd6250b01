"""Follows a model's Python as it runs: each call of a module, and each of a torch function.

Hooks keep a stack of the module calls in progress. While it is not empty, a TorchFunctionMode hands
each function call to the innermost one. Capturing and simulating both build on this.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any, Protocol, TypeAlias

import torch
from torch import nn
from torch.utils import checkpoint

# A file and a line of the user's code. None is PyTorch's own, as inside nn.Conv2d.
Line: TypeAlias = tuple[str, int] | None

LIBRARY_FOLDERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/")
# The functions in whose frames a visit begins.
_BOUNDARIES = ("_call_impl", "visit_while")
# Their functions are Python that calls other torch functions, and the sites are those inner calls.
_COMPOSITES = ("torch._jit_internal", "torch.functional", "torch.nn.functional")
_OPERATORS = ("__ipow__", "__pow__", "__rdiv__", "__rmatmul__", "__rpow__", "__rsub__")


class Visit:
    """One call of a module, in progress. As it is, it lets everything run untouched."""

    module: nn.Module | None = None
    frame: FrameType | None = None  # Of a call that no `finally` of qatc's encloses.
    handled: BaseException | None = None  # What an `except` around the call is dealing with.
    line: Line = None  # What stands for PyTorch's own lines.

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def leave(self, finished: bool) -> None:
        pass

    def to_resume(self, line: Line) -> Callable[[], Visit] | None:
        """Makes visits that go on from this point again, for a checkpoint's second run."""
        return None


class Listener(Protocol):
    def enter(self, path: str, module: nn.Module, parent: Visit | None) -> Visit: ...


class _State(threading.local):
    def __init__(self) -> None:
        self.visits: list[Visit] = []
        self.mode: _Mode | None = None
        self.inside: Any = None  # The composite function that the mode is looking into.
        self.sole_listener: Listener | None = None


_state = _State()


def user_frames(skip: int = 0) -> Iterator[FrameType]:
    """The frames of the user's code in the innermost module call, or `skip` calls further out."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(LIBRARY_FOLDERS):
            if not skip:
                yield frame
        elif frame.f_code.co_name in _BOUNDARIES:
            if not skip:
                return
            skip -= 1
        frame = frame.f_back


def calling_line(visit: Visit, skip: int = 0) -> Line:
    frame = next(user_frames(skip), None)
    return (frame.f_code.co_filename, frame.f_lineno) if frame else visit.line


def _has_ended(frame: FrameType) -> bool:
    try:
        frame.clear()
    except RuntimeError:  # Python refuses to clear a frame that is running.
        return False
    return True


def innermost() -> Visit | None:
    visits = _state.visits
    # Ctrl-C skips the hooks that end visits.
    if visits and visits[0].frame and _has_ended(visits[0].frame):
        while visits:
            visits.pop().leave(finished=False)
    return visits[-1] if visits else None


class _Mode(torch.overrides.TorchFunctionMode):
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            isinstance(function, FunctionType)
            and (function.__module__ in _COMPOSITES or function.__name__ in _OPERATORS)
            and function is not _state.inside
        ):
            outer, _state.inside = _state.inside, function
            try:
                with self:
                    return torch.overrides.redispatch_function(function, types, args, kwargs)
            finally:
                _state.inside = outer
        visit = innermost()
        return visit.call(function, args, kwargs) if visit else function(*args, **kwargs)


def _push(visit: Visit) -> None:
    _state.visits.append(visit)
    if not _state.mode:
        _state.mode = _Mode().__enter__()


def _pop_to(depth: int, finished: bool) -> None:
    ended = _state.visits[depth:]
    del _state.visits[depth:]
    if not _state.visits and _state.mode:
        _state.mode.__exit__(None, None, None)
        _state.mode = None
    for visit in reversed(ended):
        visit.leave(finished and visit is ended[0])


def visit_while(visit: Visit, function: Callable[[], Any]) -> Any:
    depth, finished = len(_state.visits), False
    _push(visit)
    try:
        result = function()
        finished = True
        return result
    finally:
        _pop_to(depth, finished)


def is_heard(listener: Listener) -> bool:
    return _state.sole_listener in (None, listener)


@contextmanager
def only(listener: Listener) -> Iterator[None]:
    """Sets the calls in progress aside, and silences all other listeners."""
    visits, mode, sole = _state.visits, _state.mode, _state.sole_listener
    if mode:
        mode.__exit__(None, None, None)
    _state.visits, _state.mode, _state.sole_listener = [], None, listener
    try:
        yield
    finally:
        _pop_to(0, finished=False)
        _state.visits, _state.mode, _state.sole_listener = visits, mode and mode.__enter__(), sole


class Hook:
    """A module's forward pre-hook, and its forward hook too."""

    def __init__(self, listener: Listener, path: str) -> None:
        self.listener, self.path = listener, path

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, module: nn.Module, _args: Any, *result: Any) -> None:
        if not is_heard(self.listener):
            return
        current = innermost()
        if not result:
            visit = self.listener.enter(self.path, module, current)
            visit.module, visit.handled = module, sys.exc_info()[1]
            if not current:
                visit.frame = sys._getframe()
                while visit.frame and visit.frame.f_code.co_name != "_call_impl":
                    visit.frame = visit.frame.f_back
            _push(visit)
        elif current and current.module is module:
            _pop_to(len(_state.visits) - 1, finished=sys.exc_info()[1] is current.handled)


def _hooks_of(hooks: dict[int, Any], listener: Listener) -> list[int]:
    return [
        key for key, hook in hooks.items() if isinstance(hook, Hook) and hook.listener is listener
    ]


def listen(listener: Listener, path: str, module: nn.Module) -> None:
    """Has the listener told of each call of the module, unless it is already."""
    if isinstance(module, torch.jit.ScriptModule) or _hooks_of(module._forward_pre_hooks, listener):
        return
    _resume_in_checkpoints()
    hook = Hook(listener, path)
    module.register_forward_pre_hook(hook, prepend=True)
    module.register_forward_hook(hook, always_call=True)


def stop_listening(listener: Listener, module: nn.Module) -> None:
    for hooks in (module._forward_pre_hooks, module._forward_hooks):
        for key in _hooks_of(hooks, listener):
            del hooks[key]
            module._forward_hooks_always_called.pop(key, None)


def _resumable(function: Callable[..., Any]) -> Callable[..., Any]:
    visit = innermost()
    resume = visit and visit.to_resume(calling_line(visit))
    if not resume:
        return function
    return lambda *args, **kwargs: visit_while(resume(), lambda: function(*args, **kwargs))


@functools.cache
def _resume_in_checkpoints() -> None:
    """A checkpoint runs its function again in the backward pass, long after the visit has ended.

    That run must round exactly as the first did. PyTorch has no hook for it, so the two places that
    keep the function are wrapped. Outside a prepared model they do what they did.
    """
    init, forward = checkpoint._CheckpointFrame.__init__, checkpoint.CheckpointFunction.forward

    def init_frame(frame: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        init(frame, _resumable(function), *args, **kwargs)

    def reentrant_forward(context: Any, function: Any, *args: Any) -> Any:
        again = _resumable(function)
        result = forward(context, function, *args)
        context.run_function = again
        return result

    checkpoint._CheckpointFrame.__init__ = init_frame
    checkpoint.CheckpointFunction.forward = staticmethod(reentrant_forward)
