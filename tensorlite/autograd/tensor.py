"""The Tensor: an array, and where it came from."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, Union, cast

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.modes import mode
from tensorlite.autograd.storage import current, expose, refuse_overwritten
from tensorlite.axes import Shape, Size
from tensorlite.errors import CaptureError, UsageError, lacking

if TYPE_CHECKING:
    from tensorlite.autograd.engine import Op

Operand: TypeAlias = Union["Tensor", np.ndarray, np.generic, float, Sequence[Any]]

DTYPES = frozenset(np.dtype(code) for code in "fd?" + np.typecodes["AllInteger"])
NUMBERS = (int, float, np.integer, np.floating)


class defaults:
    """For all threads."""

    float: np.dtype = np.dtype(np.float32)  # of new tensors and layers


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
    """An array of float32, float64, integers or booleans.

    If an input of an op `requires_grad`, so does the result, and it remembers the `op`, its `inputs` and its
    `settings`. These references only point back in time, so a graph is freed as soon as its last result is dropped.
    Operators and most methods are added by the declarations of their ops.
    """

    _values: Any = None  # its array, or a Pin or a LazyValue that stands for it
    requires_grad: bool = False
    grad: Tensor | None = None
    op: Op | None = None
    inputs: tuple[Tensor, ...] = ()
    settings: dict[str, Any]
    serial: int = 0  # results with a history are numbered from 1, in the order they are computed
    hooks: Sequence[Callable[[Tensor], Tensor | None]] = ()  # each is given its gradient, and may replace it
    retains_grad: bool = False
    original: Any = None  # if it stands for a result whose values were released, a weak reference to that
    origin: Any = None  # the LazyGraph that computed it with its history, and its number there

    storage: Any = None  # a Storage, once it is shared or changed
    writes: Any = None  # and the Writes of its memory
    base: Any = None  # a View, if it is one
    earlier: Any = None  # what it was before it was last changed in place, if that change has a history

    role: ClassVar[str] = ""  # or "parameter" or "buffer"
    abstract: ClassVar[bool] = False  # it is a placeholder, without values
    borrows: ClassVar[bool] = False  # its array is not its own to change
    compiled = False  # ops on it are lazy however small: it is an optimizer's parameter, or comes from one
    weak: bool = False  # it stands for Python's numbers, which take the precision of the tensor beside them

    def __init__(self, *given: Any, **named: Any) -> None:
        """`Tensor(values)` and `Tensor(*sizes)` are float32, as in PyTorch.

        With `Tensor(values, requires_grad, dtype)`, which PyTorch lacks, an array keeps its dtype unless one is given.
        """
        named.pop("device", None)
        if not named and all(isinstance(x, (int, np.integer, Size)) and type(x) is not bool for x in given):
            self._take(np.zeros(given[0] if len(given) == 1 else given or 0, defaults.float))
        elif len(given) + len(named) == 1:
            values = given[0] if given else named["data"]
            self._take(values, dtype=None if isinstance(values, Tensor) else defaults.float)
        else:
            self._take(*given, **named)

    def _take(self, data: Operand, requires_grad: bool = False, dtype: DTypeLike | None = None) -> None:
        """Share the memory of a tensor or an array, if it can be shared as it is."""
        if isinstance(data, Tensor) and not values_of(data).flags.writeable:
            data = values_of(data).copy()
        values = data.numpy() if isinstance(data, Tensor) else np.asarray(data)
        if values.dtype.kind not in "biuf":
            checked(values)
        self.array = checked(np.asarray(values, natural_dtype(data, values.dtype) if dtype is None else dtype))
        if isinstance(data, Tensor) and self.array is values:
            self.storage, self.writes = data.storage, data.writes
        expose(self)
        if requires_grad and self.dtype.kind != "f":
            raise UsageError(f"only floats can require a gradient, not {self.dtype}; pass dtype=np.float32")
        self.requires_grad = requires_grad
        if mode.scope:
            mode.scope.made.add(self)

    @property
    def array(self) -> np.ndarray:
        """The engine's own access, to keep or change. Others call `numpy()`, which takes a view again if need be."""
        return self._values if type(self._values) is np.ndarray else self._values.expose(self)

    @array.setter
    def array(self, values: np.ndarray) -> None:
        if self.requires_grad and self.inputs:
            read(self)  # its history goes by the value that it had
        self._values = values

    dtype = cast(np.dtype, property(operator.attrgetter("_values.dtype")))  # twice as fast as a method
    ndim = cast(int, property(operator.attrgetter("_values.ndim")))
    _shape = cast(Shape, property(operator.attrgetter("_values.shape")))  # a plain tuple, for what runs at every op

    @property
    def shape(self) -> Shape:
        return Size(self._shape)

    @property
    def size(self) -> Numel:
        size = Numel(math.prod(self.shape))
        size.of = self.shape
        return size

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor without axes has no length; use .item()")
        return self._shape[0]

    def __repr__(self) -> str:
        values = np.array2string(read(current(self)), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}{', requires_grad=True' if self.requires_grad else ''})"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_why_lacking(name))

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the values and the user's own attributes, but no history, and shares nothing."""
        state = {name: value for name, value in vars(self).items() if name not in Tensor.__annotations__}
        array = current(self).array
        state |= {"array": array if array.flags.writeable else array.copy(), "requires_grad": self.requires_grad}
        return state | {"grad": None if self.role else self.grad}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._values = vars(self).pop("array")
        expose(self)

    # Reading values

    def numpy(self, *, force: bool = False) -> np.ndarray:
        """The values, as an array that shares the tensor's memory."""
        values_of(self)
        expose(x := current(self))
        return x.array

    def item(self) -> Any:
        return values_of(self).item()

    def tolist(self) -> Any:
        return values_of(self).tolist()

    def __bool__(self) -> bool:
        return bool(values_of(self))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind == "f" or self.size != 1:
            raise TypeError(f"only a tensor of one integer can stand for an int, not {Spec(self.shape, self.dtype)}")
        return int(self)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification or not (self.ndim or self.abstract) else repr(self)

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

    def __dlpack__(self, **options: Any) -> Any:
        """By this, other libraries take a tensor as they take an array: `torch.tensor(t)`."""
        return np.require(self.numpy(), requirements="W").__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool((self == value).any())

    if TYPE_CHECKING:
        data: Tensor

        def _binary(self, other: Operand) -> Tensor: ...
        def _unary(self) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __floordiv__ = __mod__ = __and__ = __or__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __abs__ = __invert__ = _unary
        __hash__ = object.__hash__  # as a key of a dict or a member of a set, a tensor stands for itself

        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Operand) -> None: ...


