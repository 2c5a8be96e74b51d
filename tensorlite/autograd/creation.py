"""New tensors, dtypes and the one device, as in PyTorch: floats are float32 unless a dtype is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.elementwise import clone
from tensorlite.autograd.engine import Constant, Shape, as_tensor, mode
from tensorlite.autograd.shapes import broadcast_to, integers
from tensorlite.autograd.tensor import Operand, Tensor, values_of
from tensorlite.errors import UsageError

__all__ = [
    "FloatTensor", "LongTensor", "arange", "device", "empty", "empty_like", "eye", "from_numpy", "full", "full_like",
    "linspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip
DTYPES = {
    "float": "float32", "double": "float64", "long": "int64", "int": "int32", "short": "int16",
    **{name: name for name in ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")},
}  # fmt: skip


@dataclass(frozen=True, init=False)
class device:
    """The CPU, which is the only device."""

    type: ClassVar[str] = "cpu"

    def __init__(self, type: Any = "cpu") -> None:
        if str(type).partition(":")[0] != "cpu":
            raise UsageError(f'tensorlite runs on the CPU alone, not on {type!r}; use the device "cpu"')

    def __str__(self) -> str:
        return "cpu"


def dtype_among(*given: Any, **named: Any) -> np.dtype | None:
    """The dtype that the arguments of `to` ask for, if any. A device must be the CPU."""
    found = None
    for one in (*given, named.get("device"), named.get("dtype")):
        if isinstance(one, device) or (isinstance(one, str) and one not in np.sctypeDict):
            device(one)
        elif one is not None and not isinstance(one, bool):
            found = one.dtype if isinstance(one, Tensor) else np.dtype(one)
    return found


def sizes(given: Sequence[Any], size: Any = None) -> Shape:
    """A shape, from `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    return integers(size if size is not None else given[0] if len(given) == 1 else given)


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
    dtype = as_tensor(values).dtype
    return np.dtype(np.float32) if dtype.kind == "f" and not hasattr(values, "dtype") else dtype


def tensor(data: Operand, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """A copy of `data`. Python's floats become float32, and an array keeps its dtype."""
    return made(as_tensor(data), _natural(data), dtype=dtype, **options)


def from_numpy(array: np.ndarray) -> Tensor:
    return Tensor(array)


def converted(data: Operand, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """`tl.as_tensor`: like `tensor`, but a tensor keeps its history and an array its memory."""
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
        x = as_tensor(input)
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
