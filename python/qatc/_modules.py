"""The two kinds of nn.Module that qatc makes."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from qatc import _switches
from qatc._bundle import Error, run_command
from qatc._runtime import Model, load


def to_bytes(module: torch.jit.ScriptModule) -> bytes:
    torch.jit.save(module, buffer := io.BytesIO())
    return buffer.getvalue()


def open_prepared(data: bytes, device: torch.device | None = None) -> PreparedModule:
    module = torch.jit.load(io.BytesIO(data), map_location=device)
    module.__class__ = PreparedModule
    return module


def _stand_ins(prepared: PreparedModule) -> list[nn.Module]:
    """PyTorch's switches act on modules of its own classes. These pass each call on."""
    try:
        from torch.ao.nn.intrinsic.qat import ConvBn2d
        from torch.ao.quantization import FakeQuantize
    except ImportError:  # Then there are no such switches.
        return []
    modules = [object.__new__(ConvBn2d), object.__new__(FakeQuantize)]
    for module in modules:
        nn.Module.__init__(module)
        for name in _switches.NAMES:
            setattr(module, name, partial(getattr(_switches, name), prepared))
    return modules


class PreparedModule(torch.jit.RecursiveScriptModule):
    """A model to calibrate or train, with the float model's parameter and buffer names.

    It is the TorchScript module that `qatc prepare` makes. `torch.jit.save` stores it for
    `qatc convert`, and `convert_fx` takes what `torch.jit.load` gives back.
    """

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        # The optimizer would spend its first runs on profiling, and could change the numbers.
        with torch.jit.optimized_execution(False):
            return super().__call__(*inputs, **named)

    def apply(self, fn: Callable[[nn.Module], None]) -> PreparedModule:
        super().apply(fn)
        for module in _stand_ins(self):
            try:
                fn(module)
            except AttributeError:  # It wanted more of the class than its switches.
                continue
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Through its file form, which keeps tied tensors tied and parameters leaves.
        return open_prepared, (to_bytes(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> PreparedModule:
        twin = open_prepared(to_bytes(self))
        for own, other in zip(self.parameters(), twin.parameters()):
            memo[id(own)] = other  # So that an optimizer which is copied with it keeps up.
        return twin


class QuantizedModule(nn.Module):
    """An int8 model on qatc's runtime. It runs on the CPU, and gives results where its input is."""

    def __init__(self, data: bytes) -> None:
        """`data` is a .qatc file."""
        super().__init__()
        self._data = data
        self._model: Model | None = None
        self.training = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_model": None}

    def get_extra_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self._data), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._data, self._model = state.cpu().numpy().tobytes(), None

    def forward(self, *inputs: torch.Tensor, **named: torch.Tensor) -> Any:
        if torch.jit.is_tracing():
            raise Error(
                "a trace cannot hold qatc's runtime; save this module as .pt, and load that"
            )
        if not self._model:
            self._model = load(self._data, threads=torch.get_num_threads())

        def plain(x: torch.Tensor) -> Any:
            return (x.float() if x.is_floating_point() else x).detach().cpu().numpy()

        outputs = self._model.run(
            *map(plain, inputs), **{name: plain(x) for name, x in named.items()}
        )
        device = [*inputs, *named.values()][0].device
        return self._model.nest([torch.from_numpy(output).to(device) for output in outputs])

    def save(self, path: str | os.PathLike[str]) -> None:
        """The extension picks the format: .qatc, .onnx, .npz, or .pt for stock PyTorch."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "int8.qatc")
            source.write_bytes(self._data)
            run_command("convert", source, f"--output={os.fspath(path)}", scratch=Path(folder))
