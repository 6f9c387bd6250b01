"""The tensors of a batch that only the `**kwargs` of `forward` would take.

Calibration leaves them out. Hugging Face's tokenizers give DistilBERT `token_type_ids`, which it
never reads, so its int8 model must take and ignore them too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from qatc import _compiler
from qatc._arguments import Arguments, Signature, tensors_by_name
from qatc._rehearsal import Rehearsal, on_trial
from qatc._state import device_of
from qatc._structure import tensors_in


class _Unreadable(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("the model reads this tensor")


def _outputs(model: nn.Module, example: Arguments, more: dict[str, Any]) -> list[Any] | None:
    """None if the model fails."""
    with on_trial(model, Rehearsal()):
        values = example.on(device_of(model)).values
        try:
            result = Arguments({**values, **more}, example.positional).apply(model)
            return [x.clone() for x in tensors_in(result)]
        except Exception:
            return None


def unread_keywords(model: nn.Module, batch: Any) -> frozenset[str]:
    """Those that make no difference to the model. It warns of the others."""
    signature = Signature.of(model)
    if not signature.takes_any_keyword or not isinstance(batch, Mapping):
        return frozenset()
    example = signature.bind_batch(batch)
    left_out = {n: x for n, x in tensors_by_name(batch).items() if n not in example.values}
    expected = _outputs(model, example, {}) if left_out and not example.positional else None
    if expected is None:
        return frozenset()

    def is_unread(name: str) -> bool:
        # The model may also branch on a keyword being there, which only its results show.
        actual = _outputs(model, example, {name: left_out[name].as_subclass(_Unreadable)})
        return (
            actual is not None
            and len(actual) == len(expected)
            and all(map(torch.equal, actual, expected))
        )

    unread = frozenset(filter(is_unread, left_out))
    if read := [name for name in left_out if name not in unread]:
        _compiler.warn(
            f"the int8 model will not take {', '.join(read)}, which forward gets only through its "
            "**kwargs. Give forward an argument of each name that it needs"
        )
    return unread
