"""NumPy's shorthands for other functions. They work on tensors as `np.fliplr(t)`, and have no name in `tl`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorlite.autograd.arrays import flip, isnan, logaddexp
from tensorlite.autograd.elementwise import clone, maximum, minimum, multiply, where
from tensorlite.autograd.engine import as_tensor
from tensorlite.autograd.shapes import concatenate, expand_dims, split
from tensorlite.autograd.tensor import Operand, Tensor


def _array_split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.iterable(indices_or_sections):
        indices_or_sections = np.cumsum([*map(len, np.array_split(range(x.shape[axis]), indices_or_sections))])[:-1]
    return split(x, indices_or_sections, axis)


def _column_stack(tensors: Iterable[Operand]) -> Tensor:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(as_tensor, tensors)], 1)


def _rot90(x: Tensor, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        x = flip(x, axes[1]).swapaxes(*axes)
    return x


def _kron(a: Operand, b: Operand) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    ndim = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, range(ndim - x.ndim)) for x in (a, b))
    product = expand_dims(a, range(1, 2 * ndim, 2)) * expand_dims(b, range(0, 2 * ndim, 2))
    return product.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def _past_nan(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: where(isnan(a), b, where(isnan(b), a, extreme(a, b)))


SHORTHANDS: dict[Any, Callable[..., Any]] = {
    np.append: lambda a, values, axis=None: concatenate([a, values], axis),
    np.array_split: _array_split,
    np.vsplit: lambda x, parts: split(x, parts, 0),
    np.hsplit: lambda x, parts: split(x, parts, int(x.ndim > 1)),
    np.dsplit: lambda x, parts: split(x, parts, 2),
    np.column_stack: _column_stack,
    np.flipud: lambda x: flip(x, 0),
    np.fliplr: lambda x: flip(x, 1),
    np.rot90: _rot90,
    np.kron: _kron,
    np.fmax: _past_nan(maximum),
    np.fmin: _past_nan(minimum),
    np.logaddexp2: lambda a, b: logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    **dict.fromkeys([np.radians, np.deg2rad], lambda x: multiply(x, math.pi / 180)),
    **dict.fromkeys([np.degrees, np.rad2deg], lambda x: multiply(x, 180 / math.pi)),
    **dict.fromkeys([np.real, np.conjugate, np.positive], clone),
}
