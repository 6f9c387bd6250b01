"""What all prepared models share: the switches, and the way to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qatc import _compiler
from qatc._bundle import Error, File

# Each switch sets one flag to one value.
SWITCHES = {
    "freeze_bn_stats": ("bn_frozen", 1),
    "update_bn_stats": ("bn_frozen", 0),
    "enable_observer": ("observer_enabled", 1),
    "disable_observer": ("observer_enabled", 0),
    "enable_fake_quant": ("fake_quant_enabled", 1),
    "disable_fake_quant": ("fake_quant_enabled", 0),
}


@dataclass
class Snapshot:
    """A prepared graph, and the present values of its state."""

    graph: str
    state: Iterable[tuple[str, Tensor]]
    for_training: bool
    is_trained: bool = False  # Then a range that has seen no data is no error.

    def pack(self, folder: Path, file: File, *flags: str) -> dict[str, Any]:
        """Writes a prepared .pt file, or an int8 .qatc file. Returns its closeness, if measured."""
        groups: dict[str, dict[str, Tensor]] = {"trained": {}, "frozen": {}, "buffers": {}}
        copies: dict[Tensor, Tensor] = {}  # Tied tensors stay tied.
        for name, x in self.state:
            if x not in copies:
                whole = x.full_tensor() if hasattr(x, "full_tensor") else x  # FSDP shards it.
                dtype = (
                    torch.float32 if x.is_floating_point() and x.dtype != torch.float64 else x.dtype
                )
                copies[x] = whole.detach().to("cpu", dtype).contiguous()
            kind = (
                ("frozen", "trained")[x.requires_grad] if isinstance(x, nn.Parameter) else "buffers"
            )
            groups[kind][name] = copies[x]
        torch.save(groups, folder / "state")
        (folder / "graph").write_text(self.graph, "utf-8")
        flags += ("--qat",) * self.for_training + ("--trained",) * self.is_trained
        found: dict[str, Any] = {}
        _compiler.run(folder, "pack", "graph", "state", f"--output={file}", *flags, closeness=found)
        return found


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
        for name in SWITCHES:
            setattr(module, name, partial(prepared._qatc_switch, name))
    return modules


class PreparedModule(nn.Module):
    """A model to calibrate or train, from `prepare_fx`, `prepare_qat_fx` or their eager twins."""

    def _qatc_set_flag(self, flag: str, value: int) -> bool:
        """Says whether the model has such a flag."""
        raise NotImplementedError

    def _qatc_snapshots(self) -> dict[str, Snapshot]:
        """One for each part, by its path. The whole model's is empty."""
        raise NotImplementedError

    def _qatc_switch(self, name: str) -> None:
        if not self._qatc_set_flag(*SWITCHES[name]):
            raise Error(f"{name} is for training; prepare the model with prepare_qat_fx")

    def freeze_bn_stats(self) -> None:
        self._qatc_switch("freeze_bn_stats")

    def update_bn_stats(self) -> None:
        self._qatc_switch("update_bn_stats")

    def enable_observer(self) -> None:
        self._qatc_switch("enable_observer")

    def disable_observer(self) -> None:
        self._qatc_switch("disable_observer")

    def enable_fake_quant(self) -> None:
        self._qatc_switch("enable_fake_quant")

    def disable_fake_quant(self) -> None:
        self._qatc_switch("disable_fake_quant")

    def apply(self, fn: Callable[[nn.Module], None]) -> PreparedModule:
        super().apply(fn)
        for module in _stand_ins(self):
            try:
                fn(module)
            except AttributeError:  # It wanted more of the class than its switches.
                continue
        return self

    def save(self, path: File, _extra_files: Any = None) -> None:
        """Writes a TorchScript file for `qatc convert` and `qatc train`, on any PyTorch.

        `torch.jit.save` calls this too, where PyTorch has that.
        """
        if _extra_files:
            raise Error("a prepared file has no extra files; save them beside it")
        snapshots = self._qatc_snapshots()
        if "" not in snapshots:
            raise Error(
                f"a prepared file is one graph, and this model is several: {', '.join(snapshots)}. "
                "Use torch.save on it or on its state_dict, and qatc.convert_fx"
            )
        with _compiler.scratch() as folder:
            snapshots[""].pack(folder, os.path.abspath(path))

    def save_to_buffer(self, _extra_files: Any = None) -> bytes:
        """The bytes of that file."""
        with _compiler.scratch() as folder:
            PreparedModule.save(self, folder / "prepared.pt", _extra_files)
            return (folder / "prepared.pt").read_bytes()
