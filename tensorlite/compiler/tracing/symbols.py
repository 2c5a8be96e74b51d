"""An array without values, on which an op's NumPy forward runs and so writes its own loops.

Arithmetic builds an expression, and views change its strides. Nothing is stored until something needs memory: a sum,
a product, a broadcast, or the result. Each axis is a row of factors with strides of their own, so that a reshape is
free even where NumPy would have to copy.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.compiler.tracing.code import Code, ConstantArray, Unlowerable
from tensorlite.loops import Axis, Expr

DEEPEST, MOST_LOADS = 48, 56  # of an expression; a larger one is stored before it grows on
AxisFactors = tuple[Shape, ...]  # of each axis; one of size 1 has none


class Tracer:
    """What the symbols of one step share."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.orders: dict[Shape | int, Shape] = {}  # how new arrays of a shape, or else of a rank, had best lie
        self.read: set[Any] = set()  # memories that expressions may still load, and that must stay as they are
        self.require: Callable[[Symbol], None] = lambda wrong: None  # has NumPy raise its own error where `wrong`
        self.recur: Callable[..., None]  # `recurrence.recur`, which is built on symbols
        self._constants: dict[Any, ConstantArray] = {}

    def array(self, memory: Any, shape: Shape, dtype: np.dtype, order: Sequence[int], offset: int = 0) -> Symbol:
        strides = (stride for size, stride in zip(shape, loops.dense_strides(shape, order), strict=True) if size != 1)
        return Symbol(self, _whole(shape), loops.load(memory, dtype, strides, offset))

    def empty(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> Symbol:
        """A new array, which may be written to until it is read."""
        order = self.orders.get(shape) or order or self.orders.get(len(shape), range(len(shape)))
        result = self.array(self.code.scratch(math.prod(shape), dtype).memory, shape, dtype, order)
        result.writable = True
        return result

    def symbol(self, given: Any, dtype: Any = None) -> Symbol:
        """A symbol as it is, or one for a constant. An array that is even, or counts evenly, takes no memory."""
        if isinstance(given, Symbol):
            return given if dtype is None else given.astype(dtype, copy=False)
        array = np.asarray(given, dtype)
        if array.dtype.kind not in "biu" and array.dtype not in (np.float32, np.float64):
            raise Unlowerable(f"values of {array.dtype}")
        core = array.squeeze()
        first = core[(0,) * core.ndim]
        if core.tobytes() == first.tobytes() * core.size:
            return Symbol(self, _whole(array.shape), loops.constant(first, array.dtype))
        if array.dtype.kind in "iu" and array.dtype.itemsize >= 4:
            steps = [int(core[tuple(unit)]) - int(first) for unit in np.eye(core.ndim, dtype=int)]
            counted = sum(map(operator.mul, np.ogrid[tuple(map(slice, core.shape))], steps), int(first))
            if max(map(abs, (int(first), *steps))) < 2**31 and np.array_equal(counted, core):
                return Symbol(self, _whole(array.shape), loops.load(None, array.dtype, steps, int(first)))
        memory = self._constants.setdefault((array.dtype, array.tobytes()), ConstantArray(array.flatten()))
        return self.array(memory, array.shape, array.dtype, range(array.ndim))


def _whole(shape: Iterable[int]) -> AxisFactors:
    return tuple([(size,) * (size != 1) for size in shape])


class Symbol(NDArrayOperatorsMixin):
    """`expr` has a stride for each of the factors of all `axes`, in order."""

    writable = False  # whether it is a view of a new array
    private = False  # whether it is a result of arithmetic that no view is taken of, which `+=` may simply replace

    def __init__(self, tracer: Tracer, axes: AxisFactors, expr: Expr) -> None:
        self.tracer, self.axes, self.expr = tracer, axes, expr
        self.shape: Shape = tuple(map(math.prod, axes))
        self.ndim, self.size, self.dtype = len(axes), math.prod(self.shape), expr.dtype

    @property
    def factors(self) -> Shape:
        return tuple(itertools.chain(*self.axes))

    def positions(self, *axes: int) -> list[int]:
        """Where these axes' factors stand among all."""
        starts = [0, *itertools.accumulate(map(len, self.axes))]
        return [position for axis in axes for position in range(starts[axis], starts[axis + 1])]

    def steps(self) -> Shape:
        """The stride of each axis, once it is stored and joined."""
        return tuple(sum(self.expr.detail.strides[at] for at in self.positions(axis)) for axis in range(self.ndim))

    def own_axes(self) -> list[list[Axis]]:
        return [[Axis(self.factors[at], at) for at in self.positions(axis)] for axis in range(self.ndim)]

    def view(self, axes: Iterable[Iterable[Axis]], starts: Sequence[tuple[int, int]] = ()) -> Symbol:
        """The same elements along other axes, whose factors are given in terms of ours."""
        groups = [[factor for factor in axis if factor.size != 1] for axis in axes]
        expr = loops.reindexing([*itertools.chain(*groups)], starts)(self.expr)
        result = Symbol(self.tracer, tuple([tuple([factor.size for factor in axis]) for axis in groups]), expr)
        result.writable, self.private = self.writable, False
        return result

    # Values and memory

    def value(self) -> Expr:
        """The expression, fit to be part of a larger one."""
        if self.expr.op == "dot":
            order = self.tracer.orders.get(self.shape, range(self.ndim))
            self.expr = self.tracer.code.summed(self.factors, self.expr, self.positions(*order))
        if self.expr.depth > DEEPEST or len(self.expr.loads) > MOST_LOADS:
            self.expr = self.tracer.code.kept(self.factors, self.expr)
        self.tracer.read.update(leaf.detail.memory for leaf in self.expr.loads)
        return self.expr

    def stored(self) -> Symbol:
        """Itself, from now on as a plain load."""
        if (expr := self.value()).op != "load" or expr.arguments or expr.detail.memory is None:
            self.expr = self.tracer.code.kept(self.factors, expr)
        return self

    def detached(self) -> Symbol:
        """Its values in scratch of their own, which later writes to its sources leave alone."""
        return self._copy(self.order())

    def order(self) -> Shape:
        """The axes from the outermost to the innermost, as it lies in memory or, once stored, will."""
        if self.expr.op == "dot":
            return tuple(self.tracer.orders.get(self.shape, range(self.ndim)))
        places = loops.order_of(self.factors, self.expr)
        return tuple(
            sorted(range(self.ndim), key=lambda axis: max(map(places.index, self.positions(axis)), default=-1))
        )

    def joined(self, *axes: int) -> Symbol:
        """With one factor in each of these axes, or in all; as a copy, if it does not lie so."""
        axes, views, groups = (
            axes or tuple(range(self.ndim)),
            [leaf.detail for leaf in self.expr.loads],
            self.own_axes(),
        )
        for axis in axes:
            groups[axis] = loops.joining(self.factors, views, self.positions(axis))
        if all(len(groups[axis]) <= 1 for axis in axes):
            return self if all(len(self.axes[axis]) <= 1 for axis in axes) else self.view(groups)
        return self._copy(self.order()).joined()

    def _copy(self, order: Iterable[int]) -> Symbol:
        expr = self.expr if self.expr.op == "dot" else self.value()
        return Symbol(self.tracer, self.axes, self.tracer.code.kept(self.factors, expr, self.positions(*order)))

    def assign(self, given: Any, add: bool = False) -> None:
        """Write to the memory that this is a view of."""
        value = self.tracer.symbol(given, self.dtype)
        if not self.size or (value.expr is self.expr and not add):
            return
        target, value = aligned(self, value.reshape(value.shape[max(0, value.ndim - self.ndim) :]), first_stays=True)
        expr = value.expr if value.expr.op == "dot" else value.value()
        if target.shape != self.shape or self.expr.detail.memory in self.tracer.read:
            raise Unlowerable("writing to an array that has been read")
        self.tracer.code.store(target.factors, target.expr, expr, add)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        if self.dtype == dtype and not copy:
            return self
        return self.tracer.symbol(0, dtype).computed(self.axes, self.value().cast(dtype))

    def computed(self, axes: AxisFactors, expr: Expr) -> Symbol:
        result = Symbol(self.tracer, axes, expr)
        result.private = True
        return result

    def read_only(self) -> Symbol:
        self.writable = False
        return self

    def copy(self, order: str = "K") -> Symbol:
        return self.astype(self.dtype)

    # Views

    def transpose(self, *axes: Any) -> Symbol:
        order = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else normalize_axis_tuple(order, self.ndim)
        own = self.own_axes()
        return self.view(own[axis] for axis in order)

    @property
    def T(self) -> Symbol:
        return self.transpose()

    def reshape(self, *sizes: Any) -> Symbol:
        shape = self.dummy().reshape(*sizes).shape
        if shape == self.shape:
            return self
        flat = loops.joining(self.factors, [leaf.detail for leaf in self.expr.loads], range(len(self.factors)))
        if (finer := loops.common_factors(tuple([factor.size for factor in flat]), shape)) is None:
            return self._copy(range(self.ndim)).reshape(shape)
        pieces = loops.splitting(tuple([factor.size for factor in flat]), finer)
        owners = [piece.old for piece in loops.splitting(shape, finer)]
        groups: list[list[Axis]] = [[] for _ in shape]
        for owner, (size, old, step) in zip(owners, pieces, strict=True):
            groups[owner or 0].append(Axis(size, flat[old or 0].old, step))
        return self.view(groups)

    def flatten(self) -> Symbol:
        return self.reshape(-1).copy()

    def broadcast_to(self, shape: Shape) -> Symbol:
        """What is used many times over is computed once, and stored."""
        if shape == self.shape:
            return self
        if math.prod(shape) > self.size and (expr := self.value()).loads and expr.depth > 1 + (expr.op == "cast"):
            self.stored()
        own: list[list[Axis]] = [[]] * (len(shape) - self.ndim) + self.own_axes()
        return self.view(axis or [Axis(size, None)] for axis, size in zip(own, shape, strict=True))

    def dummy(self) -> np.ndarray:
        """An array of the same shape and dtype, on which NumPy works out and checks shapes for us."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    # NumPy's protocols

    if TYPE_CHECKING:  # `numpy_calls` adds these

        def __getitem__(self, key: Any) -> Symbol: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __array_ufunc__(self, *given: Any, **keywords: Any) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __array__(self, *given: Any, **keywords: Any) -> Any:
        raise Unlowerable("code that needs the array's values")

    __bool__ = __float__ = __int__ = __index__ = __array__


def aligned(*given: Symbol, first_stays: bool = False) -> list[Symbol]:
    """The symbols broadcast against each other, and with the same factors."""
    shape = np.broadcast_shapes(*(x.shape for x in given))
    wide = [x.broadcast_to(shape) for x in given]
    axes = [loops.common_factors(*(x.axes[axis] for x in wide)) for axis in range(len(shape))]
    if None in axes:
        return aligned(*(x if first_stays and x is given[0] else x.joined() for x in given), first_stays=first_stays)

    def split(x: Symbol) -> Symbol:
        pieces = (loops.splitting(own, finer or ()) for own, finer in zip(x.axes, axes, strict=True))
        return x.view(
            [Axis(n, x.positions(axis)[old or 0], step) for n, old, step in p] for axis, p in enumerate(pieces)
        )

    return [x if list(x.axes) == axes else split(x) for x in wide]
