"""Runs .qatc files through the runtime's C API. ctypes releases the GIL for each call."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Relative, because the package qatc_runtime has these three files too.
from ._bundle import RUNTIME, Error
from ._expr import evaluate, in_pytorch

MAX_RANK = 8
HEADER_BYTES = 16  # Of a file. They end in the checksum of the rest.
DTYPES = [np.dtype(name) for name in ("f4", "f8", "u1", "i1", "i4", "i8", "?", "c8")]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("data", c_void_p),
    )

    @staticmethod
    def of(array: NDArray[Any]) -> _Tensor:
        if array.ndim > MAX_RANK:
            raise Error(f"the shape {array.shape} has more than {MAX_RANK} axes")
        return _Tensor(DTYPES.index(array.dtype), array.ndim, array.shape, array.ctypes.data)

    def empty(self) -> NDArray[Any]:
        return np.empty(self.shape[: max(self.rank, 0)], DTYPES[self.dtype])


_FALLBACK = ctypes.CFUNCTYPE(
    c_void_p, c_void_p, c_char_p, POINTER(_Tensor), c_size_t, POINTER(_Tensor)
)


class _Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("threads", c_int32),
        ("max_plans", c_int32),
        ("isa", c_char_p),
        ("image_mean", POINTER(c_float)),
        ("image_std", POINTER(c_float)),
        ("image_channels", c_size_t),
        ("fallback", _FALLBACK),
        ("fallback_user", c_void_p),
    )


_library = ctypes.CDLL(str(RUNTIME))
for _name in ("version", "last_error", "input", "output", "output_structure"):
    getattr(_library, f"qatc_{_name}").restype = c_char_p
_kept = threading.local()  # What the fallback has handed to the runtime.


def version() -> str:
    return _library.qatc_version().decode()


def _check(status: int) -> None:
    if status != 0:
        raise Error(_library.qatc_last_error().decode(errors="replace"))


def _in_pytorch(text: str, operands: list[NDArray[Any] | int]) -> NDArray[Any]:
    try:
        import torch
    except ImportError:
        raise Error(
            f"it needs {text.split('(')[0]}; install PyTorch, or quantize with --standalone"
        ) from None

    values = [x if isinstance(x, int) else torch.from_numpy(x) for x in operands]
    return (
        evaluate(text, values, in_pytorch("cpu")).resolve_conj().resolve_neg().contiguous().numpy()
    )


@_FALLBACK  # type: ignore[untyped-decorator]
def _fallback(_user: int, call: bytes, operands: Any, count: int, result: Any) -> int | None:
    try:
        values: list[NDArray[Any] | int] = []
        for operand in operands[:count]:
            array = operand.empty()
            ctypes.memmove(array.ctypes.data, operand.data, array.nbytes)
            values.append(int(array) if operand.rank < 0 else array)
        _kept.result = _in_pytorch(call.decode(), values)
        result[0] = _Tensor.of(_kept.result)
    except BaseException as error:  # None may cross into C.
        _kept.message = ctypes.create_string_buffer((str(error) or repr(error)).encode())
        return ctypes.addressof(_kept.message)
    return None


class _OpenFile:
    """Gives a model's file again for a pickle, though its name is gone, and holds no copy of it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._header = os.pread(self._descriptor, HEADER_BYTES, 0)

    def __call__(self) -> bytes:
        data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        if not data.startswith(self._header):
            raise Error(f"{self._path} has changed since it was loaded; load it again")
        return data


class Model:
    """An int8 model on NumPy arrays. Make one with `load`. Threads may call it at once."""

    def __init__(
        self, handle: c_void_p, read: Callable[[], bytes], options: dict[str, Any]
    ) -> None:
        self._handle, self._read, self._options = handle, read, options
        # Not at exit, when other threads may still be running it.
        weakref.finalize(self, _library.qatc_free, handle).atexit = False  # type: ignore[misc]
        self._dtypes = self._ports(_library.qatc_input)
        self._structure: str = _library.qatc_output_structure(handle).decode()
        self.input_names: list[str] = [name for name, _ in self._dtypes]
        self.output_names: list[str] = [name for name, _ in self._ports(_library.qatc_output)]

    def __copy__(self) -> Model:
        return self  # It never changes.

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(load, **self._options), (self._read(),)

    def _ports(self, describe: Callable[..., bytes | None]) -> list[tuple[str, np.dtype[Any]]]:
        ports: list[tuple[str, np.dtype[Any]]] = []
        while (
            name := describe(self._handle, c_size_t(len(ports)), byref(port := _Tensor()))
        ) is not None:
            ports.append((name.decode(errors="replace"), DTYPES[port.dtype]))
        return ports

    def run(self, *inputs: ArrayLike, **named: ArrayLike) -> list[NDArray[Any]]:
        """The outputs in the order of `output_names`."""
        rest = self.input_names[len(inputs) :]
        if len(inputs) > len(self.input_names) or set(named) != set(rest):
            raise Error(f"the model takes the inputs {', '.join(self.input_names)}, each once")
        arrays = []
        for given, (name, dtype) in zip([*inputs, *map(named.get, rest)], self._dtypes):
            array = np.asarray(given)
            if (array.dtype.kind == "f") != (dtype.kind == "f") or not np.can_cast(
                array.dtype, dtype, "same_kind"
            ):
                raise Error(f"the input '{name}' is {array.dtype}, but the model takes {dtype}")
            arrays.append(np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"]))
            if dtype.kind in "iu" and array.dtype != dtype and (lost := arrays[-1] != array).any():
                raise Error(f"the input '{name}' has {array[lost][0]}, which {dtype} cannot hold")
        sources = (_Tensor * len(arrays))(*map(_Tensor.of, arrays))
        targets = (_Tensor * len(self.output_names))()
        arguments = self._handle, sources, c_size_t(len(sources)), targets, c_size_t(len(targets))
        _check(_library.qatc_describe_outputs(*arguments))
        outputs = [target.empty() for target in targets]
        targets[:] = [_Tensor.of(output) for output in outputs]
        _check(_library.qatc_run(*arguments))
        return outputs

    def nest(self, outputs: Sequence[Any]) -> Any:
        """Puts the outputs in the tuples, lists and dicts that the float model returned."""
        return evaluate(self._structure, outputs)

    def __call__(self, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        return self.nest(self.run(*inputs, **named))


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    threads: int = 0,
    max_plans: int = 0,
    image_mean: Sequence[float] = (),
    image_std: Sequence[float] = (),
) -> Model:
    """Opens a .qatc file, or its bytes.

    `threads` is by default one for each CPU. `max_plans`, by default 8, is how many sets of input
    shapes keep their plan and memory. With `image_mean` and `image_std`, the first input is uint8
    [batch, height, width, channels], and the model sees (pixel / 255 - mean) / std.
    """
    if len(image_mean) != len(image_std):
        raise Error("image_mean and image_std differ in length")
    floats = c_float * len(image_mean)
    options = _Options(
        ctypes.sizeof(_Options),
        threads,
        max_plans,
        None,
        floats(*image_mean),
        floats(*image_std),
        len(image_mean),
        _fallback,
    )
    handle = c_void_p()
    if isinstance(source, bytes):
        _check(
            _library.qatc_load_memory(source, c_size_t(len(source)), byref(options), byref(handle))
        )
    else:
        _check(_library.qatc_load_file(os.fsencode(source), byref(options), byref(handle)))
    read = (lambda: source) if isinstance(source, bytes) else _OpenFile(source)
    images = {"image_mean": tuple(image_mean), "image_std": tuple(image_std)}
    return Model(handle, read, {"threads": threads, "max_plans": max_plans, **images})
