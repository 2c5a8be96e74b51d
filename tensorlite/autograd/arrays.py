"""More of NumPy's functions, under its names and conventions. Nearly all are composed of other ops."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.autograd import indexing
from tensorlite.autograd.elementwise import abs, ceil, clone, exp, floor, rint, sqrt, where
from tensorlite.autograd.engine import Elementwise, Op, as_tensor
from tensorlite.autograd.precision import in_float64
from tensorlite.autograd.reductions import sum
from tensorlite.autograd.shapes import (
    along,
    broadcast_to,
    concatenate,
    expand_dims,
    flatten,
    integers,
    pad,
    resolve_axes,
    transpose,
)  # fmt: skip
from tensorlite.autograd.tensor import Axes, Operand, Tensor
from tensorlite.errors import ShapeError

__all__ = [
    "arccosh", "arcsinh", "arctan2", "arctanh", "argsort", "atleast_1d", "atleast_2d", "ceil", "clone", "cumprod",
    "cumsum", "diag", "diagonal", "diff", "exp2", "flip", "floor", "floor_divide", "hstack", "hypot", "inner",
    "isfinite", "isinf", "isnan", "log2", "log10", "logaddexp", "moveaxis", "outer", "prod", "ravel", "reciprocal",
    "remainder", "repeat", "rint", "roll", "sort", "take_along_axis", "tensordot", "tile", "trace", "tril", "triu",
    "vstack",
]  # fmt: skip

# Element by element

exp2 = Elementwise("exp2", np.exp2, lambda g, y, x: g * y * math.log(2))
log2 = Elementwise("log2", np.log2, lambda g, y, x: g / (x * math.log(2)))
log10 = Elementwise("log10", np.log10, lambda g, y, x: g / (x * math.log(10)))
arcsinh = Elementwise("arcsinh", np.arcsinh, lambda g, y, x: g / sqrt(x * x + 1))
arccosh = Elementwise("arccosh", np.arccosh, lambda g, y, x: g / sqrt(x * x - 1))
arctanh = Elementwise("arctanh", np.arctanh, lambda g, y, x: g / (1 - x * x))
hypot = Elementwise("hypot", np.hypot, lambda g, y, a, b: g * a / y, lambda g, y, a, b: g * b / y)
logaddexp = Elementwise("logaddexp", np.logaddexp, lambda g, y, a, b: g * exp(a - y), lambda g, y, a, b: g * exp(b - y))
arctan2 = Elementwise(
    "arctan2", np.arctan2, lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b)
)
floor_divide = Elementwise("floor_divide", np.floor_divide)
remainder = Elementwise("remainder", np.remainder, lambda g, y, a, b: g, lambda g, y, a, b: -g * floor_divide(a, b))


def reciprocal(x: Operand) -> Tensor:
    return 1 / as_tensor(x)


def isnan(x: Operand) -> Tensor:
    return as_tensor(x) != x


def isinf(x: Operand) -> Tensor:
    return abs(x) == math.inf


def isfinite(x: Operand) -> Tensor:
    return abs(x) < math.inf


# Rearranging


def _one_axis(x: Operand, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, NumPy works on the flattened array."""
    return (flatten(x), 0) if axis is None else (as_tensor(x), resolve_axes(axis, as_tensor(x).ndim)[0])


def ravel(x: Operand) -> Tensor:
    return flatten(x)


def atleast_1d(x: Operand) -> Tensor:
    return as_tensor(x).reshape(as_tensor(x).shape or 1)


def atleast_2d(x: Operand) -> Tensor:
    return expand_dims(x, range(2 - as_tensor(x).ndim))


def vstack(tensors: Iterable[Operand]) -> Tensor:
    return concatenate(map(atleast_2d, tensors))


def hstack(tensors: Iterable[Operand]) -> Tensor:
    parts = [atleast_1d(x) for x in tensors]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1))


