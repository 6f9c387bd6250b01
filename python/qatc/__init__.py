"""qatc quantizes unmodified PyTorch models to int8, and runs them. See docs/python.md.

`load` needs NumPy alone. Everything else works with the PyTorch that you have, and is imported
when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qatc._bundle import Error
from qatc._config import QConfig, QConfigMapping, default_qat_qconfig, default_qconfig
from qatc._runtime import Model, load, version

if TYPE_CHECKING:
    from qatc._modules import PreparedModule, QuantizedModule
    from qatc._quantize import convert_fx, dump, prepare_fx, prepare_qat_fx, quantize
    from qatc._switches import (
        disable_fake_quant,
        disable_observer,
        enable_fake_quant,
        enable_observer,
        freeze_bn_stats,
        update_bn_stats,
    )

__version__ = version()
__all__ = [
    "Error",
    "Model",
    "PreparedModule",
    "QConfig",
    "QConfigMapping",
    "QuantizedModule",
    "convert_fx",
    "default_qat_qconfig",
    "default_qconfig",
    "disable_fake_quant",
    "disable_observer",
    "dump",
    "enable_fake_quant",
    "enable_observer",
    "freeze_bn_stats",
    "load",
    "prepare_fx",
    "prepare_qat_fx",
    "quantize",
    "update_bn_stats",
]


def __getattr__(name: str) -> Any:
    for module in ("_switches", "_modules", "_quantize") if name in __all__ else ():
        if found := getattr(import_module(f"qatc.{module}"), name, None):
            return found
    raise AttributeError(f"module 'qatc' has no attribute '{name}'")
