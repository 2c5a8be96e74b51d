"""Keeping the values that a lazy op has yet to read, without copying them.

An array that nothing but its tensor refers to can be changed only through that tensor. So it is pinned: the tensor
holds a `Pin` in its place, and gets a copy if it asks to write while a graph still needs the values. Any other
array may be written by its owner at any time, and a graph takes a copy of it at once.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.autograd import storage
from tensorlite.autograd.tensor import Tensor, as_of, read

MOST_COPIED = 64 << 20  # bytes; whoever takes a larger array that is not private must use it at once

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Pin:
    """While pinned, filters may be `turned` to lie channels-last. They are turned back for whoever asks for them."""

    __slots__ = ("array", "dtype", "ndim", "readers", "shape", "size", "turned", "viewers")

    def __init__(self, array: np.ndarray, turned: bool = False) -> None:
        self.array, self.turned = array, turned
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self.readers: set[int] = set()  # the moments of the `Kept` that need the values
        self.viewers: list[weakref.ref[Any]] = []  # graphs with lazy views, which must share the tensor's memory

    def read(self, x: Tensor) -> np.ndarray:
        return self.array

    def expose(self, x: Tensor) -> np.ndarray:
        self._settle_views()
        with _lock:
            if x._values is self:
                x._values = self.array.copy("C" if self.turned else "K") if self.readers or self.turned else self.array
        return x.array

    def _settle_views(self) -> None:
        while self.viewers:
            if graph := self.viewers.pop()():
                graph.run()


class Kept:
    """A tensor's values as they were at a `moment`. Once they are released, the tensor itself must still have them."""

    __slots__ = ("array", "moment", "pin", "spec", "tensor")

    def __init__(self, x: Tensor, channels_last: bool = False) -> None:
        self.tensor, self.moment = x, next(storage.clock)
        self.pin = None if x.borrows else _pinned(x, self.moment, channels_last)
        array = self.pin.array if self.pin else read(x)
        self.array: Any = array if self.pin or array.nbytes > MOST_COPIED else array.copy("K")
        self.spec = array.shape, array.dtype

    def is_intact(self, x: Tensor) -> bool:
        """Whether a tensor has these values now."""
        if self.array is None or x._values is self.pin:
            return True
        if ((now := read(x)).shape, now.dtype) != self.spec:
            return False
        if now.size < 1 << 12:
            return now.tobytes() == self.array.tobytes()
        return np.array_equal(now.view(f"u{now.itemsize}"), self.array.view(f"u{now.itemsize}"))

    def is_lost(self) -> bool:
        return self.array is None and as_of(self.moment, x := self._version()) is not x

    def values(self, needed: bool) -> np.ndarray:
        """If they are not `needed`, any of their shape will do."""
        if self.array is not None:
            return self.array
        return read(as_of(self.moment, self._version())) if needed or not self.is_lost() else np.empty(*self.spec)

    def release(self) -> None:
        if pin := getattr(self, "pin", None):
            pin.readers.discard(self.moment)
        self.array = self.pin = None

    __del__ = release

    def _version(self) -> Tensor:
        x = self.tensor
        while x.serial > self.moment:
            x = x.earlier
        return x


def are_intact(all_kept: Iterable[Kept]) -> bool:
    """One that was neither pinned nor copied cannot tell."""
    return all((one.pin or one.array.nbytes <= MOST_COPIED) and one.is_intact(one.tensor) for one in all_kept)


def _pinned(x: Tensor, moment: int, channels_last: bool) -> Pin | None:
    with _lock:
        if type(x._values) is not Pin:
            if not is_private(x):
                return None
            x._values = Pin(x._values)
        pin = x._values
        if channels_last and not (pin.turned or pin.viewers or pin.array.transpose(0, 2, 3, 1).flags.c_contiguous):
            turned = pin.array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
            pin = x._values = Pin(turned, pin.array.flags.c_contiguous)
        pin.readers.add(moment)
        return pin


def writable(x: Tensor) -> np.ndarray:
    """The tensor's array, to change and then forget. Unlike `x.array` it stays pinned, and lies as it does."""
    if type(pin := x._values) is not Pin:
        return x.array
    if not pin.readers:
        pin.viewers.clear()
        return pin.array
    pin._settle_views()
    with _lock:
        if x._values is pin and pin.readers:
            x._values = Pin(pin.array.copy("K"), pin.turned)
    return writable(x)


def is_private(x: Any) -> bool:
    """True if only this tensor can reach its memory: no other tensor, no array and no view."""
    return isinstance(x._values, Pin) or (isinstance(x._values, np.ndarray) and _references(x) == _ALONE)


def _references(x: Any) -> int:
    """The most that the array or any of its bases has; 0 if the memory is foreign."""
    array, most = x._values, 0
    while isinstance(array, np.ndarray):
        most = max(most, sys.getrefcount(array))
        if array.base is None or hasattr(getattr(array.base, "obj", None), "recycled"):
            return most
        array = array.base
    return 0


_ALONE = _references(type("Holder", (), {"_values": np.zeros(1)}))
