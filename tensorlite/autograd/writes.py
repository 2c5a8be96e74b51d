"""Which arrays were overwritten, and when, so that no gradient is computed from values newer than its forward.

Ops pay nothing for this. Whoever writes in place says so, and a backward walk that spans a write looks it up.
"""

import itertools
import weakref
from collections import defaultdict

import numpy as np

from tensorlite.autograd.tensor import Tensor
from tensorlite.errors import UsageError

clock = itertools.count(1)  # numbers both results and writes
latest = 0
_written: dict[int, tuple[weakref.ref[np.ndarray], int]] = {}  # by the array's id
spent: dict[int, int] = {}  # the ids of tensors that a ReLU in place has read, and when
superseded: dict[int, int] = {}  # the ids of tensors' earlier versions, and when each was replaced


def note(array: np.ndarray) -> None:
    """Say that a tensor's array has just got new values."""
    global latest
    key, now = id(array), next(clock)
    known = _written.get(key)
    _written[key] = known[0] if known else weakref.ref(array, lambda _, forget=_written.pop: forget(key, None)), now  # type: ignore[misc]
    latest = max(latest, now)


def assign(tensor: Tensor, values: np.ndarray) -> None:
    tensor.data[...] = values
    note(tensor.data)


class Overwritten(Tensor):
    """Stands in for a tensor whose values are gone. A rule that needs only its shape and dtype still works."""

    __slots__ = ("dtype", "shape")

    def __init__(self, like: Tensor) -> None:
        self.shape, self.dtype, self.requires_grad = like.shape, like.dtype, False
        self.grad, self.op, self.inputs, self.serial = None, None, (), 0

    @property
    def data(self) -> np.ndarray:  # type: ignore[override]
        raise UsageError(
            f"this gradient needs a tensor of shape {self.shape} that was changed in place after the forward pass, "
            "as by an optimizer's step; call backward before the change, or run the forward pass again"
        )


class Since:
    """The writes after a moment, by the allocation that they fell in."""

    def __init__(self, moment: int) -> None:
        self._writes: dict[int, list[tuple[np.ndarray, int]]] = defaultdict(list)
        for reference, when in _written.copy().values():
            if when > moment and (array := reference()) is not None:
                self._writes[_allocation(array)].append((array, when))

    def as_of(self, moment: int, x: Tensor) -> Tensor:
        """`x`, if it still holds what it held at that moment."""
        if x.role not in ("placeholder", "number"):  # which have no values to lose
            for written, when in self._writes.get(_allocation(x.data), ()):
                if when > moment and np.may_share_memory(x.data, written):
                    return Overwritten(x)
        return x


def _allocation(array: np.ndarray) -> int:
    return id(owner(array))


def owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
