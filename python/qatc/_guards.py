"""The conditions on sizes that an export assumes, and that the int8 model then checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._guards import detect_fake_mode

from qatc._structure import leaves


def _is_about_layout(condition: Any) -> bool:
    """To find its result's strides, an op asks whether extents are 0 or 1. Its values do not depend
    on the answer, and such a guard would refuse a batch of 1, or a last feature map of 1x1."""
    relation = condition.rel_op
    return relation == "!=" or (relation != "==" and condition.lts in (0, 1, 2))


class Guards:
    """Answers the conditions that need no guard without letting the export remember them. If it
    did, a later branch of the model on the same condition would get no guard either."""

    def __init__(self) -> None:
        self._in_model = False  # In its own code, and not in a torch function that it calls.
        # A size that the model has just found not to be 1, and what would make that a guard.
        self._not_one: tuple[Any, Callable[[], Any]] | None = None

    @contextmanager
    def in_model(self, inputs: tuple[torch.Tensor, ...]) -> Iterator[None]:
        shapes = detect_fake_mode(inputs).shape_env
        shapes.evaluate_expr = partial(self._evaluate, shapes, shapes.evaluate_expr)
        self._in_model = True
        try:
            yield
            self._settle()
        finally:
            self._in_model = False

    @contextmanager
    def in_call(self, function: Any, args: tuple[Any, ...]) -> Iterator[None]:
        # `if n != 1: x = x.expand(n, -1)` only spares a call that would change nothing.
        if self._not_one and function is torch.Tensor.expand:
            sizes = [x.node.expr for _, x in leaves(args) if isinstance(x, torch.SymInt)]
            self._not_one = None if self._not_one[0] in sizes else self._not_one
        if function.__name__ not in ("size", "__get__"):  # These may find that call's arguments.
            self._settle()
        outer, self._in_model = self._in_model, False
        try:
            yield
        finally:
            self._in_model = outer

    def _settle(self) -> None:
        if self._not_one:
            (_, assume), self._not_one = self._not_one, None
            assume()

    def _evaluate(self, shapes: Any, evaluate: Any, expr: Any, *args: Any, **kwargs: Any) -> Any:
        self._settle()
        assume = partial(evaluate, expr, *args, **kwargs)
        if not getattr(expr, "is_Relational", False):
            return assume()
        with shapes.suppress_guards():
            answer = assume()
        holds = expr if answer else expr.negated
        if self._in_model and holds.rel_op == "!=" and holds.rhs == 1:
            self._not_one = holds.lhs, assume
        elif self._in_model or not _is_about_layout(holds):
            return assume()
        return answer
