"""All the steps in one call, and dumps."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from qatc import _compiler, _steps, _traced
from qatc._arguments import Arguments, Interface, Signature
from qatc._bundle import Error, File
from qatc._config import QConfig
from qatc._generation import with_decoder_inputs, without_cache
from qatc._modules import QuantizedModule, int8_parts
from qatc._prepared import PreparedModule
from qatc._samples import KeptSamples
from qatc._state import device_of
from qatc._structure import tensors_in


def _batches(model: nn.Module, loader: Iterable[Any]) -> tuple[Iterator[Arguments], frozenset[str]]:
    """What the model takes of each batch, and the keywords in them that it would ignore."""
    batches = (with_decoder_inputs(model, batch) for batch in loader)
    first = next(batches, None)
    if first is None:
        raise Error("the loader has no batches to calibrate on")
    arguments = map(Signature.of(model).bind_batch, itertools.chain([first], batches))
    if _traced.is_needed_for(model):
        return arguments, frozenset()

    from qatc._keywords import unread_keywords  # An older PyTorch lacks what this imports.

    with without_cache(model):
        return arguments, unread_keywords(model, first)


def _save_float(
    model: nn.Module, example: Arguments, config: dict[str, Any], folder: Path
) -> tuple[list[str], Interface | None]:
    """Writes the float model and its config. Returns the arguments that give the compiler both."""
    if _traced.is_needed_for(model):
        (folder / "qconfig").write_text(json.dumps(config))
        return ["model.pt", *_traced.save_float(model, example, folder / "model.pt")], None

    from qatc._capture import ARCHIVE, Settings  # An older PyTorch lacks what these import.
    from qatc._parts import capture_whole
    from qatc._rehearsal import Cut

    cut = Cut.of(model, config["outputs"], example) if config.get("outputs") else None
    settings = Settings({**config, "outputs": [], "effort": "normal"}, False, cut=cut)
    with without_cache(model):
        interface = capture_whole(model, example, settings, folder).interface
    (folder / "qconfig").write_text(json.dumps({**config, "outputs": []}))
    return [ARCHIVE], interface


def _keep_inputs(prepared: PreparedModule, stack: ExitStack) -> dict[str, KeptSamples]:
    """What each part is called with, by its path, for as long as `stack` lasts."""
    parts = {} if isinstance(prepared, _traced.GraphModule) else prepared.qatc.parts
    interfaces = {path: part.capture.interface for path, part in parts.items()} or {"": None}
    kept = {path: KeptSamples() for path in interfaces}

    def keep(path: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        interface = interfaces[path]
        # These calls are none of the model's sites. A batch that calibrates it may be unlike the
        # example in ways that the graph cannot follow.
        with torch._C.DisableTorchFunction(), suppress(Error):
            if interface:
                kept[path].add(interface.inputs(interface.signature.bind(args, kwargs)))
            else:
                kept[path].add(tensors_in([args, kwargs]))

    for path in kept:
        module = prepared.get_submodule(path)
        stack.enter_context(module.register_forward_pre_hook(partial(keep, path), with_kwargs=True))
    return kept


def _calibrate_here(model: nn.Module, loader: Iterable[Any], config: dict[str, Any]) -> nn.Module:
    """In the user's PyTorch, which may have a GPU, and one batch at a time."""
    (batches, unread), device = _batches(model, loader), device_of(model)
    first = next(batches)
    with without_cache(model):
        prepared = _steps.prepare(
            model, config, first, for_training=False, inplace=False, is_private=True
        )

    def moved(x: torch.Tensor) -> torch.Tensor:
        # A traced model has had its half precision widened.
        is_widened = isinstance(prepared, _traced.GraphModule) and x.is_floating_point()
        return x.to(device, torch.float32 if is_widened else x.dtype, copy=True)

    with ExitStack() as stack:
        kept = _keep_inputs(prepared, stack)
        for batch in itertools.chain([first], batches):
            with torch.no_grad():
                batch.with_each(moved).apply(prepared)
    int8 = _steps.convert(prepared, False, kept, config)
    if isinstance(int8, QuantizedModule) and int8._interface:
        int8._interface.unread = unread
    return int8


def _save_batches(batches: list[Arguments], interface: Interface | None, folder: Path) -> list[str]:
    """Returns the flags that give the compiler all of them."""

    def named(batch: Arguments) -> dict[str, torch.Tensor]:
        if interface:
            return {f"input{i}": x for i, x in enumerate(interface.inputs(batch))}
        parts = enumerate(batch.values.items())
        return {f"input{i}" if i < batch.positional else name: x for i, (name, x) in parts}

    torch.save([named(batch) for batch in batches], folder / "loader")
    return ["--calib=loader", "--saved-batches"]


