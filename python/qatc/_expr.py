"""The expressions that a .qatc file holds: how outputs nest, and calls to ATen."""

import ast
import functools
import re
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

WORDS = {"none": None, "true": True, "false": False, "inf": float("inf"), "nan": float("nan")}
Call = Callable[[str, list[Any], dict[str, Any]], Any]


def _as_python(token: re.Match[str]) -> str:
    text = token.group()
    if text.startswith("$"):
        return f"_{text[1:]}"
    # Names of ops and of arguments become strings, because some are Python's keywords.
    if text.endswith("("):
        return f"_call('{text[:-1]}', "
    return f"'{text[:-1]}' @ " if text.endswith("=") else text


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    source = re.sub(r'"(?:\\.|[^"\\])*"|\$\d+|[A-Za-z_][\w:.]*[(=]', _as_python, text)
    return ast.parse(source, mode="eval").body


def in_pytorch(device: object) -> Call:
    """Computes each op in the user's PyTorch."""
    import torch

    def call(name: str, arguments: list[Any], named: dict[str, Any]) -> Any:
        if name == "device":
            return torch.device(device)
        space, _, function = name.partition("::")
        function, _, overload = function.partition(".")
        op = getattr(getattr(getattr(torch.ops, space), function), overload or "default")
        return op(*arguments, **named)

    return call


def evaluate(text: str, operands: Sequence[Any], call: Call | None = None) -> Any:
    """The value of an expression. `call(name, arguments, named)` computes each op."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return WORDS[node.id] if node.id in WORDS else operands[int(node.id[1:])]
        if isinstance(node, ast.UnaryOp):
            return -value(node.operand)
        if isinstance(node, ast.List):
            return [value(item) for item in node.elts]
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        name, *items = (value(item) for item in node.args if not isinstance(item, ast.BinOp))
        named = {
            value(item.left): value(item.right) for item in node.args if isinstance(item, ast.BinOp)
        }
        if name == "tuple":
            return namedtuple("Outputs", named)(**named) if named else tuple(items)
        if name == "dict":
            return dict(zip(items[::2], items[1::2]))
        if name == "item":
            return items[0][items[1]]
        assert call, f"{name} is no container"
        return call(name, items, named)

    return value(_parse(text))
