"""Indexing, and its gradient: each is the other's rule.

Integer arrays are inputs of the op, so that a template can be given other indices. The rest of the index is the
setting `key`, in which ARRAY marks their places.
"""

from typing import Any

import numpy as np

from tensorlite.autograd.engine import Op, Shape
from tensorlite.autograd.tensor import Tensor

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


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for any index that NumPy takes."""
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
    return _gather(x, *arrays, key=tuple(parts))
