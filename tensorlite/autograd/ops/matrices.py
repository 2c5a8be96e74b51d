"""Triangles and diagonals."""

import functools

import numpy as np

from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.joining import pad
from tensorlite.autograd.ops.shapes import moveaxis
from tensorlite.autograd.primitive import method, numpy_function
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


@numpy_function(np.tril, only_for_gradient=True)
@method("tril tril_")
@spelled
def tril(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    return where(np.tri(x.shape[-2:][0], x.shape[-1], k, dtype=bool), x, np.zeros((), x.dtype))


@numpy_function(np.triu, only_for_gradient=True)
@method("triu triu_")
@spelled
def triu(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    return where(np.tri(x.shape[-2:][0], x.shape[-1], k - 1, dtype=bool), np.zeros((), x.dtype), x)


@numpy_function(np.diagonal, only_for_gradient=True)
@method()
@functools.partial(spelled, dim1="axis1", dim2="axis2")
def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = x.shape
    return x.reshape((*batch, rows * columns))[..., : min(rows, columns) * (columns + 1) : columns + 1]


@numpy_function(np.diag, only_for_gradient=True)
@method()
def diag(x: Operand, k: int = 0) -> Tensor:
    x = as_tensor(x)
    if x.ndim != 1:
        return diagonal(x, k).clone()
    square = where(np.eye(len(x), dtype=bool), x, np.zeros((), x.dtype))
    return pad(square, [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


@numpy_function(np.trace, only_for_gradient=True)
@method()
def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(x, offset, axis1, axis2).sum(-1)
