"""Runs one call of a torch function as the compiler decided; see compiler/backend/sites.h."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from qatc import _expr
from qatc import _fake_quant as formulas

# An argument of an ATen op: its position, its name, and the index into it if it is a list.
Place: TypeAlias = tuple[int, str, int | None]
Fields: TypeAlias = dict[str, Any]
# What sees an operand: the number of an observer, or else a function of _fake_quant.py that needs
# none, by its name and with its other arguments.
Watcher: TypeAlias = int | list[Any]


class Rounder(Protocol):
    """What a site needs of the run that it is in. Observers go by their numbers."""

    rounding: bool

    def operand(self, observer: Watcher | None, x: Any) -> Any: ...
    def input_scale(self, observer: int) -> Tensor: ...
    def once_seen(self, observer: int, rounded: Tensor, plain: Tensor) -> Tensor: ...
    def state(self, name: str) -> Tensor: ...
    def is_live(self, batch_norm: str) -> bool: ...


@dataclass
class Site:
    # The observer of what the call gives, and whether that can be rounded for all its users.
    result: Fields | None
    name: str | None = None  # Only a site that rounds operands has one.
    in_place: bool = False
    # A list of ops, constants and arguments, which `replay` and `layer` refer to by number.
    steps: list[Fields] = field(default_factory=list)

    # The operands are rounded in one of three ways. Most sites round the function's arguments:
    operands: list[tuple[Place, Watcher]] = field(default_factory=list)
    layer: Fields | None = None
    weight: Place | None = None
    bias: Place | None = None
    # Static attention has observers for its query, key, probabilities and value:
    attention: list[int | None] | None = None
    # Any other call that rounds inside, or rearranges its weight, is this step in the end:
    replay: int | None = None

    def run(self, rounder: Rounder, function: Any, args: tuple[Any, ...], kwargs: Fields) -> Any:
        call = _Call(self, rounder, list(args), dict(kwargs))
        if self.attention is None and self.replay is None:
            result = call.with_rounded_arguments(function)
        elif rounder.rounding:
            result = call.in_steps()
        else:
            with torch.no_grad():
                call.in_steps()  # For the observers.
            return function(*args, **kwargs)
        return args[0].copy_(result) if self.in_place and result is not args[0] else result


class _Call:
    def __init__(self, site: Site, rounder: Rounder, args: list[Any], kwargs: Fields) -> None:
        self.site, self.rounder, self.args, self.kwargs = site, rounder, args, kwargs
        self.values: dict[int, Any] = {}

    def _find(self, place: Place) -> tuple[Any, Any]:
        position, name, _ = place
        if position < len(self.args):
            return self.args, position
        return self.kwargs, "input" if name == "self" and name not in self.kwargs else name

    def __getitem__(self, place: Place) -> Any:
        holder, key = self._find(place)
        value = holder.get(key) if holder is self.kwargs else holder[key]
        if place[2] is None or not isinstance(value, (list, tuple)):
            return value
        return value[place[2]] if place[2] < len(value) else None

    def __setitem__(self, place: Place, value: Any) -> None:
        if value is self[place]:
            return
        holder, key = self._find(place)
        if place[2] is not None:
            holder[key] = list(holder[key])
            holder, key = holder[key], place[2]
        holder[key] = value

    def with_rounded_arguments(self, function: Any) -> Any:
        site, target = self.site, self.args[0] if self.site.in_place else None
        for place, observer in site.operands:
            self[place] = self.rounder.operand(observer, self[place])
        if target is not None and self.args[0] is not target:
            self.args[0] = self.args[0].clone()  # Other sites may read the same rounded tensor.
        if site.layer and site.weight and self.rounder.rounding:
            bias = site.bias and self[site.bias]
            self[site.weight], bias = self.rounded_layer(site.layer, self[site.weight], bias)
            if site.bias:
                self[site.bias] = bias
        return function(*self.args, **self.kwargs)

    def in_steps(self) -> Any:
        if self.site.attention:
            return self.attend(self.site.attention, *self.args, **self.kwargs)
        if self.rounder.rounding:
            return self.value(self.site.replay)
        for step in self.site.steps:
            for operand, observer in zip(step.get("operands", ()), step.get("observers", ())):
                if isinstance(observer, int):
                    self.rounder.operand(observer, self.value(operand))
            if step.get("mean") is not None:
                self.rounder.operand(step["mean"], self.value(step["operands"][0]))
        return None

    def value(self, number: int | None) -> Any:
        if number is not None and number not in self.values:
            self.values[number] = self._compute(self.site.steps[number])
        return None if number is None else self.values[number]

    def _device(self) -> torch.device:
        flat = [*self.args, *self.kwargs.values()]
        flat += [x for each in flat if isinstance(each, (list, tuple)) for x in each]
        return next(x.device for x in flat if isinstance(x, Tensor))

    def _compute(self, step: Fields) -> Any:
        if "argument" in step:
            return self[step["argument"]]
        if "state" in step:
            return self.rounder.state(step["state"]).to(self._device())
        if "values" in step:
            values = torch.tensor([float(x) for x in step["values"].split()], dtype=torch.float64)
            return values.view(step["shape"]).to(self._device(), getattr(torch, step["dtype"]))
        operands = [
            self.rounder.operand(observer, self.value(operand))
            for operand, observer in zip(step["operands"], step["observers"])
        ]
        if "layer" in step and self.rounder.rounding:
            weight, bias = (*operands, None)[1:3]
            operands[1:] = self.rounded_layer(step["layer"], weight, bias)
            if step["layer"]["windows"]:
                return formulas.convolve_windows(*operands, *step["layer"]["windows"])
        return _expr.evaluate(step["call"], operands, _expr.in_pytorch(self._device()))

    def rounded_layer(
        self, layer: Fields, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias with which the float layer gives what the int8 one does."""
        observer, scheme = layer["input"], layer["scheme"]
        if observer is None:
            return formulas.quantize_table(weight.float(), *scheme).to(weight.dtype), bias
        plain_bias = weight.new_zeros(len(weight)) if bias is None else bias
        plain = weight.float(), plain_bias.float()
        if layer["folds"]:
            rounded = self._rounded_as_folded(layer, *plain)
        else:
            rounded = formulas.quantize_layer(*plain, self._input_scale(layer, weight), *scheme)
        new_weight = self.rounder.once_seen(observer, rounded[0].to(weight.dtype), weight)
        if rounded[1] is plain[1] or (bias is None and not layer["folds"]):
            return new_weight, bias
        return new_weight, self.rounder.once_seen(observer, rounded[1].to(weight.dtype), plain_bias)

    def _input_scale(self, layer: Fields, weight: Tensor) -> Tensor:
        return self.rounder.input_scale(layer["input"]).to(weight.device)

    def _rounded_as_folded(
        self, layer: Fields, weight: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Conversion folds a batch norm, or a gain and a shift, into the layer and then rounds.

        Here the user's code still applies those after the layer, so that its hooks and gradients
        are its own. The layer therefore gets the rounding errors, divided by the gain that follows.
        """
        gain = weight.new_ones(len(weight))
        folds = layer["folds"]
        is_live = "module" in folds[-1] and self.rounder.is_live(folds[-1]["module"])
        with torch.no_grad():
            folded = weight, bias
            for fold in folds:
                if "statistics" in fold:
                    gamma, beta, mean, variance = map(self.value, fold["statistics"])
                    factor = formulas.norm_gain(gamma, variance, fold["eps"])
                    if not is_live:
                        folded = formulas.fold(*folded, factor, beta, mean)
                else:
                    factor, shift = self.value(fold["gain"]).float(), self.value(fold["shift"])
                    folded = folded[0] * formulas.by_row(factor, weight), folded[1] * factor + shift
                gain = gain * factor.float()
        if is_live:
            return formulas.live_weight(weight, gain, *layer["scheme"]), bias
        with torch.no_grad():
            scale = self._input_scale(layer, weight)
            rounded = formulas.quantize_layer(*folded, scale, *layer["scheme"])
            inverse = torch.where(gain.abs() > 2.0**-40, gain.reciprocal(), 0)
            error = rounded[0].sub_(folded[0]).mul_(formulas.by_row(inverse, weight))
            shift = (rounded[1] - folded[1]) * inverse
        return weight + error, bias + shift

    def attend(
        self,
        observers: list[int | None],
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """scaled_dot_product_attention. It is not replayed, because training adds its dropout, and
        libraries choose between a mask and `is_causal` by the data."""
        rounded: Callable[[int | None, Tensor], Tensor] = self.rounder.operand
        query, key = rounded(observers[0], query), rounded(observers[1], key)
        value = rounded(observers[3], value)
        if enable_gqa:
            key, value = (
                x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value)
            )
        scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is None:
            weights = scores.softmax(-1)
        else:
            is_boolean = attn_mask.dtype == torch.bool
            scores = scores.masked_fill(~attn_mask, -math.inf) if is_boolean else scores + attn_mask
            # CUDA's autocast gives this op a float32 result, and its backward pass then refuses an
            # input in bfloat16.
            wide = torch.promote_types(scores.dtype, torch.float32)
            weights = torch.ops.aten._safe_softmax(scores.to(wide), -1)
        weights = rounded(observers[2], weights).to(value.dtype)
        return functional.dropout(weights, dropout_p, self.rounder.rounding) @ value
