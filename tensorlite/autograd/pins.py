"""Keeping the values that a lazy op has yet to read, without copying them.

An array that nothing but its tensor refers to can be changed only through that tensor. So it is pinned: the tensor
holds a `Pin` in its place, and gets a copy if it asks to write while a graph still needs the values. Any other
array may be written by its owner at any time, and a graph takes a copy of it at once.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tensorlite.autograd.tensor import Tensor

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Pin:
    """While pinned, filters may be `turned` to lie channels-last. They are turned back for whoever asks for them."""

    __slots__ = ("array", "dtype", "graphs", "ndim", "shape", "size", "turned", "viewed")

    def __init__(self, array: np.ndarray, turned: bool = False) -> None:
        self.array, self.turned = array, turned
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self.graphs: set[weakref.ref[Any]] = set()  # that need the values; each leaves when it is dropped
        self.viewed = False  # whether a lazy view of it was taken, which must share the tensor's memory

    def read(self, x: Tensor) -> np.ndarray:
        return self.array

    def expose(self, x: Tensor) -> np.ndarray:
        self._settle_views()
        with _lock:
            if x._values is self:
                x._values = self.array.copy("C" if self.turned else "K") if self.graphs or self.turned else self.array
        return x.array

    def _settle_views(self) -> None:
        if self.viewed:
            self.viewed = False
            for graph in filter(None, [reference() for reference in self.graphs.copy()]):
                graph.run()


def pinned(x: Tensor, graph: weakref.ref[Any], channels_last: bool) -> Pin | None:
    """The pin that now keeps x's values for the graph; None if others may write to them."""
    with _lock:
        if type(x._values) is not Pin:
            if not is_private(x):
                return None
            x._values = Pin(x._values)
        pin = x._values
        if channels_last and not (pin.turned or pin.viewed or pin.array.transpose(0, 2, 3, 1).flags.c_contiguous):
            turned = pin.array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
            pin = x._values = Pin(turned, pin.array.flags.c_contiguous)
        pin.graphs.add(graph)
        return pin


def writable(x: Tensor) -> np.ndarray:
    """The tensor's array, to change and then forget. Unlike `x.array` it stays pinned, and lies as it does."""
    if type(pin := x._values) is not Pin:
        return x.array
    if not pin.graphs:
        return pin.array
    pin._settle_views()
    with _lock:
        if x._values is pin and pin.graphs:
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
