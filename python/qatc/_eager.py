"""Prepare and convert, under the names of PyTorch's eager mode. They read `qconfig` attributes."""

from __future__ import annotations

import glob

from torch import nn

from qatc import _steps
from qatc._bundle import Error
from qatc._config import QConfigMapping
from qatc._prepared import PreparedModule


def _mapping_of(model: nn.Module) -> QConfigMapping:
    """A module without a qconfig has its parent's."""
    given = {path: each.qconfig for path, each in model.named_modules() if hasattr(each, "qconfig")}
    if all(qconfig is None for qconfig in given.values()):
        raise Error("no module has a qconfig; set model.qconfig = qatc.get_default_qconfig() first")
    mapping = QConfigMapping(given.pop("", None))
    for path, qconfig in given.items():
        mapping.set_module_name(glob.escape(path), qconfig)
    return mapping


def prepare(model: nn.Module, inplace: bool = False, **options: None) -> PreparedModule:
    """A copy of `model` to calibrate. It needs no stubs and no fusing, and does not mind them."""
    _steps.refuse_options(options)
    return _steps.prepare(
        model, _mapping_of(model), None, for_training=False, inplace=inplace, spare_rules=True
    )


def prepare_qat(model: nn.Module, mapping: None = None, inplace: bool = False) -> PreparedModule:
    """A copy of `model` for quantization-aware training. See `prepare`."""
    _steps.refuse_options({"mapping": mapping})
    return _steps.prepare(
        model, _mapping_of(model), None, for_training=True, inplace=inplace, spare_rules=True
    )


def convert(
    module: nn.Module,
    mapping: None = None,
    inplace: bool = False,
    remove_qconfig: bool = True,
    **options: None,
) -> nn.Module:
    """The same as `convert_fx`."""
    _steps.refuse_options({"mapping": mapping, **options})
    return _steps.convert(module, inplace)
