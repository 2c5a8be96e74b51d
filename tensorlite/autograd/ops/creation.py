"""New tensors, as in PyTorch: floats are float32 unless a dtype is given."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import clone, dtype_among
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.primitive import method, set_method
from tensorlite.autograd.tensor import Constant, Operand, Tensor, values_of
from tensorlite.autograd.tensor import as_tensor as wrapped
from tensorlite.axes import Shape, integers, sizes

__all__ = [
    "FloatTensor", "LongTensor", "arange", "as_tensor", "empty", "empty_like", "eye", "from_numpy", "full", "full_like",
    "linspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def made(
    values: Operand, default: DTypeLike, shape: Shape | None = None, *, dtype: DTypeLike | None = None,
    device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """A tensor of its own. In a captured pass it is an op's result, so that every call starts from these values."""
    wanted = dtype_among(device, dtype) or np.dtype(default)
    x = values.detach().astype(wanted) if isinstance(values, Tensor) else Constant(values, dtype=wanted)
    x = clone(x if shape is None else broadcast_to(x, shape))
    return x if mode.tracer or mode.pure else Tensor(x.data, requires_grad)


def _natural(values: Any) -> np.dtype:
    dtype = wrapped(values).dtype
    return np.dtype(np.float32) if dtype.kind == "f" and not hasattr(values, "dtype") else dtype


def tensor(data: Operand, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """A copy of `data`. Python's floats become float32, and an array keeps its dtype."""
    return made(wrapped(data), _natural(data), dtype=dtype, **options)


def from_numpy(array: np.ndarray) -> Tensor:
    return Tensor(array)


def as_tensor(data: Operand, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """Like `tensor`, but a tensor keeps its history and an array its memory."""
    x = data if isinstance(data, Tensor) else Tensor(values_of(data))
    return x.astype(dtype_among(device, dtype) or _natural(data))


def full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    return made(fill_value, _natural(fill_value), integers(size), **options)


def zeros(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes(shape, size), 0.0, **options)


def ones(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes(shape, size), 1.0, **options)


def like(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def alike(input: Operand, *given: Any, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        x = wrapped(input)
        return factory(x.shape, *given, dtype=x.dtype if dtype is None else dtype, **options)

    return alike


empty, zeros_like, ones_like, full_like = zeros, like(zeros), like(ones), like(full)
empty_like = zeros_like


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    bounds = [x.item() if isinstance(x, Tensor) else x for x in ((0, start) if end is None else (start, end))]
    values = np.arange(bounds[0], bounds[1], step)
    return made(values, np.float32 if values.dtype.kind == "f" else np.int64, **options)


def linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    return made(np.linspace(start, end, steps), np.float32, **options)


def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    return made(np.eye(n, m), np.float32, **options)


def typed(dtype: DTypeLike) -> Callable[..., Tensor]:
    """PyTorch's older constructors, which take either sizes or values."""

    def construct(*given: Any) -> Tensor:
        by_size = all(isinstance(one, (int, np.integer)) for one in given)
        return zeros(given or 0, dtype=dtype) if by_size else tensor(given[0], dtype)

    construct.dtype = np.dtype(dtype)  # type: ignore[attr-defined]  # for `x.type(FloatTensor)`
    return construct


FloatTensor, LongTensor = typed(np.float32), typed(np.int64)


def _new(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *given, **options: factory(*given, **{"dtype": x.dtype} | options)


method("new_zeros new_empty")(_new(zeros))
method("new_ones")(_new(ones))
method("new_full")(_new(full))
method("new_tensor")(_new(tensor))
set_method("new", lambda x, *given: typed(x.dtype)(*(given[0] if given and isinstance(given[0], tuple) else given)))
