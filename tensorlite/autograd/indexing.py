"""Indexing, and its gradient: each is the other's rule.

Integer arrays are inputs of the op, so that a template can be given other indices. The rest of the index is the
setting `key`, in which ARRAY marks their places.
"""

from typing import Any

import numpy as np

from tensorlite.autograd.elementwise import where
from tensorlite.autograd.engine import Op, Shape, as_tensor
from tensorlite.autograd.tensor import Operand, Tensor

ARRAY = "array"


def _fill(key: tuple, arrays: tuple[np.ndarray, ...]) -> tuple:
    remaining = iter(arrays)
    return tuple([next(remaining) if isinstance(part, str) else part for part in key]) if arrays else key


def _scatter_forward(values: np.ndarray, *arrays: np.ndarray, key: tuple, shape: Shape) -> np.ndarray:
    result = np.zeros_like(values, shape=shape)
    if arrays:
        np.add.at(result, _fill(key, arrays), values)  # an element that was taken twice gets both gradients
    else:
        result[key] = values
    return result


_gather: Op = Op(
    "index",
    lambda x, *arrays, key: x[_fill(key, arrays)],
    lambda g, y, x, *arrays, key: _scatter(g, *arrays, key=key, shape=x.shape),
)
_scatter: Op = Op(
    "scatter",
    _scatter_forward,
    lambda g, y, values, *arrays, key, shape: _gather(g, *arrays, key=key),
    shape=lambda *inputs, key, shape: shape,
)


def _put_forward(x: np.ndarray, values: np.ndarray, *arrays: np.ndarray, key: tuple) -> np.ndarray:
    result = np.empty_like(x)
    result[...] = x
    result[_fill(key, arrays)] = values
    return result


def _put_values_rule(g: Tensor, y: Tensor, x: Tensor, values: Tensor, *arrays: Tensor, key: tuple) -> Tensor:
    shares = _gather(g, *arrays, key=key)
    if not arrays:
        return shares
    numbers = np.arange(shares.size).reshape(shares.shape)  # of several writes to one place, only one stays
    stayed = _gather(_put(np.zeros(x.shape, numbers.dtype), numbers, *arrays, key=key), *arrays, key=key) == numbers
    return where(stayed, shares, 0)


_put: Op = Op(
    "put",
    _put_forward,
    lambda g, y, x, values, *arrays, key: _put(g, 0, *arrays, key=key),
    _put_values_rule,
)


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for any index that NumPy takes."""
    parts, arrays = _parsed(key)
    return _gather(x, *arrays, key=parts)


def scatter(values: Tensor, key: Any, shape: Shape) -> Tensor:
    """Zeros, to which `values` are added at `key`."""
    parts, arrays = _parsed(key)
    return _scatter(values, *arrays, key=parts, shape=shape)


def put(x: Tensor, key: Any, value: Operand) -> Tensor:
    """A copy of `x` in which `x[key]` is `value`."""
    values = as_tensor(value).astype(x.dtype)
    if getattr(key, "dtype", None) == bool and not values.ndim and key.shape == x.shape[: key.ndim]:  # noqa: E721
        return where(key.reshape((*key.shape, *[1] * (x.ndim - key.ndim))), values, x)
    while values.shape[:1] == (1,):  # NumPy lets a value have more such axes than its place has
        values = values.reshape(values.shape[1:])
    parts, arrays = _parsed(key)
    if arrays and not values.ndim:
        ones = np.ones(_gather(x, *arrays, key=parts).shape, np.float32)
        return where(_scatter(ones, *arrays, key=parts, shape=x.shape) > 0, values, x)
    return _put(x, values, *arrays, key=parts)


def _parsed(key: Any) -> tuple[tuple, list[Any]]:
    parts, arrays = [], []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, (list, tuple, range)):
            part = np.asarray(part) if len(part) else np.zeros(0, np.int64)
        if not isinstance(part, (Tensor, np.ndarray, str)):
            parts.append(part)
        elif isinstance(part, str) or part.dtype.kind == "f":
            raise IndexError("a tensor is indexed by integers, slices, and arrays of integers or booleans")
        elif part.dtype.kind == "b":
            parts.append(np.array(part))  # its values decide the result's shape, so they are read now
        else:
            parts.append(ARRAY)
            arrays.append(part)
    return tuple(parts), arrays
