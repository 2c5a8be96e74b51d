"""Norms and linear systems: `tl.linalg`, and what `np.linalg` does with tensors."""

import math
from typing import Any

import numpy as np

from tensorlite.autograd.ops.reductions import amax, amin, sum, vector_norm
from tensorlite.autograd.primitive import Primitive, numpy_function
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.axes import Axes, resolve_axes
from tensorlite.errors import ShapeError, UsageError

__all__ = ["inv", "norm", "solve", "vector_norm"]

_solve: Primitive = Primitive(
    "solve",
    np.linalg.solve,
    lambda g, y, a, b: -_solve(a.swapaxes(-1, -2), g) @ y.swapaxes(-1, -2),
    lambda g, y, a, b: _solve(a.swapaxes(-1, -2), g),
    shape=lambda a, b: (*np.broadcast_shapes(a[:-2], b[:-2]), *b[-2:]),
    mixes="resized",
    floats=True,
)


@numpy_function(np.linalg.solve, only_for_gradient=True)
def _numpy_solve(a: Operand, b: Operand) -> Tensor:
    """The x of `a @ x = b`, for a vector or matrices `b`."""
    a, b = as_tensor(a), as_tensor(b)
    if not b.ndim or a.shape[-2:] != (b.shape[-2:][0],) * 2:
        raise ShapeError(f"solve needs square matrices and right sides with as many rows, not {a.shape} and {b.shape}")
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


def solve(a: Operand, b: Operand) -> Tensor:
    """The same; but as in PyTorch, `b` is a batch of vectors if it has the shape of `a` less its last axis."""
    a, b = as_tensor(a), as_tensor(b)
    return _numpy_solve(a, b[..., None])[..., 0] if b.shape == a.shape[:-1] else _numpy_solve(a, b)


@numpy_function(np.linalg.inv, only_for_gradient=True)
def inv(a: Operand) -> Tensor:
    a = as_tensor(a)
    return _numpy_solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@numpy_function(np.linalg.norm, only_for_gradient=True)
@spelled
def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    axes = resolve_axes(axis, as_tensor(x).ndim)
    if ord in (None, "fro") or len(axes) == 1:
        return vector_norm(x, 2 if ord in (None, "fro") else ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise UsageError(f'a matrix norm takes two axes and the order "fro", ±1 or ±inf; not {len(axes)} and {ord!r}')
    sums = sum(abs(as_tensor(x)), axes[math.isinf(ord)], keepdims=True)
    return (amax if ord > 0 else amin)(sums, axes, keepdims)
