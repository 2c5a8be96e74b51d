"""New tensors, as in PyTorch: floats are float32 unless a dtype is given."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import clone, dtype_among, on_cpu
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.primitive import method, set_method
from tensorlite.autograd.tensor import Constant, Operand, Tensor, defaults, natural_dtype, values_of, wrap
from tensorlite.autograd.tensor import as_tensor as wrapped
from tensorlite.axes import Shape, Size, integers, sizes

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "arange", "as_tensor",
    "empty", "empty_like", "eye", "from_numpy", "full", "full_like", "linspace", "ones", "ones_like", "tensor", "zeros",
    "zeros_like",
]  # fmt: skip


def made(
    values: Operand, default: DTypeLike, shape: Shape | None = None, *, dtype: DTypeLike | None = None,
    device: Any = None, requires_grad: bool = False, pin_memory: bool = False,
) -> Tensor:  # fmt: skip
    """A tensor of its own. In a captured pass it is an op's result, so that every call starts from these values."""
    wanted = dtype_among(device, dtype) or np.dtype(default)
    if mode.tracer:
        x = values.detach().astype(wanted) if isinstance(values, Tensor) else Constant(values, wanted)
        return clone(x if shape is None else broadcast_to(x, shape)).requires_grad_(requires_grad)
    array = np.empty(np.shape(values) if shape is None else shape, wanted)
    array[...] = values_of(values)
    x = wrap(array)
    if mode.scope:
        mode.scope.made.add(x)
    return x.requires_grad_() if requires_grad else x


def _natural(values: Any) -> np.dtype:
    return natural_dtype(values, wrapped(values).dtype)


def tensor(data: Operand, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """A copy of `data`. Python's floats become float32, and an array keeps its dtype."""
    return made(wrapped(data), _natural(data), dtype=dtype, **options)


def from_numpy(array: np.ndarray) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes an array, not a {type(array).__name__}; use tl.tensor")
    return Tensor(array, False)


def as_tensor(data: Operand, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """Like `tensor`, but a tensor keeps its history and an array its memory."""
    if not isinstance(data, (Tensor, np.ndarray)):
        return tensor(data, dtype, device=device)
    x = data if isinstance(data, Tensor) else from_numpy(data)
    return x.astype(dtype_among(device, dtype) or x.dtype)


def full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    return made(
        fill_value,
        _natural(fill_value.item() if isinstance(fill_value, np.generic) else fill_value),
        integers(size),
        **options,
    )


def zeros(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes(shape, size), 0.0, **options)


def ones(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes(shape, size), 1.0, **options)


def like(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def alike(
        input: Operand, *given: Any, dtype: DTypeLike | None = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        x = wrapped(input)
        return factory(x.shape, *given, dtype=x.dtype if dtype is None else dtype, **options)

    return alike


empty, zeros_like, ones_like, full_like = zeros, like(zeros), like(ones), like(full)
empty_like = zeros_like


def _bounds(given: tuple[Any, ...], options: dict[str, Any]) -> list[Any]:
    """For a range of integers, PyTorch first makes its bounds whole."""
    whole = (dtype_among(options.get("dtype")) or defaults.float).kind != "f"
    return [int(x) if whole else x.item() if isinstance(x, Tensor) else x for x in given]


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    given = (0, start, step) if end is None else (start, end, step)
    values = np.arange(*_bounds(given, options))
    return made(values, defaults.float if values.dtype.kind == "f" else np.int64, **options)


def linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    start, end = _bounds((start, end), options)
    return made(np.linspace(start, end, steps), defaults.float, **options)


def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    return made(np.eye(n, m), defaults.float, **options)


def typed(dtype: DTypeLike) -> Callable[..., Tensor]:
    """PyTorch's older constructors, which take either sizes or values."""

    def construct(*given: Any, device: Any = None) -> Tensor:
        on_cpu(device)
        if all(isinstance(one, (int, np.integer, Size)) for one in given):
            return zeros(*given or [0], dtype=dtype)
        (values,) = given
        return as_tensor(values, dtype)

    construct.dtype = np.dtype(dtype)  # type: ignore[attr-defined]  # for `x.type(FloatTensor)`
    return construct


FloatTensor, DoubleTensor, LongTensor, IntTensor = map(typed, (np.float32, np.float64, np.int64, np.int32))
ByteTensor, BoolTensor = typed(np.uint8), typed(bool)


def _new(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *given, **options: factory(*given, **{"dtype": x.dtype} | options)


method("new_zeros new_empty")(_new(zeros))
method("new_ones")(_new(ones))
method("new_full")(_new(full))
method("new_tensor")(_new(tensor))
set_method("new", lambda x, *given: typed(x.dtype)(*given))
