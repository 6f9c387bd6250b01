"""Exports one module with torch.export, with each call of a torch function numbered."""

from __future__ import annotations

import io
import itertools
import logging
import math
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._export.serde import serialize
from torch.export import _patches
from torch.fx import traceback as fx_traceback
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from qatc import _calls
from qatc._arguments import Arguments, Interface, Signature
from qatc._bundle import Error
from qatc._guards import Guards
from qatc._rehearsal import Cut, on_trial
from qatc._run import Scope
from qatc._state import device_of
from qatc._structure import fill, fill_plainly, leaves, with_slots


class NotCaptured(Exception):
    """Its text names the module, the user's line and the cause."""

    def __init__(self, cause: str, for_sizes: bool) -> None:
        super().__init__(cause)
        self.for_sizes = for_sizes  # It may work with other assumptions about the sizes.


@dataclass
class Recorder:
    """Numbers the calls of an export, and notes where each was made."""

    root: Scope = field(default_factory=Scope)
    scopes: dict[str, list[Scope]] = field(default_factory=dict)
    methods: set[str] = field(default_factory=set)  # The functions that ran in the root's scope.
    numbers: Iterator[int] = field(default_factory=itertools.count)
    guards: Guards = field(default_factory=Guards)
    failed_in: str | None = None

    def enter(self, path: str, module: nn.Module, parent: Any) -> _calls.Visit:
        scope = Scope() if parent else self.root
        self.scopes.setdefault(path, []).append(scope)
        if parent:
            parent.note(parent.scope.modules, path, scope, skip=1)
        return _Recorded(self, scope, path)


class _Recorded(_calls.Visit):
    def __init__(self, recorder: Recorder, scope: Scope, path: str) -> None:
        self.recorder, self.scope, self.path = recorder, scope, path

    def note(self, table: dict[str, Any], name: str, entry: Any, skip: int = 0) -> None:
        table.setdefault(name, {}).setdefault(_calls.calling_line(self, skip), []).append(entry)
        if self.scope is self.recorder.root:
            self.recorder.methods.update(frame.f_code.co_name for frame in _calls.user_frames(skip))

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(type(x) is nn.Parameter and x.requires_grad for x in args):
            raise Error(
                f"{self.path or 'the model'} uses a parameter that it has not registered, which an "
                "int8 model would not follow in training. If a lambda holds on to the original of "
                "this copy, pass inplace=True"
            )
        number = next(self.recorder.numbers)
        self.note(self.scope.calls, function.__name__, number)
        with (
            fx_traceback.annotate({"qatc_site": number}),
            self.recorder.guards.in_call(function, args),
        ):
            return function(*args, **kwargs)

    def leave(self, finished: bool) -> None:
        if not finished and self.recorder.failed_in is None:
            self.recorder.failed_in = self.path


def _contents(arguments: Arguments) -> list[Any]:
    return [(way, id(x), getattr(x, "_version", 0)) for way, x in leaves(arguments.values)]


class _Shell(nn.Module):
    """Holds a module under its own path, and takes and gives nothing but tensors."""

    def __init__(self, model: nn.Module, path: str, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run
        if not path:
            for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
                self.__dict__[table] = vars(model)[table]
            return
        *parents, name = path.split(".")
        holder: nn.Module = self
        for parent in parents:
            holder = holder._modules.setdefault(parent, nn.Module())
        holder._modules[name] = model.get_submodule(path)

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(tensors)


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed export prints its graph and logs pages of advice that is not for qatc's users."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def cause_of(error: Exception, module: str | None) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(_calls.LIBRARY_FOLDERS)]
    users = [frame for frame in users if frame.name not in ("__enter__", "__exit__")]
    place = module or "the model"
    if users:
        place += f" ({Path(users[-1].filename).name}:{users[-1].lineno})"
    if isinstance(error, GuardOnDataDependentSymNode):
        return f"{place}: a tensor's value steers the program"
    text = str(error).strip().split("\n")[0][:200]
    return f"{place}: {type(error).__name__}: {text}"


@dataclass(frozen=True)
class Sizes:
    """What an export may assume of the inputs' sizes."""

    dynamic: bool = True
    # Whether an extent that is 1 in the example, as a last feature map's may, stays free.
    past_one: bool = True


def export(
    model: nn.Module, path: str, example: Arguments, cut: Cut | None, sizes: Sizes, file: Path
) -> tuple[Recorder, Interface]:
    """Writes the archive of the module at `path`, whose names stay those of the whole model."""
    module, recorder = model.get_submodule(path), Recorder()
    template, tensors = with_slots(example.on(device_of(module)).values)
    interface = Interface(Signature.of(module), template, None)
    if not tensors:
        raise NotCaptured(f"{path or 'the model'}: it takes no tensor", for_sizes=False)

    def run(inputs: tuple[torch.Tensor, ...]) -> Any:
        arguments = Arguments(fill(template, inputs), example.positional)

        def call() -> Any:
            if not cut:
                return arguments.apply(module)
            # A cut leaves module calls by an exception, after which the tracer thinks them open.
            open_calls = get_proxy_mode().tracer.module_stack
            depth = len(open_calls)
            result = cut.run(module, lambda: arguments.apply(module))
            while len(open_calls) > depth:
                open_calls.popitem()
            return result

        before = _contents(arguments)
        with recorder.guards.in_model(inputs):
            result = call() if path else _calls.visit_while(recorder.enter("", module, None), call)
        if path and _contents(arguments) != before:  # The caller would miss that.
            raise NotCaptured(f"{path}: it changes its arguments", for_sizes=False)
        interface.result, outputs = with_slots(result)
        boxed = [x if isinstance(x, torch.Tensor) else torch.full((), x) for x in outputs]
        return fill_plainly(interface.result, boxed)

    auto = torch.export.Dim.AUTO
    shapes = [
        {axis: auto for axis, n in enumerate(x.shape) if n > 1 and sizes.dynamic} for x in tensors
    ]
    with on_trial(model, recorder), _quietly(), ExitStack() as settings:
        settings.enter_context(fx_traceback.preserve_node_meta())
        settings.enter_context(shapes_config.patch(backed_size_oblivious=sizes.past_one))
        # "Same" padding rounds sizes, which export can follow but would refuse to save.
        rounding = serialize._SYM_OPS | {math.ceil, math.floor}
        settings.enter_context(mock.patch.object(serialize, "_SYM_OPS", rounding))
        if sizes.dynamic and any(isinstance(each, nn.RNNBase) for each in module.modules()):
            # Without these, export ties a recurrent layer to the example's length.
            settings.enter_context(_patches.register_lstm_while_loop_decomposition())
            settings.enter_context(_patches.register_gru_while_loop_decomposition())
        try:
            program = torch.export.export(
                _Shell(model, path, run),
                tuple(tensors),
                dynamic_shapes=(tuple(shapes),),
                strict=False,
            )
            program.example_inputs = None
            names = "\n".join(example.tensor_names())
            torch.export.save(program, file, extra_files={"qatc_inputs": names})
        except (Error, NotCaptured):
            raise
        except Exception as error:
            for_sizes = not isinstance(error, GuardOnDataDependentSymNode)
            raise NotCaptured(cause_of(error, recorder.failed_in or path), for_sizes) from None
    return recorder, interface
