"""Norms and linear systems: `tl.linalg`, and what `np.linalg` does with tensors."""

import math
from typing import Any

import numpy as np

from tensorlite.autograd import reductions
from tensorlite.autograd.elementwise import abs, sqrt, where
from tensorlite.autograd.engine import Op, as_tensor
from tensorlite.autograd.shapes import resolve_axes
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Axes, Operand, Tensor
from tensorlite.errors import ShapeError, UsageError

__all__ = ["inv", "norm", "solve", "vector_norm"]

_solve: Op = Op(
    "solve",
    np.linalg.solve,
    lambda g, y, a, b: -_solve(a.swapaxes(-1, -2), g) @ y.swapaxes(-1, -2),
    lambda g, y, a, b: _solve(a.swapaxes(-1, -2), g),
    shape=lambda a, b: (*np.broadcast_shapes(a[:-2], b[:-2]), *b[-2:]),
)


def solve(a: Operand, b: Operand) -> Tensor:
    """The x of `a @ x = b`, for a vector or matrices `b`."""
    a, b = as_tensor(a), as_tensor(b)
    if not b.ndim or a.shape[-2:] != (b.shape[-2:][0],) * 2:
        raise ShapeError(f"solve needs square matrices and right sides with as many rows, not {a.shape} and {b.shape}")
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


def inv(a: Operand) -> Tensor:
    a = as_tensor(a)
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@spelled
def vector_norm(x: Operand, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """(Σ |x|^ord)^(1/ord) over any axes. The gradient of a norm of 0 is 0."""
    x = as_tensor(x)
    if math.isinf(ord):
        return (reductions.max if ord > 0 else reductions.min)(abs(x), axis, keepdims)
    if ord in (0, 1):
        return reductions.sum(abs(x) if ord else (x != 0).astype(x.dtype), axis, keepdims)
    total = reductions.sum(x * x if ord == 2 else abs(x) ** ord, axis, keepdims)
    safe = where(total == 0, 1, total)
    return where(total == 0, 0, sqrt(safe) if ord == 2 else safe ** (1 / ord))


@spelled
def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    axes = resolve_axes(axis, as_tensor(x).ndim)
    if ord in (None, "fro") or len(axes) == 1:
        return vector_norm(x, 2 if ord in (None, "fro") else ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise UsageError(f'a matrix norm takes two axes and the order "fro", ±1 or ±inf; not {len(axes)} and {ord!r}')
    sums = reductions.sum(abs(x), axes[math.isinf(ord)], keepdims=True)
    return (reductions.max if ord > 0 else reductions.min)(sums, axes, keepdims)
