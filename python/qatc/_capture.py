"""From a module and its example to the compiler's sites in it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from qatc import _calls, _compiler
from qatc._arguments import PLAIN, Arguments, Interface
from qatc._bundle import Error
from qatc._export import NotCaptured, Sizes, cause_of, export
from qatc._rehearsal import Cut, on_trial
from qatc._run import Run, Simulated, SiteMap, Switches
from qatc._sites import Site
from qatc._state import device_of

ARCHIVE = "model.pt2"


@dataclass
class Settings:
    config: dict[str, Any]  # As in a config file, but for "outputs", which is `cut`.
    for_training: bool
    spare_rules: bool = False  # A rule may match no layer.
    cut: Cut | None = None


@dataclass
class Capture:
    """All that depends on the lines of the user's code. It is never stored."""

    graph: str
    sites: SiteMap
    observers: list[dict[str, Any]]
    interface: Interface
    methods: set[str]
    layers: int
    used_rules: list[int]
    has_wide_values: bool
    baked_in: dict[str, Any]

    def __deepcopy__(self, memo: dict[int, Any]) -> Capture:
        return self

    def is_outdated(self, module: nn.Module) -> bool:
        """Whether the module has changed, other than in its values, since it was exported."""
        now = _baked_in(module)
        return any(repr(now.get(key, value)) != repr(value) for key, value in self.baked_in.items())


def _baked_in(module: nn.Module) -> dict[str, Any]:
    """What a graph holds as constants: plain attributes, and the names and shapes of the state."""
    found: dict[str, Any] = {}
    state = []
    for path, part in module.named_modules():
        if f"{path}.".startswith("qatc."):
            continue
        for name, value in vars(part).items():
            if isinstance(value, PLAIN) and name != "training" and not name.startswith("_"):
                found[f"{path}.{name}"] = value
        tensors = {**part._parameters, **part._buffers}
        state += [(path, name, tuple(x.shape)) for name, x in tensors.items() if x is not None]
    return {**found, "state": sorted(state)}


def _widened(example: Arguments) -> Arguments | None:
    """Export would fix a batch of 1. The batch is the first axis, or the second of a sequence."""
    first = next((x for x in example.tensors() if x.dim()), torch.empty(2))
    axis = 0 if len(first) < 2 else 1
    if axis == 1 and not (first.dim() in (2, 3) and first.size(1) == 1):
        return None

    def widen(x: torch.Tensor) -> torch.Tensor:
        if x.dim() <= axis or x.size(axis) != first.size(axis):
            return x
        return torch.cat([x, x], axis) if x.size(axis) else x.new_zeros(2, *x.shape[1:])

    return example.with_each(widen)


def _filled(example: Arguments) -> Arguments | None:
    """Export would fix an extent of 0 too, as that of a cache on the first step."""

    def fill(x: torch.Tensor) -> torch.Tensor:
        return x if x.numel() else x.new_zeros([n or 2 for n in x.shape])

    return None if all(x.numel() for x in example.tensors()) else example.with_each(fill)


def _attempts(example: Arguments) -> Iterator[tuple[Arguments, Sizes]]:
    """From the graph that takes the most shapes to the one that takes the example's alone."""
    widened = _widened(example)
    for sizes in (Sizes(), Sizes(past_one=False)):
        for arguments in filter(None, (_filled(widened or example), widened, example)):
            yield arguments, sizes
    yield example, Sizes(dynamic=False)


class _DryRun:
    """Finds the sites that the module misses when it runs eagerly."""

    def __init__(self, model: nn.Module, sites: SiteMap) -> None:
        self.run = Run(model, sites, (), Switches(for_training=False))

    def enter(self, path: str, module: nn.Module, parent: Any) -> _calls.Visit:
        if parent:
            return parent.inner(path, module)
        return Simulated(self, self.run.switches, self.run, self.run.map.root)

    def missed(self, model: nn.Module, path: str, example: Arguments, cut: Cut | None) -> list[str]:
        module = model.get_submodule(path)
        with on_trial(model, self):
            arguments = example.on(device_of(module))

            def call() -> Any:
                return (
                    cut.run(module, lambda: arguments.apply(module))
                    if cut
                    else arguments.apply(module)
                )

            try:
                call() if path else _calls.visit_while(self.enter("", module, None), call)
            except Exception as error:
                raise NotCaptured(cause_of(error, path), for_sizes=True) from None
        return self.run.missed()


def capture(
    model: nn.Module, path: str, examples: Sequence[Arguments], settings: Settings, folder: Path
) -> Capture:
    """One graph for all the examples. Its archive is left in `folder`. Raises NotCaptured."""
    causes: list[str] = []
    for arguments, sizes in _attempts(examples[0]):
        if sizes.dynamic and len(causes) > len(set(causes)):
            continue  # Other assumptions have made no difference, and an export takes seconds.
        try:
            found = _capture(model, path, [arguments, *examples], sizes, settings, folder)
        except NotCaptured as failure:
            if not failure.for_sizes:
                raise
            causes.append(str(failure))
            continue
        if not sizes.dynamic:
            _compiler.warn(
                f"the int8 model will take the example's sizes alone. With others, {causes[0]}"
            )
        return found
    raise NotCaptured(causes[-1], for_sizes=True)


def _capture(
    model: nn.Module,
    path: str,
    examples: Sequence[Arguments],
    sizes: Sizes,
    settings: Settings,
    folder: Path,
) -> Capture:
    recorder, interface = export(model, path, examples[0], settings.cut, sizes, folder / ARCHIVE)
    try:
        inputs = [interface.inputs(example) for example in examples]
    except Error:
        raise NotCaptured(f"{path}: its calls differ in more than sizes", for_sizes=False) from None
    shapes = [tuple(x.shape for x in each) for each in inputs if each[0].shape[:1] != (0,)]
    (folder / "shapes").write_text(json.dumps(sorted(set(shapes) - set(shapes[:1]))))
    (folder / "qconfig").write_text(json.dumps(settings.config))
    answer = json.loads(
        _compiler.run(
            folder,
            "sites",
            ARCHIVE,
            "--config=qconfig",
            *["--qat"] * settings.for_training,
            *["--spare-rules"] * (settings.spare_rules or bool(path)),
            "--also=shapes",
        )
    )
    if "refused" in answer:
        raise NotCaptured(answer["refused"], answer["for_sizes"])
    sites = {int(number): Site(**fields) for number, fields in answer["sites"].items()}
    for scope in (scope for scopes in recorder.scopes.values() for scope in scopes):
        scope.calls = {
            name: lines
            for name, lines in scope.calls.items()
            if any(number in sites for numbers in lines.values() for number in numbers)
        }
    site_map = SiteMap(recorder.root, recorder.scopes, sites)
    if missed := _DryRun(model, site_map).missed(model, path, examples[0], settings.cut):
        raise NotCaptured(f"{missed[0]}: it runs only while the model is exported", for_sizes=False)
    return Capture(
        answer["graph"],
        site_map,
        answer["observers"],
        interface,
        recorder.methods,
        answer["layers"],
        answer["used_rules"],
        answer["has_wide_values"],
        _baked_in(model.get_submodule(path)),
    )
