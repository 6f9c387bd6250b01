"""qatc quantizes unmodified PyTorch models to int8, and runs them. See docs/python.md.

`load` needs NumPy alone. Everything else works with the PyTorch that you have, and is imported
when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qatc._bundle import Error
from qatc._config import (
    QConfig,
    QConfigMapping,
    default_qat_qconfig,
    default_qconfig,
    get_default_qat_qconfig,
    get_default_qat_qconfig_mapping,
    get_default_qconfig,
    get_default_qconfig_mapping,
)
from qatc._runtime import Model, load, version

if TYPE_CHECKING:
    from qatc import quantize_fx
    from qatc._eager import convert, prepare, prepare_qat
    from qatc._modules import QuantizedModule
    from qatc._prepared import PreparedModule
    from qatc._quantize import dump, quantize
    from qatc._switches import (
        disable_fake_quant,
        disable_observer,
        enable_fake_quant,
        enable_observer,
        freeze_bn_stats,
        update_bn_stats,
    )
    from qatc.quantize_fx import convert_fx, prepare_fx, prepare_qat_fx

__version__ = version()
__all__ = [
    "Error",
    "Model",
    "PreparedModule",
    "QConfig",
    "QConfigMapping",
    "QuantizedModule",
    "convert",
    "convert_fx",
    "default_qat_qconfig",
    "default_qconfig",
    "disable_fake_quant",
    "disable_observer",
    "dump",
    "enable_fake_quant",
    "enable_observer",
    "freeze_bn_stats",
    "get_default_qat_qconfig",
    "get_default_qat_qconfig_mapping",
    "get_default_qconfig",
    "get_default_qconfig_mapping",
    "load",
    "prepare",
    "prepare_fx",
    "prepare_qat",
    "prepare_qat_fx",
    "quantize",
    "quantize_fx",
    "update_bn_stats",
]


def __getattr__(name: str) -> Any:
    if name == "quantize_fx":
        return import_module("qatc.quantize_fx")
    for module in ("_switches", "_eager", "quantize_fx", "_quantize") if name in __all__ else ():
        if found := getattr(import_module(f"qatc.{module}"), name, None):
            return found
    raise AttributeError(f"module 'qatc' has no attribute '{name}'")
