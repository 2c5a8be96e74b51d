"""The Tensor: an array, where it came from, and NumPy's operators and methods for the ops."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, Union, cast

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.errors import CaptureError, UsageError

Operand: TypeAlias = Union["Tensor", np.ndarray, np.generic, float, Sequence[Any]]
Axes: TypeAlias = int | Sequence[int] | None
DTYPES = frozenset(np.dtype(code) for code in "fd?" + np.typecodes["AllInteger"])


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    """The method for a binary operator. It finds its op by name, since ops are declared after Tensor is."""

    def method(self: Tensor, other: Operand) -> Tensor:
        if other is None or isinstance(other, str):
            return NotImplemented
        function = getattr(autograd, name, None) or getattr(autograd.arrays, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _augmented(plain: Callable[[Tensor, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        result = plain(self, other)
        return result if result is NotImplemented else updating.augment(self, result)

    return method


def _mask(operand: Operand) -> Tensor:
    if (x := engine.as_tensor(operand)).dtype != bool:
        raise TypeError(f"&, | and ~ take boolean tensors, not {x.dtype}; comparisons beside them need parentheses")
    return x


class Size(int):
    """The number of elements, as in NumPy. Called, as in PyTorch, it gives the shape or the size of one axis."""

    of: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.of if dim is None else self.of[dim]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **keywords: Any) -> Any:
        """Only a plain int leaves float32 as it is."""
        return getattr(ufunc, method)(*(int(x) if isinstance(x, Size) else x for x in given), **keywords)


class Tensor:
    """An array of float32, float64, integers or booleans. It shares memory with the array that it is made from.

    If an input of an op `requires_grad`, so does the result, and it remembers the `op`, its `inputs` and its
    `settings`. These references only point back in time, so a graph is freed as soon as its last result is dropped.
    `x += 1` makes a new tensor, except under `no_grad`, where it updates one that no op computed.
    Most methods are added by `methods`.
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
        self.op: engine.Op | None = None
        self.inputs: tuple[Tensor, ...] = ()
        self.serial = 0  # results with a history are numbered from 1, in the order they are computed

    def backward(self, cotangent: Operand | None = None, retain_graph: bool = True) -> None:
        """Add the gradient of `(self * cotangent).sum()` to `.grad` of each tensor made with `requires_grad=True`."""
        differentiation.backward(self, cotangent)

    def detach(self) -> Tensor:
        """The same values, through which no gradient passes."""
        return elementwise.detach(self)

    shape = cast(tuple[int, ...], property(operator.attrgetter("data.shape")))  # twice as fast as a method
    dtype = cast(np.dtype, property(operator.attrgetter("data.dtype")))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        size = Size(math.prod(self.shape))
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
        if engine.mode.tracer is not None:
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
        if self.requires_grad and engine.mode.grad_enabled:
            warnings.warn(
                "a tensor that requires a gradient became a NumPy array, through which no gradient passes; "
                "use tl.stack([t, u]) or array @ t to keep it, or t.numpy() for the values alone",
                stacklevel=2,
            )
        return np.array(values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **keywords: Any) -> Any:
        return numpy_calls.dispatch(ufunc if method == "__call__" else getattr(ufunc, method), arguments, keywords)

    def __array_function__(self, function: Callable, types: Any, arguments: tuple, keywords: dict) -> Any:
        return numpy_calls.dispatch(function, arguments, keywords)

    # Operators

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __iadd__, __isub__, __imul__ = _augmented(__add__), _augmented(__sub__), _augmented(__mul__)
    __itruediv__, __ipow__, __imatmul__ = _augmented(__truediv__), _augmented(__pow__), _augmented(__matmul__)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__  # as a key of a dict or a member of a set, a tensor stands for itself

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __abs__(self) -> Tensor:
        return elementwise.abs(self)

    def __invert__(self) -> Tensor:
        return elementwise.logical_not(_mask(self))

    def __and__(self, other: Operand) -> Tensor:
        return elementwise.logical_and(_mask(self), _mask(other))

    def __or__(self, other: Operand) -> Tensor:
        return elementwise.logical_or(_mask(self), _mask(other))

    __rand__, __ror__ = __and__, __or__

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.index(self, key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        updating.assign(self, key, value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    # Methods

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else elementwise.astype(self, dtype=np.dtype(dtype))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        return shapes.flatten(self, start_dim, end_dim)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return shapes.swapaxes(self, axis1, axis2)

    @property
    def T(self) -> Tensor:
        return shapes.transpose(self)


def values_of(x: Operand) -> np.ndarray:
    """The bare values, where no gradient is meant to pass."""
    return x.numpy() if isinstance(x, Tensor) else np.asarray(x)


# Ops make tensors and tensors call ops, so one of the two has to be imported last.
from tensorlite import autograd  # noqa: E402, I001
from tensorlite.autograd import differentiation, elementwise, engine  # noqa: E402
from tensorlite.autograd import indexing, numpy_calls, shapes, updating  # noqa: E402
