"""Prepare, calibrate and convert. PyTorch traces the model, and the compiler does the rest."""

from __future__ import annotations

import copy
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, Literal, TypeAlias

import torch
from torch import nn

from qatc._bundle import Error, run_command, run_long_command
from qatc._config import QConfig, as_config_file
from qatc._modules import PreparedModule, QuantizedModule, open_prepared, to_bytes
from qatc._torch_config import read_config

Inputs: TypeAlias = torch.Tensor | Sequence[torch.Tensor] | Mapping[str, torch.Tensor]
File: TypeAlias = str | os.PathLike[str]


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="qatc-") as folder:
        yield Path(folder)


def _device_of(model: nn.Module) -> torch.device:
    return next(itertools.chain(model.parameters(), model.buffers(), [torch.empty(0)])).device


def _arguments(model: nn.Module) -> dict[str, bool]:
    """The names that `forward` takes, and whether each must be given."""
    if isinstance(model, torch.jit.ScriptModule):
        return {a.name: not a.has_default_value() for a in model.forward.schema.arguments[1:]}
    found = signature(model.forward).parameters.values()
    return {
        p.name: p.default is p.empty
        for p in found
        if p.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }


def _copy_of(model: nn.Module) -> nn.Module:
    """deepcopy refuses computed tensors, such as those of weight norm, so they are detached."""
    computed = (
        x
        for module in model.modules()
        for x in vars(module).values()
        if isinstance(x, torch.Tensor) and not x.is_leaf
    )
    return copy.deepcopy(model, {id(x): x.detach().clone() for x in computed})


def _save_float(model: nn.Module, example: Inputs, path: Path) -> list[str]:
    """Saves a trace of a copy, which leaves the model as it is. Returns flags for the compiler."""
    if isinstance(example, torch.Tensor):
        example = (example,)
    named = (
        {name: example[name] for name in _arguments(model) if name in example}
        if isinstance(example, Mapping)
        else {}
    )
    if isinstance(example, Mapping) and len(named) < len(example):
        raise Error(f"forward takes no {', '.join(example.keys() - named.keys())}")
    given = list(named.values() if named else example)
    if not given or not all(isinstance(x, torch.Tensor) for x in given):
        raise Error("example_inputs must be tensors; wrap the model so that it takes nothing else")
    if isinstance(model, torch.jit.ScriptModule):
        torch.jit.save(model, path)
    else:
        device = _device_of(model)
        tensors = [x.detach().to(device).clone() for x in given]
        inputs = (
            {"example_kwarg_inputs": dict(zip(named, tensors))}
            if named
            else {"example_inputs": tuple(tensors)}
        )
        torch.jit.save(
            torch.jit.trace(_copy_of(model).eval(), strict=False, check_trace=False, **inputs), path
        )
    return [
        f"--input-shape={','.join(map(str, x.shape))}" for x in given if all(y.dim() for y in given)
    ]


def _config_flags(model: nn.Module, config: Any, folder: Path, training: bool) -> list[str]:
    if isinstance(config, (str, os.PathLike)):
        return [f"--config={os.fspath(config)}"]
    mapping = read_config(config, model, training)
    (folder / "qconfig").write_text(json.dumps(as_config_file(mapping)))
    return [f"--config={folder / 'qconfig'}"]


def _refuse_options(options: dict[str, Any]) -> None:
    if names := [name for name, value in options.items() if value is not None]:
        raise Error(
            f"qatc cannot honour {', '.join(names)}. It needs no backend, and no help with tracing"
        )


def _prepare(model: nn.Module, config: Any, example: Inputs, training: bool) -> PreparedModule:
    with _scratch() as folder:
        flags = [
            *_config_flags(model, config, folder, training),
            folder / "model.pt",
            *_save_float(model, example, folder / "model.pt"),
        ]
        run_command(
            "prepare", *flags, *["--qat"] * training, "-o", folder / "prepared.pt", scratch=folder
        )
        return open_prepared((folder / "prepared.pt").read_bytes(), _device_of(model))


def prepare_fx(
    model: nn.Module, qconfig_mapping: Any, example_inputs: Inputs, **options: None
) -> PreparedModule:
    """A copy of `model` to calibrate: run some batches through it, then convert it.

    `qconfig_mapping` is qatc's or PyTorch's QConfig or QConfigMapping, or {"": qconfig}.
    `example_inputs` are `forward`'s tensors, in order or by name. Later sizes may differ.
    """
    _refuse_options(options)
    return _prepare(model, qconfig_mapping, example_inputs, training=False)


def prepare_qat_fx(
    model: nn.Module, qconfig_mapping: Any, example_inputs: Inputs, **options: None
) -> PreparedModule:
    """A copy of `model` for quantization-aware training, in training mode. See `prepare_fx`."""
    _refuse_options(options)
    return _prepare(model, qconfig_mapping, example_inputs, training=True)


