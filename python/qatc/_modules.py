"""Int8 models as nn.Modules. Pickles name this file's classes, and `open_prepared` in it."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import nn

from qatc import _compiler
from qatc._arguments import PLAIN, Interface
from qatc._bundle import Error, File
from qatc._runtime import Model, load
from qatc._structure import fill
from qatc._subclass import Extension
from qatc._traced import open_prepared

__all__ = ["PartlyQuantized", "QuantizedModule", "open_prepared"]


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, [*value, *value.values()] if isinstance(value, dict) else value))
    return type(value) in PLAIN or (
        type(value) is torch.Tensor and value.dim() < 2 and value.is_leaf
    )


class QuantizedModule(nn.Module):
    """An int8 model on qatc's runtime. It runs on the CPU, and gives results where its input is."""

    _interface: Interface | None = None  # Without one, it takes and gives what the file does.
    # How close `quantize` found it to the float model, as a JSON report has it.
    closeness: dict[str, Any] | None = None

    def __init__(self, data: bytes) -> None:
        """`data` is a .qatc file."""
        super().__init__()
        self._data = data
        self._model: Model | None = None
        self.training = False

    def _stand_in_for(self, module: nn.Module, interface: Interface) -> QuantizedModule:
        """It is then called like `module`, and has the plain attributes that a parent may read."""
        self._interface = interface
        for name, value in vars(module).items():
            if name[0] != "_" and not hasattr(self, name) and _is_data(value):
                self.__dict__[name] = value
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_model": None}

    def get_extra_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self._data), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._data, self._model, self.closeness = state.cpu().numpy().tobytes(), None, None

    def forward(self, *inputs: Any, **named: Any) -> Any:
        if torch.jit.is_tracing():
            raise Error(
                "a trace cannot hold qatc's runtime; save this module as .pt, and load that"
            )
        model = self._loaded()
        if not self._interface:
            return model.nest(self._run(model, *inputs, **named))
        tensors = self._interface.inputs(self._interface.signature.bind(inputs, named))
        return fill(self._interface.result, self._run(model, *tensors))

    def _loaded(self) -> Model:
        if not self._model:
            self._model = load(self._data, threads=torch.get_num_threads())
        return self._model

    @staticmethod
    def _run(model: Model, /, *inputs: torch.Tensor, **named: torch.Tensor) -> list[torch.Tensor]:
        def plain(x: torch.Tensor) -> Any:
            return (x.float() if x.is_floating_point() else x).detach().cpu().numpy()

        outputs = model.run(*map(plain, inputs), **{name: plain(x) for name, x in named.items()})
        device = [*inputs, *named.values()][0].device
        return [torch.from_numpy(output).to(device) for output in outputs]

    def save(self, path: File) -> None:
        """The extension picks the format: .qatc, .onnx, .npz, or .pt for stock PyTorch."""
        with _compiler.scratch() as folder:
            (folder / "int8.qatc").write_bytes(self._data)
            _compiler.run(folder, "convert", "int8.qatc", f"--output={os.path.abspath(path)}")


def int8_parts(model: nn.Module) -> dict[str, QuantizedModule]:
    return {path: each for path, each in model.named_modules() if isinstance(each, QuantizedModule)}


class PartlyQuantized(Extension):
    """The user's model, with a QuantizedModule in the place of each part that could be exported."""

    def save(self, path: File) -> None:
        parts = list(int8_parts(self))
        listed = ", ".join(parts)
        raise Error(
            f"the model is Python around int8 parts, which one file cannot hold: {listed}. "
            f"Save each, as in model.get_submodule({parts[0]!r}).save({parts[0] + '.qatc'!r}), "
            "or all of it for Python with torch.save(model, path)"
        )
