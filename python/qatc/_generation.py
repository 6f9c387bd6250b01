"""`generate` for int8 models.

The user's own `generate` runs, on a copy of the model that has no weights and whose `forward` is
the int8 model. That keeps no cache of keys and values, so each step reads the whole text again.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from qatc import _compiler
from qatc._bundle import Error
from qatc._modules import QuantizedModule
from qatc._prepared import PreparedModule
from qatc._runtime import load
from qatc._state import copy_of
from qatc._structure import Slot, fill
from qatc._subclass import Extension, extend

# What Hugging Face's `generate` passes that follows from the tokens and their mask.
IMPLIED = ("cache_position", "position_ids", "decoder_position_ids")
CALIBRATION_TOKENS = 32


def can_generate(model: nn.Module) -> bool:
    return (
        callable(getattr(model, "generate", None))
        and getattr(model, "can_generate", lambda: True)()
    )


def _is_encoder_decoder(model: nn.Module) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


@contextmanager
def without_cache(model: nn.Module) -> Iterator[None]:
    """A Hugging Face decoder would otherwise give all its keys and values as outputs."""
    configs = {id(each.config): each.config for each in model.modules() if hasattr(each, "config")}
    caching = [config for config in configs.values() if getattr(config, "use_cache", None) is True]
    try:
        for config in caching:
            config.use_cache = False
        yield
    finally:
        for config in caching:
            config.use_cache = True


def _special_token(model: nn.Module, name: str) -> int | None:
    configs = (model.generation_config, model.config)
    return next((x for each in configs if (x := getattr(each, name, None)) is not None), None)


def with_decoder_inputs(model: nn.Module, batch: Any) -> Any:
    """A decoder calibrates on the batch's labels, or else on the model's own text."""
    # One that generates no text makes its own inputs, as in DETR and in BART's classifier.
    if not (_is_encoder_decoder(model) and can_generate(model)):
        return batch
    if not isinstance(batch, Mapping):
        if isinstance(batch, (list, tuple)) and len(batch) > 1:
            return batch
        batch = {model.main_input_name: batch if isinstance(batch, Tensor) else batch[0]}
    if {"decoder_input_ids", "decoder_inputs_embeds"} & batch.keys():
        return batch
    source = {
        name: torch.as_tensor(batch[name]).to(model.device)
        for name in (model.main_input_name, "attention_mask")
        if name in batch
    }
    first = _special_token(model, "decoder_start_token_id")
    if first is None:
        raise Error(
            "the model's config has no decoder_start_token_id; set it, or put decoder_input_ids "
            "in each batch"
        )
    start = torch.full((len(source[model.main_input_name]), 1), first)
    if "labels" in batch:
        labels = torch.as_tensor(batch["labels"]).cpu()[:, :-1]
        padding = _special_token(model, "pad_token_id")
        text = labels.masked_fill(labels < 0, first if padding is None else padding)
    else:
        text = model.generate(
            **source, max_new_tokens=CALIBRATION_TOKENS, num_beams=1, do_sample=False
        ).cpu()
    return {**batch, "decoder_input_ids": torch.cat([start, text if text.size(1) else start], 1)}


class GeneratingModule(QuantizedModule):
    """An int8 model that has the `generate` of its float one. Pickles name this class."""

    _weightless: nn.Module

    @staticmethod
    def of(int8: QuantizedModule, model: nn.Module) -> GeneratingModule:
        nothing = {
            id(x): nn.Parameter(torch.full((), math.nan).expand(x.shape), requires_grad=False)
            for x in model.parameters()
        }
        weightless = copy_of(model, nothing).cpu().eval()
        if isinstance(weightless, PreparedModule):
            weightless = weightless._qatc_with_parts({}, inplace=True)
        for layer in list(weightless.modules())[1:]:
            if next(layer.parameters(), None) is not None:
                layer.register_forward_pre_hook(refuse_call)
        result = object.__new__(GeneratingModule)
        shared = {
            name: getattr(weightless, name)
            for name in ("config", "generation_config")
            if hasattr(weightless, name)
        }
        result.__dict__.update(vars(int8), _weightless=weightless, **shared)
        return result

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        model = copy.copy(self._weightless)
        step: Callable[..., Any] = self
        if hasattr(model, "can_generate"):
            model.generation_config, kwargs = self.generation_config, {**kwargs, "use_cache": False}
            step = _EncoderDecoder(self) if _is_encoder_decoder(model) else _Decoder(self)
        extend(model, _OnInt8)
        model.__dict__["_qatc_step"] = step
        return model.generate(*args, **kwargs)


def refuse_call(layer: nn.Module, _args: Any) -> None:
    """Pickles name this function."""
    raise Error(
        f"generate calls one {type(layer).__name__} by itself, but the int8 model runs only as a "
        "whole. Quantize the modules that generate calls, one by one, and put them in their places"
    )


class _OnInt8(Extension):
    @classmethod
    def _qatc_members(cls, original: type[nn.Module]) -> dict[str, Any]:
        @functools.wraps(original.forward)
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self._qatc_step(*args, **kwargs)

        return {"forward": forward, "get_encoder": lambda self: _Carrier(self.main_input_name)}


class _Carrier(nn.Module):
    """Stands in for an encoder, and gives its input. `generate` repeats that for each beam, and
    hands it to `forward`, where the whole int8 model runs."""

    def __init__(self, main_input_name: str) -> None:
        super().__init__()
        self.main_input_name = main_input_name

    def forward(self, **inputs: Any) -> dict[str, Tensor]:
        return {"last_hidden_state": inputs[self.main_input_name]}


class _Decoder:
    """`forward` for Hugging Face's `generate`: the logits of the last token of each text."""

    tokens, mask = "input_ids", "attention_mask"

    def __init__(self, int8: GeneratingModule) -> None:
        assert int8._interface
        self.int8, self.interface = int8, int8._interface
        self.names = [name for name, x in self.interface.arguments.items() if isinstance(x, Slot)]

    def __call__(self, **given: Any) -> Any:
        for name, value in given.items():
            is_lost = isinstance(value, Tensor) and name not in (
                *self.names,
                *IMPLIED,
                self.mask,
                "attention_mask",
            )
            if is_lost or (value is True and name.startswith("output_")):
                raise Error(f"the int8 model cannot generate with {name}; leave that out")
        tokens, mask = given[self.tokens], given.get(self.mask)
        if mask is None or mask.all():
            return self._last(given, tokens)
        # The graph counts positions from the first token, so padding on the left must go.
        results = [
            self._last(
                {
                    name: x[row, None]
                    for name, x in given.items()
                    if isinstance(x, Tensor) and x.dim() > 1
                },
                tokens[row, None, mask[row].bool()],
            )
            for row in range(len(tokens))
        ]
        results[0]["logits"] = torch.cat([each["logits"] for each in results])
        return results[0]

    def _last(self, given: dict[str, Any], tokens: Tensor) -> Any:
        last = tokens.size(1) - 1
        # A model takes another path for one token than for several. Later ones are not seen.
        tokens = tokens.repeat(1, 2) if last == 0 else tokens
        positions = torch.arange(tokens.size(1)).expand(tokens.shape)
        inputs = {
            **given,
            self.tokens: tokens,
            self.mask: torch.ones_like(tokens),
            "position_ids": positions,
        }
        if missing := [name for name in self.names if inputs.get(name) is None]:
            raise Error(f"the model was quantized with {missing[0]}, so generate needs that too")
        result = fill(self.interface.result, self._run({name: inputs[name] for name in self.names}))
        result["logits"] = result["logits"][:, last, None]
        return result

    def _run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        return self.int8._run(self.int8._loaded(), *inputs.values())


