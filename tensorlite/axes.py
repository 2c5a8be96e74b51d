"""Shapes and axes, as every layer of the library writes them."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorlite.errors import ShapeError

Shape = tuple[int, ...]
Pair = tuple[int, int]
Axes: TypeAlias = int | Sequence[int] | None


class Size(tuple[int, ...]):
    """A tensor's shape. Its type is what tells `Tensor(x.shape)` from `Tensor((2, 3))`, as in PyTorch."""

    __slots__ = ()

    def __getitem__(self, at: Any) -> Any:
        return Size(tuple.__getitem__(self, at)) if type(at) is slice else tuple.__getitem__(self, at)

    def __add__(self, other: Any) -> Any:
        return Size(tuple.__add__(self, other))

    def numel(self) -> int:
        return math.prod(self)


def integers(values: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    several = isinstance(values, (tuple, list)) or np.iterable(values)
    return tuple(map(operator.index, values)) if several else (operator.index(values),)


def resolve_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Axes counted from the front; None stands for all of them."""
    if axis is None:
        return tuple(range(ndim))
    given = (axis,) if isinstance(axis, int) else integers(axis)
    axes = tuple([position % ndim for position in given if -ndim <= position < ndim])
    if len(set(axes)) != len(given):
        raise ShapeError(f"axis {axis} does not name distinct axes of a tensor that has {ndim}")
    return axes


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def sizes(given: Sequence[Any], size: Any = None) -> Shape:
    """A shape, from `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    return integers(size if size is not None else given[0] if len(given) == 1 else given)
