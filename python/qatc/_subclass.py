"""Gives an object of the user's a second base class, and leaves all that it had."""

from __future__ import annotations

import copy
import inspect
from typing import Any, ClassVar

from torch import nn

from qatc._state import with_computed_tensors


class Extension(nn.Module):
    """The base of what is mixed into a model's class. The result can be copied and pickled."""

    _qatc_original: ClassVar[type[nn.Module]]
    _qatc_extension: ClassVar[type[Extension]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A model that builds another of its class, as Sequential's slicing does, gets a plain one.
        self.__class__ = self._qatc_original
        type(self).__init__(self, *args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return restore, (self._qatc_original, self._qatc_extension), self.__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Extension:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), with_computed_tensors(self, memo)))
        return twin

    @classmethod
    def _qatc_members(cls, original: type[nn.Module]) -> dict[str, Any]:
        """The members of the new class. A public name of the user's wins over one of qatc's."""
        added = (name for name in dir(cls) if name[0] != "_" and not hasattr(nn.Module, name))
        return {
            name: inspect.getattr_static(original, name)
            for name in added
            if hasattr(original, name)
        }


def _extended(original: type[nn.Module], extension: type[Extension]) -> type[Extension]:
    members = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "_qatc_original": original,
        "_qatc_extension": extension,
        **extension._qatc_members(original),
    }
    metaclass: Any = type(original)
    return metaclass(original.__name__, (extension, original), members)


def extend(model: nn.Module, extension: type[Extension]) -> None:
    model.__class__ = _extended(type(model), extension)


def restore(original: type[nn.Module], extension: type[Extension]) -> Extension:
    """Pickles name this function."""
    return object.__new__(_extended(original, extension))