class _EncoderDecoder(_Decoder):
    """All that does not depend on the text so far runs once for each source, not for each token."""

    tokens, mask = "decoder_input_ids", "decoder_attention_mask"

    def __init__(self, int8: GeneratingModule) -> None:
        super().__init__(int8)
        self.main = int8._weightless.main_input_name
        self.fixed = [name for name in self.names if not name.startswith("decoder_")]
        with _compiler.scratch() as folder:
            (folder / "whole").write_bytes(int8._data)
            fixed = ",".join(str(self.names.index(name)) for name in self.fixed)
            _compiler.run(folder, "split", "whole", "first.qatc", "second.qatc", f"--fixed={fixed}")
            self.first, self.second = (
                load(folder / name, threads=torch.get_num_threads())
                for name in ("first.qatc", "second.qatc")
            )
        self.source: list[Tensor] = []
        self.encoded: list[Tensor] = []

    def __call__(self, encoder_outputs: Any = None, **given: Any) -> Any:
        if encoder_outputs is not None:
            if type(encoder_outputs) is not dict:
                raise Error(
                    f"the int8 model has its own encoder; give {self.main}, not encoder_outputs"
                )
            given[self.main] = encoder_outputs["last_hidden_state"]
        if "attention_mask" in self.names and given.get("attention_mask") is None:
            source = given[self.main]
            given["attention_mask"] = torch.ones(len(source), source.size(-1), dtype=torch.long)
        return super().__call__(**given)

    def _run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        source = [inputs.pop(name) for name in self.fixed]
        if not self.source or not all(map(torch.equal, source, self.source)):
            self.source, self.encoded = source, self.int8._run(self.first, *source)
        return self.int8._run(self.second, *inputs.values(), *self.encoded)
