"""Prepare and convert, under the names of torch.ao.quantization.quantize_fx."""

from __future__ import annotations

from typing import Any

from torch import nn

from qatc import _steps
from qatc._prepared import PreparedModule

__all__ = ["convert_fx", "fuse_fx", "prepare_fx", "prepare_qat_fx"]


def prepare_fx(
    model: nn.Module,
    qconfig_mapping: Any,
    example_inputs: Any = None,
    *,
    inplace: bool = False,
    **options: None,
) -> PreparedModule:
    """A copy of `model` to calibrate: run some batches through it, then convert it.

    `qconfig_mapping` is qatc's or PyTorch's QConfig or QConfigMapping, {"": qconfig}, or a config
    file. `example_inputs` are `forward`'s arguments, as a tuple or as a dict by name; later sizes
    may differ. Without them, the first call is the example. With `inplace`, it is `model` itself.
    """
    _steps.refuse_options(options)
    return _steps.prepare(
        model, qconfig_mapping, example_inputs, for_training=False, inplace=inplace
    )


def prepare_qat_fx(
    model: nn.Module,
    qconfig_mapping: Any,
    example_inputs: Any = None,
    *,
    inplace: bool = False,
    **options: None,
) -> PreparedModule:
    """A copy of `model` for quantization-aware training, in training mode. See `prepare_fx`."""
    _steps.refuse_options(options)
    return _steps.prepare(
        model, qconfig_mapping, example_inputs, for_training=True, inplace=inplace
    )


def convert_fx(prepared: nn.Module, *, inplace: bool = False, **options: Any) -> nn.Module:
    """The int8 model for the present weights and ranges. `prepared` can train on, unless `inplace`.

    It is a QuantizedModule; or, of a model that cannot be exported whole, the user's model with one
    in the place of each part that can.
    """
    options.pop("_remove_qconfig", None)
    _steps.refuse_options(options)
    return _steps.convert(prepared, inplace)


def fuse_fx(model: nn.Module, **options: None) -> nn.Module:
    """`model` as it is: preparing fuses."""
    _steps.refuse_options(options)
    return model
