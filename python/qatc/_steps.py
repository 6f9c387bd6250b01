"""Prepare and convert, behind both of their public spellings."""

from __future__ import annotations

import json
import os
from typing import Any

import torch
from torch import nn

from qatc import _compiler, _traced
from qatc._arguments import Arguments, Signature
from qatc._bundle import Error
from qatc._config import as_config_file, with_static_default
from qatc._generation import GeneratingModule, can_generate
from qatc._modules import PartlyQuantized, QuantizedModule
from qatc._prepared import PreparedModule, Snapshot
from qatc._samples import KeptSamples
from qatc._subclass import extend
from qatc._torch_config import read_config


def refuse_options(options: dict[str, Any]) -> None:
    if names := [name for name, value in options.items() if value is not None]:
        raise Error(
            f"qatc cannot honour {', '.join(names)}. It needs no backend, and no help with tracing"
        )


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside those of torch.compile and of data parallelism."""
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def config_of(config: Any, model: nn.Module, for_training: bool) -> dict[str, Any]:
    """Any kind of config, as the contents of a config file."""
    if not isinstance(config, (str, os.PathLike)):
        return as_config_file(read_config(config, model, for_training))
    with _compiler.scratch() as folder:
        return json.loads(_compiler.run(folder, "settings", f"--config={os.path.abspath(config)}"))


def prepare(
    model: nn.Module,
    config: Any,
    example: Any,
    *,
    for_training: bool,
    inplace: bool,
    spare_rules: bool = False,
    is_private: bool = False,
) -> PreparedModule:
    """The result `is_private` if it is converted before the user could load a state into it.
    `config` is then the contents of a config file."""
    given, model = model, unwrapped(model)
    if any(isinstance(each, PreparedModule) for each in model.modules()):
        raise Error("the model is prepared already; convert it, or start from the float model")
    settings = dict(config) if is_private else config_of(config, model, for_training)
    if example is not None and not isinstance(example, Arguments):
        example = Signature.of(model).bind_example(example)
    if _traced.is_needed_for(model):
        if example is None or inplace:
            raise Error(
                "this model has to be traced, which takes example_inputs and makes a copy. Use "
                "prepare_fx or prepare_qat_fx so, or give an nn.Module on PyTorch 2.13 or later"
            )
        if not is_private:  # A graph cannot change its observers for those of a stored state.
            settings = {**with_static_default(settings), "effort": "low"}
        return _traced.prepare(model, settings, example, for_training)

    from qatc import _own_module  # An older PyTorch lacks what this imports.
    from qatc._capture import Settings

    outputs = settings.pop("outputs", [])
    prepared = _own_module.prepare(
        model, Settings(settings, for_training, spare_rules), outputs, example, inplace
    )
    return given if inplace else prepared


def _int8(
    snapshot: Snapshot, samples: KeptSamples | None, config: dict[str, Any] | None
) -> QuantizedModule:
    with _compiler.scratch() as folder:
        flags = []
        if samples and samples.batches:
            samples.save(folder / "samples")
            (folder / "qconfig").write_text(json.dumps(config))
            flags = ["--samples=samples", "--config=qconfig"]
        closeness = snapshot.pack(folder, "int8.qatc", *flags)
        int8 = QuantizedModule((folder / "int8.qatc").read_bytes())
        int8.closeness = closeness or None
        return int8


def with_generate(int8: QuantizedModule, model: nn.Module) -> QuantizedModule:
    return GeneratingModule.of(int8, model) if int8._interface and can_generate(model) else int8


def convert(
    prepared: nn.Module,
    inplace: bool,
    samples: dict[str, KeptSamples] | None = None,
    config: dict[str, Any] | None = None,
) -> nn.Module:
    """A part that has `samples` is fitted to them as `config` says, and checked on them."""
    prepared = unwrapped(prepared)
    if isinstance(prepared, torch.jit.ScriptModule) and hasattr(prepared, "qatc_graph"):
        prepared, inplace = _traced.open_prepared(prepared.save_to_buffer()), False
    if not isinstance(prepared, PreparedModule):
        inner = [
            path for path, each in prepared.named_modules() if isinstance(each, PreparedModule)
        ]
        raise Error(
            "convert takes the very module that prepare gave"
            + (f", which here is the submodule '{inner[0]}'" if inner else "")
        )
    parts = {
        path: _int8(snapshot, (samples or {}).get(path), config)
        for path, snapshot in prepared._qatc_snapshots().items()
    }
    if not isinstance(prepared, _traced.GraphModule):
        for path, part in parts.items():
            part._stand_in_for(
                prepared.get_submodule(path), prepared.qatc.parts[path].capture.interface
            )
    if "" not in parts:
        model = prepared._qatc_with_parts(parts, inplace)
        extend(model, PartlyQuantized)
        return model.eval()
    whole = with_generate(parts[""], prepared)
    if not inplace:
        return whole
    prepared.__class__ = type(whole)
    prepared.__dict__ = dict(vars(whole))
    return prepared