@functools.lru_cache(256)
def _why_lacking(name: str) -> str:
    """Finding the nearest names is slow, and other libraries ask for the same ones again and again."""
    return str(lacking("Tensor", name, vars(Tensor)))


class Constant(Tensor):
    """A number, a list or an array that was passed where a tensor was expected."""

    borrows = True

    def __init__(self, values: Any, dtype: DTypeLike | None = None) -> None:
        self._values = checked(np.asarray(values, dtype))


class Fresh(Tensor):
    """A gradient in an array that nothing else has."""

    def __init__(self, array: np.ndarray) -> None:
        self._values = array


class Valueless(Tensor):
    """A tensor of which only the shape and the dtype are known."""

    _shape: Shape = ()
    dtype: np.dtype = np.dtype(np.float32)
    ndim = cast(int, property(lambda x: len(x._shape)))

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self._shape, self.dtype = shape, dtype


class Overwritten(Valueless):
    """Stands in for a tensor whose values are gone. A rule that needs only its shape and dtype still works."""

    @property  # type: ignore[misc]
    def array(self) -> np.ndarray:
        refuse_overwritten(self._shape)


def as_of(moment: int, x: Tensor) -> Tensor:
    """`x`, if it still holds what it held at that moment."""
    lost = x.writes is not None and x.writes.last > moment and not x.abstract
    return Overwritten(x._shape, x.dtype) if lost else x


def read(x: Tensor) -> np.ndarray:
    """The tensor's array, only to look at now."""
    values = x._values
    return values if type(values) is np.ndarray else x.array if values is None else values.read(x)


def checked(array: np.ndarray) -> np.ndarray:
    if array.dtype not in DTYPES:
        raise UsageError(f"a tensor holds float32, float64, integers or booleans, not {array.dtype}")
    return array


def wrap(values: Any) -> Tensor:
    """A tensor on this very array, which nothing else is expected to read."""
    x = object.__new__(Tensor)
    x._values = checked(np.asarray(values))
    return x


def natural_dtype(given: Any, found: np.dtype) -> np.dtype:
    """Python's floats become float32. Whatever has a dtype of its own keeps it, also inside a list."""
    while isinstance(given, (list, tuple)) and given:
        given = given[0]
    return defaults.float if found.kind == "f" and not hasattr(given, "dtype") else found


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, (list, tuple)) and _holds_tensor(x):
        return cast(Tensor, np.stack([*map(as_tensor, x)]))  # NumPy hands this to our own
    constant = Constant(x)
    constant.weak = not isinstance(x, np.ndarray)
    return constant


def _holds_tensor(x: Any) -> bool:
    return any(map(_holds_tensor, x)) if isinstance(x, (list, tuple)) else isinstance(x, Tensor)


def values_of(x: Operand) -> np.ndarray:
    """The bare values, to read, where no gradient is meant to pass."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    if mode.tracer is not None:
        raise CaptureError("code that reads a tensor's values (item, numpy, bool, a boolean index) cannot be captured")
    return read(current(x))