def quantize(
    model: nn.Module,
    loader: Iterable[Any],
    qconfig_mapping: Any = None,
    *,
    effort: Literal["low", "normal", "high"] | None = None,
    max_drop: float | None = None,
    metric: Callable[[nn.Module], float] | None = None,
    write_config: File | None = None,
    report: File | None = None,
) -> nn.Module:
    """Prepares, calibrates on every batch of `loader`, fits, converts, and checks the result.

    A batch is a tensor, a sequence that starts with the arguments that `forward` needs, or a dict.
    `qconfig_mapping` may also be a config file. The other arguments are the command's flags of
    those names, and `metric` scores each model for `max_drop`: more is better.
    """
    if (max_drop is None) != (metric is None):
        raise Error("max_drop and metric go together: the one bounds the drop in the other")
    model, qconfig_mapping = _steps.unwrapped(model), qconfig_mapping or QConfig()
    options = {
        "effort": effort,
        "max-drop": max_drop,
        "write-config": write_config and os.path.abspath(write_config),
        "report": report and os.path.abspath(report),
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    config = _steps.config_of(qconfig_mapping, model, for_training=False)
    config["effort"] = effort or config.get("effort", "normal")
    is_file = isinstance(qconfig_mapping, (str, os.PathLike))
    if flags in ([], ["--effort=low"], ["--effort=normal"]) and not is_file:
        return _calibrate_here(model, loader, config)

    arguments, unread = _batches(model, loader)
    batches = [batch.with_each(lambda x: x.detach().cpu().clone()) for batch in arguments]
    with _compiler.scratch() as folder:
        (file, *_), interface = _save_float(model, batches[0], config, folder)
        if interface:
            interface.unread = unread

        def load(name: str) -> QuantizedModule:
            int8 = QuantizedModule((folder / name).read_bytes())
            return (
                _steps.with_generate(int8._stand_in_for(model, interface), model)
                if interface
                else int8
            )

        closeness: dict[str, Any] = {}
        _compiler.run(
            folder,
            "quantize",
            file,
            "--config=qconfig",
            *_save_batches(batches, interface, folder),
            *flags,
            *(["--ask=try.qatc"] if metric else []),
            "--output=int8.qatc",
            verbose=True,
            answer=(lambda: float(metric(load("try.qatc")))) if metric else None,
            closeness=closeness,
        )
        if write_config and interface and config.get("outputs"):  # The compiler got the cut model.
            written = json.loads(Path(write_config).read_bytes())
            Path(write_config).write_text(
                json.dumps({**written, "outputs": config["outputs"]}, indent=2)
            )
        result = load("int8.qatc")
        result.closeness = closeness
        return result


def dump(
    model: nn.Module | File,
    example_inputs: Any = None,
    *,
    after: str | None = None,
    format: Literal["text", "dot", "json"] = "text",
) -> str:
    """The graph of a prepared or int8 module, a file, or a float model with its example inputs.

    Of a model in several parts, it is their graphs one after another.
    """
    with _compiler.scratch() as folder:

        def of_file(*arguments: str) -> str:
            options = [f"--format={format}", *([f"--after={after}"] if after else [])]
            return _compiler.run(folder, "dump", *arguments, *options)

        def of_bytes(data: bytes) -> str:
            (folder / "model").write_bytes(data)
            return of_file("model")

        def of_snapshot(snapshot: Any) -> str:
            snapshot.pack(folder, "model")
            return of_file("model")

        if not isinstance(model, nn.Module):
            return of_file(os.path.abspath(model))
        model = _steps.unwrapped(model)
        if isinstance(model, PreparedModule):
            graphs = [of_snapshot(each) for each in model._qatc_snapshots().values()]
        elif parts := int8_parts(model):
            graphs = [of_bytes(part._data) for part in parts.values()]
        elif example_inputs is not None:
            example = Signature.of(model).bind_example(example_inputs)
            config = _steps.config_of(QConfig(), model, for_training=False)
            return of_file(*_save_float(model, example, config, folder)[0])
        elif isinstance(model, torch.jit.ScriptModule):
            return of_bytes(model.save_to_buffer())
        else:
            raise Error("give example_inputs, to export the float model with")
    return f"[{','.join(graphs)}]" if format == "json" and len(graphs) > 1 else "\n".join(graphs)
