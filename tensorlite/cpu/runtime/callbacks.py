"""Python as a row in a table of calls: it takes the GIL, runs on views of the same memory, and returns."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.cpu.runtime.kernels import ARENA, ENTRY, Call, Place, address_of

_callbacks: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()
_errors: dict[int, BaseException] = {}  # by the address of the arena on which they were raised


class Array(NamedTuple):
    """How the elements lie behind a pointer. Strides count elements."""

    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]

    def at(self, address: int) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        memory: Any = (ctypes.c_char * (sum(map(abs, reaches)) + self.dtype.itemsize)).from_address(address - before)
        return np.ndarray(self.shape, self.dtype, memory, before, strides)


class Callback:
    """Binds as a kernel does. An exception ends the table's run, and `raise_fault` raises it afterwards.

    If `guarded`, a last pointer follows those of the arrays, and the row is skipped if the byte there is 0.
    """

    def __init__(self, function: Callable[..., object], arrays: Sequence[Array] = (), guarded: bool = False) -> None:
        self.function, self.arrays, self.guarded = function, arrays, guarded
        _callbacks[id(self)] = self

    def bind(self, *pointers: Place | int) -> Call:
        arguments = (id(self), ARENA, *pointers)
        words = [argument.offset if isinstance(argument, Place) else argument for argument in arguments]
        return Call([-_ENTRY if self.guarded else _ENTRY, len(words), *words], arguments, self)


@ENTRY
def _enter(result: int, exception: int, row: int) -> int:
    words = ctypes.cast(row, ctypes.POINTER(ctypes.c_int64))
    try:
        callback = _callbacks[words[0]]
        with np.errstate(all="ignore"):  # as silent about overflow as the kernels are
            callback.function(*(array.at(words[i]) for i, array in enumerate(callback.arrays, 2)))
    except BaseException as error:
        _errors[words[1]], ctypes.c_int64.from_address(words[1]).value = error, 1
    return 0


_ENTRY = ctypes.cast(_enter, ctypes.c_void_p).value or 0


def raise_fault(*arenas: np.ndarray) -> None:
    """Raise what a callback raised on any of these arenas, and make them all fit to run again.

    A fault that no callback raised is the table's own: it found no memory for a call's arguments.
    """
    if failed := [arena for arena in arenas if arena[0]]:
        for arena in failed:
            arena[0] = 0
        raise [_errors.pop(address_of(arena), MemoryError()) for arena in failed][0]  # noqa: RUF015
