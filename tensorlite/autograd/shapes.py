"""Ops that rearrange elements. Their settings are resolved first: no negative axis and no -1 reaches an op."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.engine import Op, Rule, Shape, as_tensor
from tensorlite.autograd.tensor import Axes, Operand, Tensor
from tensorlite.errors import ShapeError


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


@functools.cache
def _undoing(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(axes.index, range(len(axes))))


@functools.cache
def _reversing(count: int) -> tuple[int, ...]:
    return tuple(range(count - 1, -1, -1))


_reshape: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, y, x, shape: _reshape(g, shape=x.shape),
    shape=lambda x, shape: shape,
)
_transpose: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, y, x, axes: _transpose(g, axes=_undoing(axes)),
)
_broadcast_to = Op("broadcast_to", lambda x, shape: np.broadcast_to(x, shape), lambda g, y, x, shape: g)


def reshape(x: Operand, shape: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    shape = wanted = integers(shape)
    if shape == x.shape:
        return x
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)):
        shape = tuple(math.prod(x.shape) // known if size == -1 else size for size in wanted)
    if math.prod(shape) != math.prod(x.shape) or (shape and min(shape) < 0):
        raise ShapeError(f"cannot reshape {x.shape}, which has {x.size:,} elements, to {wanted}")
    return _reshape(x, shape=shape)


def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    shape = as_tensor(x).shape or (1,)
    (start,), (end,) = resolve_axes(start_dim, len(shape)), resolve_axes(end_dim, len(shape))
    if start > end:
        raise ShapeError(f"cannot flatten {shape} from axis {start_dim} to the earlier axis {end_dim}")
    return reshape(x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def expand_dims(x: Operand, axis: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    ndim = x.ndim + len(integers(axis))
    added, sizes = resolve_axes(axis, ndim), iter(x.shape)
    return reshape(x, [1 if position in added else next(sizes) for position in range(ndim)])


def squeeze(x: Operand, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = resolve_axes(axis, x.ndim)
    if axis is not None and any(x.shape[position] != 1 for position in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of {x.shape}: its size is not 1")
    return reshape(x, [size for position, size in enumerate(x.shape) if size != 1 or position not in axes])


def transpose(x: Operand, axes: Axes = None) -> Tensor:
    """Put the axes in the given order, or reverse them."""
    x = as_tensor(x)
    if axes is None:
        return _transpose(x, axes=_reversing(x.ndim))
    if len(order := resolve_axes(axes, x.ndim)) != x.ndim:
        raise ShapeError(f"transpose needs all {x.ndim} axes of {x.shape}, not {axes}; swapaxes exchanges two")
    return _transpose(x, axes=order)


def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    order = list(range(as_tensor(x).ndim))
    (first,), (second,) = resolve_axes(axis1, len(order)), resolve_axes(axis2, len(order))
    order[first], order[second] = second, first
    return _transpose(x, axes=tuple(order))


def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Tensor:
    x, shape = as_tensor(x), integers(shape)
    return x if shape == x.shape else _broadcast_to(x, shape=shape)


class _Concatenate(Op):
    """It takes any number of inputs, so its rules are made on demand."""

    def rule(self, position: int) -> Rule:
        def own_slice(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
            start = sum(part.shape[axis] for part in parts[:position])
            return g[along(axis, slice(start, start + parts[position].shape[axis]))]

        return own_slice


_concatenate = _Concatenate("concatenate", lambda *parts, axis: np.concatenate(parts, axis))


def concatenate(tensors: Iterable[Operand], axis: int | None = 0) -> Tensor:
    parts = [flatten(x) if axis is None else as_tensor(x) for x in tensors]
    if not parts:
        raise ShapeError("there is nothing to join: give at least one tensor")
    return _concatenate(*parts, axis=resolve_axes(axis, parts[0].ndim)[0])


def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


def split(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into so many equal sections, or before each of the given indices."""
    x = as_tensor(x)
    (axis,) = resolve_axes(axis, x.ndim)
    size, cuts = x.shape[axis], integers(indices_or_sections)
    if not np.iterable(indices_or_sections):
        (sections,) = cuts
        if sections < 1 or size % sections:
            raise ShapeError(f"axis {axis} of {x.shape} does not split into {sections} equal sections")
        cuts = tuple(section * size // sections for section in range(1, sections))
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise((0, *cuts, size))]


def _padded_shape(shape: Shape, widths: Sequence[tuple[int, int]], value: float) -> Shape:
    return tuple(before + size + after for size, (before, after) in zip(shape, widths, strict=True))


def _unpad(g: Tensor, y: Tensor, x: Tensor, widths: Sequence[tuple[int, int]], value: float) -> Tensor:
    return g[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))]


_pad = Op("pad", lambda x, widths, value: np.pad(x, widths, constant_values=value), _unpad, shape=_padded_shape)


def pad(x: Operand, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tensor:
    """Pad as `np.pad` does, in the modes constant, edge, reflect, symmetric and wrap."""
    x, given = as_tensor(x), np.asarray(pad_width)
    if given.shape not in {(), (1,), (2,), (1, 2), (x.ndim, 1), (x.ndim, 2)} or np.any(given < 0):
        raise ShapeError(f"to pad {x.shape}, give one (before, after) pair of widths from 0 up, or one for each axis")
    widths = tuple(integers(pair) for pair in np.broadcast_to(given, (x.ndim, 2)))
    if mode == "constant":
        return _pad(x, widths=widths, value=float(constant_values)) if np.any(widths) else x
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ShapeError(f"pad has no mode {mode!r}; choose from constant, edge, reflect, symmetric, wrap")
    for axis, pair in enumerate(widths):
        if any(pair):
            x = x[along(axis, np.pad(np.arange(x.shape[axis]), pair, mode))]  # type: ignore[call-overload]
    return x