def moveaxis(x: Operand, source: Axes, destination: Axes) -> Tensor:
    x = as_tensor(x)
    moved = dict(zip(resolve_axes(destination, x.ndim), resolve_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def flip(x: Operand, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = resolve_axes(axis, x.ndim)
    return clone(x[tuple(slice(None, None, -1 if at in axes else None) for at in range(x.ndim))])


def roll(x: Operand, shift: Any, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        return roll(flatten(x), shift, 0).reshape(x.shape)
    for count, given in np.broadcast(shift, axis):
        (at,) = resolve_axes(int(given), x.ndim)
        cut = -int(count) % (x.shape[at] or 1)
        x = concatenate([x[along(at, slice(cut, None))], x[along(at, slice(cut))]], at) if cut else clone(x)
    return x


def tile(x: Operand, reps: Any) -> Tensor:
    x, counts = as_tensor(x), integers(reps)
    counts, shape = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    spread = broadcast_to(x.reshape([n for size in shape for n in (1, size)]), [n for pair in pairs for n in pair])
    return clone(spread.reshape([count * size for count, size in pairs]))


def repeat(x: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element so many times in a row. The method `Tensor.repeat` is PyTorch's, which is `tile`."""
    x, axis = _one_axis(x, axis)
    if np.ndim(repeats):
        return x[along(axis, np.repeat(np.arange(x.shape[axis]), np.asarray(repeats)))]
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, size, repeats, *after))
    return clone(spread.reshape((*before, size * int(repeats), *after)))


def tril(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    return where(np.tri(x.shape[-2:][0], x.shape[-1], k, dtype=bool), x, np.zeros((), x.dtype))


def triu(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    return where(np.tri(x.shape[-2:][0], x.shape[-1], k - 1, dtype=bool), np.zeros((), x.dtype), x)


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = x.shape
    return x.reshape((*batch, rows * columns))[..., : min(rows, columns) * (columns + 1) : columns + 1]


def diag(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    if x.ndim != 1:
        return diagonal(x, k)
    square = where(np.eye(len(x), dtype=bool), x, np.zeros((), x.dtype))
    return pad(square, [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1)


# Along an axis


def grid_with(indices: Tensor, axis: int) -> tuple[Any, ...]:
    """The index that takes `indices` along one axis, and every position along the others."""
    return tuple(indices if at == axis else grid for at, grid in enumerate(np.ix_(*map(np.arange, indices.shape))))


_take_along_axis = Op(
    "take_along_axis",
    np.take_along_axis,
    lambda g, y, x, indices, axis: indexing.scatter(g, grid_with(indices, axis), x.shape),
    shape=lambda x, indices, axis: indices,
)
_argsort = Op("argsort", lambda x, axis: np.argsort(x, axis, kind="stable"))
_cumsum: Op = Op("cumsum", in_float64(np.cumsum), lambda g, y, x, axis: flip(_cumsum(flip(g, axis), axis=axis), axis))


def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    (x, axis), indices = _one_axis(x, axis), as_tensor(indices)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise ShapeError(
            f"to pick from {x.shape}, give integers with as many axes, not {indices.dtype} {indices.shape}"
        )
    others = np.broadcast_shapes(*((*y.shape[:axis], *y.shape[axis + 1 :]) for y in (x, indices)))
    return _take_along_axis(
        *(broadcast_to(y, (*others[:axis], y.shape[axis], *others[axis:])) for y in (x, indices)), axis=axis
    )


def argsort(x: Operand, axis: int | None = -1, descending: bool = False) -> Tensor:
    """Equal values keep their order, and NaN counts as the largest."""
    x, axis = _one_axis(x, axis)
    return x.shape[axis] - 1 - flip(_argsort(flip(x, axis), axis=axis), axis) if descending else _argsort(x, axis=axis)


def sort(x: Operand, axis: int | None = -1) -> Tensor:
    return take_along_axis(x, argsort(x, axis), axis)


def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    x, axis = _one_axis(x, axis)
    return _cumsum(x, axis=axis)


def cumprod(x: Operand, axis: int | None = None) -> Tensor:
    """By doubling spans, so that no gradient divides by a factor, which may be 0."""
    (x, axis), span = _one_axis(x, axis), 1
    while span < x.shape[axis]:
        later = x[along(axis, slice(span, None))] * x[along(axis, slice(-span))]
        x, span = concatenate([x[along(axis, slice(span))], later], axis), 2 * span
    return x


def prod(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """By halves, for the same reason."""
    x = as_tensor(x)
    axes, x = resolve_axes(axis, x.ndim), x if x.dtype.kind == "f" else x.astype(np.int64)
    for at in axes:
        while (size := x.shape[at]) != 1:
            x = pad(x, [(0, (size % 2 if size else 2) * (other == at)) for other in range(x.ndim)], constant_values=1)
            x = x[along(at, slice(0, None, 2))] * x[along(at, slice(1, None, 2))]
    return x if keepdims else x.squeeze(axis=axes)


def diff(x: Operand, n: int = 1, axis: int = -1) -> Tensor:
    x, axis = _one_axis(x, axis)
    for _ in range(n):
        x = x[along(axis, slice(1, None))] - x[along(axis, slice(-1))]
    return x


# Products


def outer(a: Operand, b: Operand) -> Tensor:
    return flatten(a)[:, None] * flatten(b)


def inner(a: Operand, b: Operand) -> Tensor:
    return tensordot(a, b, (-1, -1) if as_tensor(a).ndim and as_tensor(b).ndim else 0)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    mine, theirs = map(integers, axes if np.iterable(axes) else (range(-axes, 0), range(axes)))
    count = len(mine)
    a, b = moveaxis(a, mine, range(-count, 0)), moveaxis(b, theirs, range(count))
    rows, summed, columns = a.shape[: a.ndim - count], b.shape[:count], b.shape[count:]
    if a.shape[len(rows) :] != summed:
        raise ShapeError(f"tensordot cannot sum axes of sizes {a.shape[len(rows) :]} against {summed}")
    product = a.reshape(math.prod(rows), math.prod(summed)) @ b.reshape(math.prod(summed), math.prod(columns))
    return product.reshape((*rows, *columns))
