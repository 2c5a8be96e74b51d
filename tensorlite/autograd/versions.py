"""What was changed in place, and when, so that no gradient is computed from values newer than its forward.

Ops pay nothing for this. Whoever writes in place says so, and a backward walk that spans a write looks it up.
"""

import itertools
import warnings
import weakref
from collections import defaultdict

import numpy as np

from tensorlite.autograd.tensor import Operand, Tensor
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


def as_it_was(x: Tensor, reader: Tensor) -> Tensor:
    """`x` was changed in place after `reader` read it. From now on the reader remembers the version that it read."""
    old = x
    while old.serial > reader.serial:
        old = old.earlier
    reader.inputs = tuple([old if one is x else one for one in reader.inputs])
    return old


def is_view(x: Tensor) -> bool:
    """True if PyTorch would have `x` share the memory of the tensor that it was computed from."""
    if x.op is None or not x.op.view:
        return False
    if not x.inputs:
        return x.role == "placeholder" or x.data.base is not None
    return x.op.view is True or x.op.view(x)


def check_history(order: list[Tensor], outputs: list[Tensor]) -> None:
    """Object to a use of a tensor that PyTorch would have changed by then."""
    uses = ((y.serial, x) for y in order for x in y.inputs if id(x) in spent)
    if spent and any(when > spent[id(x)] >= x.serial > 0 for when, x in uses):
        warnings.warn(
            "the input of a ReLU with inplace=True is used again; it is unchanged here, but not in PyTorch. "
            "Write x = F.relu(x) for PyTorch's meaning, or drop inplace=True",
            stacklevel=1,
        )
    if superseded:
        _refuse_outdated_views(order, outputs)


def _refuse_outdated_views(order: list[Tensor], outputs: list[Tensor]) -> None:
    """In PyTorch a view follows a change to the tensor that it shows. Here it cannot, so it must not be used after."""
    outdated: dict[Tensor, int] = {}  # since when
    stale = False
    for y in order:
        stale = stale or any(outdated.get(x, y.serial) < y.serial for x in y.inputs)
        if y.inputs and is_view(y) and (when := outdated.get(x := y.inputs[0]) or superseded.get(id(x))):
            outdated[y] = when
    if stale or any(y in outdated for y in outputs):
        raise UsageError(
            "a slice or another view is used after the tensor that it shows was changed in place; "
            "clone() it before the change, or take it again afterwards"
        )


def spend(x: Operand, result: Tensor) -> Tensor:
    """Note that PyTorch would have overwritten `x` with `result`, so that a later use of `x` can be warned of."""
    if isinstance(x, Tensor) and result.serial and id(x) not in spent:
        spent[id(x)] = result.serial
        weakref.finalize(x, spent.pop, id(x), None)
    return result
