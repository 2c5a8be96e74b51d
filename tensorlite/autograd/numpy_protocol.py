"""NumPy's functions, called on tensors: each is differentiated or refused, and never drops a gradient silently."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorlite.autograd.differentiation import map_nested
from tensorlite.autograd.engine import Op
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.arithmetic import multiply
from tensorlite.autograd.ops.comparisons import isnan, maximum, minimum, where
from tensorlite.autograd.ops.dtypes import clone
from tensorlite.autograd.ops.exponentials import logaddexp
from tensorlite.autograd.ops.indexing import flip
from tensorlite.autograd.ops.joining import concatenate, split_at
from tensorlite.autograd.ops.shapes import expand_dims
from tensorlite.autograd.primitive import NUMPY_FUNCTIONS, method
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor

WITHOUT_GRADIENT = {  # what these return has no gradient to lose
    *(np.allclose, np.isclose, np.array_equal, np.isfinite, np.isinf, np.isnan, np.all, np.any, np.argsort),
    *(np.count_nonzero, np.nonzero, np.shape, np.ndim, np.size, np.result_type, np.zeros_like, np.ones_like),
}


@method("__array_function__")
def _array_function(x: Tensor, function: Callable[..., Any], types: Any, arguments: tuple, keywords: dict) -> Any:
    """Call the function declared for it. Failing that, call NumPy's on the values if no gradient is at stake."""
    tensors: list[Tensor] = []
    map_nested(lambda one: tensors.append(one) if isinstance(one, Tensor) else None, (arguments, keywords))
    loses = mode.grad_enabled and function not in WITHOUT_GRADIENT and any(one.requires_grad for one in tensors)
    ours, only_for_gradient = NUMPY_FUNCTIONS.get(function, (None, False))
    own = {key.removeprefix("a_"): value for key, value in keywords.items()}  # clip's a_min and a_max
    fits = "out" not in own and not (isinstance(ours, Op) and (own or (function is np.where and len(arguments) == 1)))
    if ours and fits and (mode.tracer or loses or not only_for_gradient):
        return ours(*arguments, **own)
    if loses:
        raise TypeError(
            f"this call of NumPy's {function.__name__} cannot be differentiated; "
            "write it in tensorlite's ops, or pass tensor.numpy() if no gradient is wanted"
        )
    arguments, keywords = map_nested(lambda one: one.numpy() if isinstance(one, Tensor) else one, (arguments, keywords))
    return function(*arguments, **keywords)


@method("__array_ufunc__")
def _array_ufunc(x: Tensor, ufunc: np.ufunc, how: str, *arguments: Any, **keywords: Any) -> Any:
    if how == "__call__" and not keywords and isinstance(ours := NUMPY_FUNCTIONS.get(ufunc, [None])[0], Op):
        return ours(*arguments)  # as for `array * tensor`, which is common
    return _array_function(x, ufunc if how == "__call__" else getattr(ufunc, how), (), arguments, keywords)


# NumPy's shorthands for other functions. They work on tensors as `np.fliplr(t)`, and have no name in `tl`.


def _array_split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.iterable(indices_or_sections):
        indices_or_sections = np.cumsum([*map(len, np.array_split(range(x.shape[axis]), indices_or_sections))])[:-1]
    return split_at(x, indices_or_sections, axis)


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
    np.vsplit: lambda x, parts: split_at(x, parts, 0),
    np.hsplit: lambda x, parts: split_at(x, parts, int(x.ndim > 1)),
    np.dsplit: lambda x, parts: split_at(x, parts, 2),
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
    **dict.fromkeys([np.real, np.conjugate, np.positive, np.copy], lambda x: clone(x)),
}

NUMPY_FUNCTIONS.update({function: (ours, True) for function, ours in SHORTHANDS.items()})
