"""Prepared models that are a graph, and not the user's Python.

They come from a TorchScript module, from a pickle of qatc 0.3.0, and from any model on a PyTorch
that is too old for _own_module.py. The compiler turns the prepared file into Python, so running one
needs nothing of `torch.jit`.
"""

from __future__ import annotations

import copy
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from qatc import _compiler, _fake_quant
from qatc._arguments import Arguments
from qatc._bundle import Error
from qatc._prepared import PreparedModule, Snapshot
from qatc._state import copy_of, device_of, state_of


def is_needed_for(model: nn.Module) -> bool:
    is_scripted = any(
        isinstance(each, torch.jit.ScriptModule) and next(each.parameters(), None) is not None
        for each in model.modules()
    )
    return (
        isinstance(model, torch.jit.ScriptModule)
        or not hasattr(torch.overrides, "redispatch_function")
        or (is_scripted and hasattr(torch.jit, "trace"))
    )


def save_float(model: nn.Module, example: Arguments, file: Path) -> list[str]:
    """Saves a trace of a copy, which leaves the model as it is. Returns flags for the compiler."""
    given = example.on(device_of(model)).values
    if not given or not all(isinstance(x, torch.Tensor) for x in given.values()):
        raise Error(
            "a model that is traced takes tensors alone; wrap it so that it takes nothing else, or "
            "give its nn.Module on PyTorch 2.13 or later"
        )
    if not isinstance(model, torch.jit.ScriptModule):
        by_name = example.positional < len(given)
        inputs = (
            {"example_kwarg_inputs": given} if by_name else {"example_inputs": (*given.values(),)}
        )
        model = torch.jit.trace(copy_of(model).eval(), strict=False, check_trace=False, **inputs)
    model.save(str(file))
    return [
        f"--input-shape={f'{name}=' * (place >= example.positional)}{_described(x)}"
        for place, (name, x) in enumerate(given.items())
    ]


def _described(x: torch.Tensor) -> str:
    dtype = "float32" if x.is_floating_point() else str(x.dtype).removeprefix("torch.")
    return f"{','.join(map(str, x.shape))}:{dtype}"


@functools.lru_cache(maxsize=8)
def _forward(methods: str) -> Any:
    names = {**vars(_fake_quant), "aten": torch.ops.aten, "prim": torch.ops.prim}
    exec(methods, names)
    return names["forward"]


class GraphModule(PreparedModule):
    """It has the state of a prepared file, under the same names, and runs the same methods."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        with _compiler.scratch() as folder:
            (folder / "prepared").write_bytes(data)
            found = json.loads(_compiler.run(folder, "unpack", "prepared", "--output=state.npz"))
            with np.load(folder / "state.npz") as arrays:
                tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        self.qatc_graph, self._methods, self._for_training = (
            found["graph"],
            found["methods"],
            found["for_training"],
        )
        for name, array, is_parameter, requires_grad in found["state"]:
            *path, last = name.split(".")
            owner: nn.Module = self
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            if is_parameter and not isinstance(tensors[array], nn.Parameter):
                tensors[array] = nn.Parameter(tensors[array], requires_grad)
            (owner._parameters if is_parameter else owner._buffers)[last] = tensors[array]
        self.train(found["training"])

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return _forward(self._methods)(self, *inputs, **named)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # As a prepared file, which every later qatc opens.
        return open_prepared, (self.save_to_buffer(), device_of(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> GraphModule:
        twin = memo[id(self)] = object.__new__(GraphModule)
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _qatc_set_flag(self, flag: str, value: int) -> bool:
        if hasattr(self.qatc, flag):
            getattr(self.qatc, flag).fill_(value)
        return hasattr(self.qatc, flag)

    def _qatc_snapshots(self) -> dict[str, Snapshot]:
        return {"": Snapshot(self.qatc_graph, state_of(self), self._for_training)}


def open_prepared(data: bytes, device: torch.device | None = None) -> GraphModule:
    """Pickles name this function."""
    return GraphModule(data).to(device)


def prepare(
    model: nn.Module, config: dict[str, Any], example: Arguments, for_training: bool
) -> GraphModule:
    with _compiler.scratch() as folder:
        (folder / "qconfig").write_text(json.dumps(config))
        flags = save_float(model, example, folder / "model.pt") + ["--qat"] * for_training
        _compiler.run(
            folder, "prepare", "model.pt", "--config=qconfig", "-o", "prepared.pt", *flags
        )
        return open_prepared((folder / "prepared.pt").read_bytes(), device_of(model))
