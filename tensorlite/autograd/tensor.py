"""The Tensor: an array, and where it came from."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, Union, cast

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.modes import mode
from tensorlite.axes import Shape
from tensorlite.errors import CaptureError, UsageError

if TYPE_CHECKING:
    from tensorlite.autograd.engine import Op

Operand: TypeAlias = Union["Tensor", np.ndarray, np.generic, float, Sequence[Any]]

DTYPES = frozenset(np.dtype(code) for code in "fd?" + np.typecodes["AllInteger"])
NUMBERS = (int, float, np.integer, np.floating)


class Spec(NamedTuple):
    """All that is known of an array without its values."""

    shape: Shape
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Numel(int):
    """The number of elements, as in NumPy. Called, as in PyTorch, it gives the shape or the size of one axis."""

    of: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.of if dim is None else self.of[dim]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **keywords: Any) -> Any:
        """Only a plain int leaves float32 as it is."""
        return getattr(ufunc, method)(*(int(x) if isinstance(x, Numel) else x for x in given), **keywords)


class Tensor:
    """An array of float32, float64, integers or booleans. It shares memory with the array that it is made from.

    If an input of an op `requires_grad`, so does the result, and it remembers the `op`, its `inputs` and its
    `settings`. These references only point back in time, so a graph is freed as soon as its last result is dropped.
    `x += 1` makes a new tensor, except under `no_grad`, where it updates one that no op computed.
    Operators and most methods are added by the declarations of their ops.
    """

    __slots__ = ("__weakref__", "data", "earlier", "grad", "inputs", "op", "requires_grad", "serial", "settings")
    settings: dict[str, Any]
    earlier: Tensor  # what it was before it was last changed in place, if that change has a history
    role: ClassVar[str] = ""  # or "parameter", "buffer", "placeholder", or "number" for that of a bare number

    def __init__(self, data: Operand, requires_grad: bool = False, dtype: Any = None, *sizes: int) -> None:
        if type(data) is int and type(requires_grad) is int and requires_grad:  # PyTorch's Tensor(2, 3)
            shape = (data, requires_grad, *([] if dtype is None else [dtype]), *sizes)
            data, requires_grad, dtype = np.zeros(shape, np.float32), False, None
        self.data: np.ndarray = np.asarray(data.numpy() if isinstance(data, Tensor) else data, dtype)
        if self.data.dtype not in DTYPES:
            raise UsageError(f"a tensor holds float32, float64, integers or booleans, not {self.data.dtype}")
        if requires_grad and self.data.dtype.kind != "f":
            raise UsageError(f"only floats can require a gradient, not {self.data.dtype}; pass dtype=np.float32")
        self.requires_grad = requires_grad
        self.grad: Tensor | None = None
        self.op: Op | None = None
        self.inputs: tuple[Tensor, ...] = ()
        self.serial = 0  # results with a history are numbered from 1, in the order they are computed

    shape = cast(tuple[int, ...], property(operator.attrgetter("data.shape")))  # twice as fast as a method
    dtype = cast(np.dtype, property(operator.attrgetter("data.dtype")))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Numel:
        size = Numel(math.prod(self.shape))
        size.of = self.shape
        return size

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length; use .item()")
        return self.shape[0]

    def __repr__(self) -> str:
        values = np.array2string(self.data, separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}{', requires_grad=True' if self.requires_grad else ''})"

    # Reading values

    def numpy(self) -> np.ndarray:
        """The values, as an array that shares the tensor's memory."""
        if mode.tracer is not None:
            raise CaptureError(
                "code that reads a tensor's values (item, numpy, bool, a boolean index) cannot be captured"
            )
        return np.asarray(self.data)

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """NumPy converts alike in `np.asarray(t)`, `np.array([t, u])` and `array.dot(t)`, so all of them warn."""
        values = self.numpy()
        if self.requires_grad and mode.grad_enabled:
            warnings.warn(
                "a tensor that requires a gradient became a NumPy array, through which no gradient passes; "
                "use tl.stack([t, u]) or array @ t to keep it, or t.numpy() for the values alone",
                stacklevel=2,
            )
        return np.array(values, dtype, copy=copy)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    if TYPE_CHECKING:

        def _binary(self, other: Operand) -> Tensor: ...
        def _unary(self) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __floordiv__ = __mod__ = __and__ = __or__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __abs__ = __invert__ = _unary
        __hash__ = object.__hash__  # as a key of a dict or a member of a set, a tensor stands for itself

        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Operand) -> None: ...
        def __getattr__(self, name: str) -> Any: ...


class Constant(Tensor):
    """A number or an array that was passed where a tensor was expected."""

    __slots__ = ()


class Fresh(Tensor):
    """A gradient in an array that nothing else has."""

    __slots__ = ()


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, (list, tuple)) and _holds_tensor(x):
        return cast(Tensor, np.stack([*map(as_tensor, x)]))  # NumPy hands this to our own
    return Constant(x)


def _holds_tensor(x: Any) -> bool:
    return any(map(_holds_tensor, x)) if isinstance(x, (list, tuple)) else isinstance(x, Tensor)


def values_of(x: Operand) -> np.ndarray:
    """The bare values, where no gradient is meant to pass."""
    return x.numpy() if isinstance(x, Tensor) else np.asarray(x)
