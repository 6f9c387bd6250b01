"""The arguments of a call of `forward`, by name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np
import torch
from torch import nn

from qatc._bundle import Error
from qatc._structure import Slot, Way, leaves, replace, tensors_in

PLAIN = (type(None), bool, int, float, str)
# With these, a Hugging Face model gives its loss too, which is no part of an int8 model.
FOR_THE_LOSS = ("label", "labels", "num_items_in_batch")


def tensors_by_name(batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The entries of a batch that could be inputs of an int8 model."""
    return {
        name: x
        for name, x in batch.items()
        if isinstance(x, torch.Tensor) and name not in FOR_THE_LOSS
    }


@dataclass
class Signature:
    names: list[str]
    positional: int  # How many of the names can be given by position.
    required: int
    rest: str  # The name of *args.
    takes_any_keyword: bool
    defaults: dict[str, Any]

    @staticmethod
    def of(module: nn.Module) -> Signature:
        if isinstance(module, torch.jit.ScriptModule):
            formals = module.forward.schema.arguments[1:]
            names, required = (
                [a.name for a in formals],
                [not a.has_default_value() for a in formals],
            )
            return Signature(names, len(names), sum(required), "args", False, {})
        every = inspect.signature(module.forward).parameters.values()
        named = [
            p for p in every if p.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        ]
        return Signature(
            [p.name for p in named],
            sum(p.kind != Parameter.KEYWORD_ONLY for p in named),
            sum(p.default is p.empty for p in named),
            next((p.name for p in every if p.kind == Parameter.VAR_POSITIONAL), "args"),
            any(p.kind == Parameter.VAR_KEYWORD for p in every),
            {p.name: p.default for p in named if isinstance(p.default, PLAIN)},
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        extra = [f"{self.rest}_{i}" for i in range(len(args) - self.positional)]
        given = dict(zip(self.names[: self.positional] + extra, args))
        if twice := given.keys() & kwargs.keys():
            raise Error(f"the argument '{twice.pop()}' is given twice")
        known = {name: kwargs[name] for name in self.names if name in kwargs}
        return Arguments({**given, **known, **kwargs}, len(args))

    def bind_example(self, example: Any) -> Arguments:
        """A sequence is the arguments in order and a mapping is them by name, where that fits."""
        if isinstance(example, Mapping):
            unknown = [name for name in example if name not in self.names]
            if not unknown or (
                self.takes_any_keyword and len(example) - len(unknown) >= self.required
            ):
                return self.bind((), example)
            if len(unknown) < len(example) or self.required != 1:
                raise Error(f"forward takes no {', '.join(map(str, unknown))}")
        elif (isinstance(example, tuple) and not hasattr(example, "_fields")) or (
            isinstance(example, (list, tuple)) and not (self.positional == 1 < len(example))
        ):
            return self.bind(example, {})
        return self.bind((example,), {})

    def bind_batch(self, batch: Any) -> Arguments:
        """What the model takes of a loader's batch. The rest, such as labels, is left out."""
        if isinstance(batch, Mapping):
            named = {n: batch[n] for n in self.names if n in batch and n not in FOR_THE_LOSS}
            if not named and self.required == 0 and self.takes_any_keyword:
                named = tensors_by_name(batch)
            if not named and self.required != 1:
                keys = ", ".join(map(str, batch))
                raise Error(f"a batch has {keys}, but forward takes {', '.join(self.names)}")
            arguments = self.bind((), named) if named else self.bind((batch,), {})
        else:
            parts = batch if isinstance(batch, (list, tuple)) else [batch]
            arguments = self.bind(parts[: max(self.required, 1)], {})
        return arguments.with_each(torch.as_tensor, np.ndarray)


@dataclass
class Arguments:
    values: dict[str, Any]  # In the order of the signature.
    positional: int  # How many of them were given by position.

    def apply(self, function: Callable[..., Any]) -> Any:
        items = list(self.values.items())
        return function(*(v for _, v in items[: self.positional]), **dict(items[self.positional :]))

    def with_each(self, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Arguments:
        return Arguments(replace(self.values, kind, change), self.positional)

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.values)

    def tensor_names(self) -> list[str]:
        ways = [way for way, leaf in leaves(self.values) if isinstance(leaf, torch.Tensor)]
        return [re.sub(r"\W", "_", "_".join(map(str, way))) for way in ways]

    def blank(self) -> Arguments:
        """A copy to keep. Floats take no room and hold no data; indices and masks stay valid."""
        return self.with_each(
            lambda x: (
                torch.zeros((), dtype=x.dtype).expand(x.shape)
                if x.is_floating_point()
                else x.detach().to("cpu", copy=True)
            )
        )

    def on(self, device: torch.device) -> Arguments:
        """A copy to run the model on, which may write into its inputs."""
        return self.with_each(
            lambda x: x.detach().to(device).clone(memory_format=torch.contiguous_format)
        )


@dataclass
class Interface:
    """How a graph's flat inputs and outputs sit in the arguments and the result of `forward`."""

    signature: Signature
    arguments: dict[str, Any]  # With slots.
    result: Any  # With slots.
    unread: frozenset[str] = frozenset()  # Keywords that the float model takes and ignores.

    def inputs(self, given: Arguments) -> list[torch.Tensor]:
        """The graph's inputs. It has all else baked in, so that must be as in the example."""
        read = {name: value for name, value in given.values.items() if name not in self.unread}
        expected, actual = self._leaves(self.arguments), self._leaves(read)
        slots = {way: leaf for way, leaf in expected.items() if isinstance(leaf, Slot)}
        if slots.keys() != {way for way, x in actual.items() if isinstance(x, torch.Tensor)}:
            found = [_spelled(way) for way, x in actual.items() if isinstance(x, torch.Tensor)]
            raise Error(
                f"the model takes the inputs {', '.join(map(_spelled, slots))}, as its example "
                f"did, but got {', '.join(found) or 'none'}. Give those, by name if need be, or "
                "prepare it with an example like this call"
            )
        for way in (expected.keys() | actual.keys()) - slots.keys():
            was, now = expected.get(way), actual.get(way)
            if was is not now and not np.array_equal(was, now):  # type: ignore[arg-type]
                raise Error(
                    f"the model was quantized with {_spelled(way)}={was!r}, not {now!r}. Prepare "
                    "it with that value, or make it a tensor"
                )
        return [actual[way] for way in slots]

    def _leaves(self, values: dict[str, Any]) -> dict[Way, Any]:
        return dict(
            leaves(
                {**values, **{n: v for n, v in self.signature.defaults.items() if n not in values}}
            )
        )


def _spelled(way: Way) -> str:
    return way[0] + "".join(f"[{key!r}]" for key in way[1:])