def convert_fx(prepared: nn.Module, **options: None) -> QuantizedModule:
    """The int8 model for the present weights and ranges. `prepared` can train on."""
    _refuse_options(options)
    if isinstance(prepared, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        prepared = prepared.module
    if not hasattr(prepared, "qatc_graph"):
        raise Error("convert_fx takes the very module that prepare_fx or prepare_qat_fx gave")
    with _scratch() as folder:
        (folder / "prepared").write_bytes(to_bytes(prepared))
        run_command("convert", folder / "prepared", "-o", folder / "int8.qatc", scratch=folder)
        return QuantizedModule((folder / "int8.qatc").read_bytes())


def _inputs_in(batch: Any, model: nn.Module) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
    """What the model takes of a batch. The rest, such as labels, is left out."""
    arguments, device = _arguments(model), _device_of(model)
    if isinstance(batch, Mapping):
        names = [name for name in arguments if name in batch and name not in ("label", "labels")]
        if not names:
            raise Error(f"a batch has {', '.join(batch)}, but forward takes {', '.join(arguments)}")
        return [], {name: batch[name].to(device) for name in names}
    parts = batch if isinstance(batch, (list, tuple)) else [batch]
    return [torch.as_tensor(x).to(device) for x in parts[: max(sum(arguments.values()), 1)]], {}


def _save_batches(
    model: nn.Module, loader: Iterable[Any], folder: Path
) -> tuple[Inputs, list[object]]:
    """The first batch, and the flags that give the compiler all of them."""
    batches: list[dict[str, torch.Tensor]] = []
    for batch in loader:
        inputs, named = _inputs_in(batch, model)
        if not batches:
            example = named or inputs
        tensors = enumerate([*inputs, *named.values()])
        batches.append({f"input{i}": x.detach().cpu().clone() for i, x in tensors})
    if not batches:
        raise Error("the loader has no batches to calibrate on")
    torch.save(batches, folder / "loader")
    # Batches of different shapes cannot be cut anew, so their samples go one by one.
    are_alike = len({tuple(x.shape[1:] for x in batch.values()) for batch in batches}) == 1
    size = len(batches[0]["input0"]) if are_alike else 1
    return example, ["--calib", folder / "loader", f"--batch-size={size}"]


def _calibrate_here(model: nn.Module, loader: Iterable[Any], config: Any) -> QuantizedModule:
    """In the user's PyTorch, which may have a GPU, and one batch at a time."""
    prepared = None
    for batch in loader:
        inputs, named = _inputs_in(batch, model)
        if prepared is None:
            prepared = prepare_fx(model, config, named or inputs)
        with torch.no_grad():
            prepared(*inputs, **named)
    if prepared is None:
        raise Error("the loader has no batches to calibrate on")
    return convert_fx(prepared)


def quantize(
    model: nn.Module,
    loader: Iterable[Any],
    qconfig_mapping: Any = None,
    *,
    effort: Literal["normal", "high"] | None = None,
    max_drop: float | None = None,
    metric: Callable[[nn.Module], float] | None = None,
    write_config: File | None = None,
    report: File | None = None,
) -> QuantizedModule:
    """Prepares, calibrates on every batch of `loader`, and converts.

    A batch is a tensor, a sequence that starts with the tensors that `forward` needs, or a dict.
    `qconfig_mapping` may also be a config file. The other arguments are the command's flags of
    those names, and `metric` scores each model for `max_drop`: more is better.
    """
    if (max_drop is None) != (metric is None):
        raise Error("max_drop and metric go together: the one bounds the drop in the other")
    config = qconfig_mapping or QConfig()
    options = {
        "effort": effort,
        "max-drop": max_drop,
        "write-config": write_config,
        "report": report,
    }
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    if given in ([], ["--effort=normal"]) and not isinstance(config, (str, os.PathLike)):
        return _calibrate_here(model, loader, config)

    with _scratch() as folder:

        def score() -> float:
            assert metric
            return float(metric(QuantizedModule((folder / "try.qatc").read_bytes())))

        example, data = _save_batches(model, loader, folder)
        _save_float(model, example, folder / "model.pt")
        run_long_command(
            "quantize",
            folder / "model.pt",
            *data,
            *_config_flags(model, config, folder, training=False),
            *given,
            *(["--ask", folder / "try.qatc"] if metric else []),
            f"--output={folder / 'int8.qatc'}",
            scratch=folder,
            score=score,
        )
        return QuantizedModule((folder / "int8.qatc").read_bytes())


def dump(
    model: nn.Module | File,
    example_inputs: Inputs | None = None,
    *,
    after: str | None = None,
    format: Literal["text", "dot", "json"] = "text",
) -> str:
    """The graph of a prepared or int8 module, a file, or a float model with its example inputs."""
    with _scratch() as folder:
        flags: list[object] = [folder / "model"]
        if not isinstance(model, nn.Module):
            flags = [os.path.abspath(model)]
        elif isinstance(model, QuantizedModule):
            (folder / "model").write_bytes(model._data)
        elif example_inputs is not None:
            flags += _save_float(model, example_inputs, folder / "model")
        elif isinstance(model, torch.jit.ScriptModule):
            torch.jit.save(model, folder / "model")
        else:
            raise Error("give example_inputs, to trace the float model with")
        return run_command(
            "dump",
            *flags,
            f"--format={format}",
            *([f"--after={after}"] if after else []),
            scratch=folder,
        )
