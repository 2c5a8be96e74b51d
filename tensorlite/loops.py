"""The language between the compiler and a back end: loops that store expressions of strided views.

A `Loop` is an index space and the stores that it makes at every point. Its views have one stride for each of its
axes, so transposing, slicing, broadcasting and sliding a window change numbers and move nothing.
"""

from __future__ import annotations

import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorlite.axes import Shape

BOOL, INDEX, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)

# The operations, by the names of NumPy's ufuncs. Besides them there are "where", "cast", "term" and the leaves.
TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
ON_ANY = {"add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", *TESTS}
ON_INTEGERS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}
ON_FLOATS = {"divide", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma"}
ON_FLOAT32 = {
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "hypot", "sin", "cos", "tan", "arcsin", "arccos",
    "arctan", "sinh", "cosh", "tanh", "arcsinh", "arctanh",
}  # fmt: skip


class View(NamedTuple):
    """Element `offset + strides · position` of a memory. Without a memory, that number itself."""

    memory: Any
    offset: int
    strides: Shape


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda self, other: apply(name, other, self) if reflected else apply(name, self, other)


class Expr:
    """One number for each point of a loop. Equal expressions are the same object, so what is common is shared.

    A "load" has a View as its `detail`, and perhaps an argument that is added to the view's offset. A "constant" has
    the bytes of its value. A "term" is a product that a sum may take in without rounding it first.
    """

    __slots__ = ("__weakref__", "arguments", "depth", "detail", "dtype", "loads", "op")
    op: str
    dtype: np.dtype
    arguments: tuple[Expr, ...]
    detail: Any
    depth: int
    loads: tuple[Expr, ...]  # all of those below it, and itself if it is one
    _known: ClassVar[weakref.WeakValueDictionary[Any, Expr]] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    def __new__(cls, op: str, dtype: np.dtype, arguments: tuple[Expr, ...] = (), detail: Any = None) -> Expr:
        key = op, dtype, arguments, detail
        with cls._lock:
            if (self := cls._known.get(key)) is None:
                self = cls._known[key] = super().__new__(cls)
                self.op, self.dtype, self.arguments, self.detail = key
                self.depth = 1 + max([argument.depth for argument in arguments], default=0)
                below = [load for argument in arguments for load in argument.loads]
                self.loads = tuple(dict.fromkeys([self, *below] if op == "load" else below))
        return self

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __abs__(self) -> Expr:
        return apply("absolute", self)

    @property
    def value(self) -> Any:
        """A constant's number."""
        return np.frombuffer(self.detail, self.dtype)[0]

    def cast(self, dtype: Any) -> Expr:
        if self.op == "constant":
            return constant(self.value.astype(dtype), dtype)
        return self if self.dtype == dtype else Expr("cast", np.dtype(dtype), (self,))


def constant(value: Any, dtype: Any) -> Expr:
    return Expr("constant", np.dtype(dtype), (), np.array(value, dtype).tobytes())


def load(memory: Any, dtype: Any, strides: Iterable[int], offset: int = 0) -> Expr:
    return Expr("load", np.dtype(dtype), (), View(memory, offset, tuple(strides)))


def apply(op: str, *operands: Any) -> Expr:
    """An operation on expressions of one dtype, which plain numbers among them take too."""
    dtype = next(x.dtype for x in operands if isinstance(x, Expr))
    arguments = tuple([x if isinstance(x, Expr) else constant(x, dtype) for x in operands])
    return Expr(op, BOOL if op in TESTS else dtype, arguments)


def where(test: Expr, yes: Any, no: Any) -> Expr:
    both = apply("where", yes, no)
    return Expr("where", both.dtype, (test, *both.arguments))


def rewriter(change: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that copies an expression with `change` applied to each of its loads."""
    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        if not expr.loads:
            return expr
        if (new := done.get(expr)) is None:
            new = (
                Expr(expr.op, expr.dtype, tuple(map(rewrite, expr.arguments)), expr.detail) if expr.arguments else expr
            )
            new = done[expr] = change(new) if expr.op == "load" else new
        return new

    return rewrite


def viewing(change: Callable[[View], View]) -> Callable[[Expr], Expr]:
    return rewriter(lambda old: Expr("load", old.dtype, old.arguments, change(old.detail)))


class Axis(NamedTuple):
    """An axis in terms of earlier ones: a step along it is `step` along the axis `old`, which None does not move."""

    size: int
    old: int | None
    step: int = 1


def reindexing(axes: Sequence[Axis], starts: Sequence[tuple[int, int]] = ()) -> Callable[[Expr], Expr]:
    """A function that moves expressions to new axes, whose origin lies at `starts`: (old axis, index) pairs."""

    def move(view: View) -> View:
        offset = view.offset + sum([view.strides[old] * index for old, index in starts])
        strides = [0 if old is None else view.strides[old] * step for _, old, step in axes]
        return View(view.memory, offset, tuple(strides))

    return viewing(move)


def common_factors(*shapes: Shape) -> Shape | None:
    """The coarsest shape that each of these, of one size, can be split into; None if there is none."""
    ends = sorted({1}.union(*(itertools.accumulate(shape, operator.mul) for shape in shapes)))
    pairs = list(itertools.pairwise(ends))
    return None if any(end % start for start, end in pairs) else tuple(end // start for start, end in pairs)


def splitting(shape: Shape, finer: Shape) -> list[Axis]:
    """The axes of `finer`, in terms of those of `shape` that they were split from."""
    axes, old, left = [], -1, 1
    for size in finer:
        while left == 1:
            left = shape[(old := old + 1)]
        axes.append(Axis(size, old, left := left // size))
    return axes


def joining(shape: Shape, views: Sequence[View], order: Iterable[int], apart: Iterable[int] = ()) -> list[Axis]:
    """The axes in `order`, with neighbours joined where every view runs on evenly, except the axes `apart`."""
    axes: list[Axis] = []
    for axis in order:
        outer = axes[-1].old if axes else None
        free = outer is not None and outer not in apart and axis not in apart
        even = free and all(view.strides[outer or 0] == view.strides[axis] * shape[axis] for view in views)
        axes.append(Axis(shape[axis] * (axes.pop().size if even else 1), axis))
    return axes


def extent(shape: Shape, view: View) -> int:
    """How many of a loop's points a view tells apart."""
    return math.prod([size for size, stride in zip(shape, view.strides, strict=True) if stride])


def memory_order(shape: Shape, views: Iterable[View]) -> list[int]:
    """The axes from the outermost to the innermost, as the largest of the views lies in memory."""
    largest = sorted((view for view in views if view.memory is not None), key=lambda view: -extent(shape, view))
    return sorted(range(len(shape)), key=lambda axis: [-abs(view.strides[axis]) or -math.inf for view in largest])


def order_of(shape: Shape, expr: Expr) -> list[int]:
    """The same for an expression's loads. Rows that are picked by indices lie far apart."""

    def picked(leaf: Expr) -> View:
        indices = [part.detail.strides for index in leaf.arguments for part in index.loads]
        far = [
            own or max(map(abs, picking), default=0) << 32
            for own, *picking in zip(leaf.detail.strides, *indices, strict=True)
        ]
        return leaf.detail._replace(strides=tuple(far))

    return memory_order(shape, [picked(leaf) if leaf.arguments else leaf.detail for leaf in expr.loads])


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of an array without gaps, whose axes lie in `order` from the outermost in."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


class Store(NamedTuple):
    """What a loop does with a value at each point. `target` is the load of the element that gets it.

    | `how`     | |
    |-----------|-|
    | "set"     | stores it; no two points have one target |
    | "reduce"  | combines all that have one target. The last axis along which the target stands still is reduced by itself first, and if it is the last of all, in 16 interleaved parts |
    | "scatter" | adds it to the target, point after point |
    | "product" | sums a term of two loads in order, `Loop.block` at a time; then stores the sum, or adds it if `combine` |
    """  # noqa: E501

    target: Expr
    value: Expr
    how: str = "set"
    combine: str | None = None  # "add", "multiply", "maximum" or "minimum"


class Loop(NamedTuple):
    """At each point, all values are computed before any is stored. No axis has size 1.

    If it is no product, a `block` says that its stores read no target, and are best made so many at a time.
    """

    shape: Shape
    stores: tuple[Store, ...]
    block: int = 0

    def loads(self) -> list[Expr]:
        """What it reads, leaving out the targets themselves."""
        parts = (part for store in self.stores for part in (store.value, *store.target.arguments))
        return list(dict.fromkeys([leaf for part in parts for leaf in part.loads]))

    def views(self) -> list[View]:
        return [leaf.detail for leaf in (*(store.target for store in self.stores), *self.loads())]

    def pinned(self) -> list[int]:
        """The axes that decide the order of a sum, and so may be neither split nor joined."""
        for target, _, how, _ in self.stores:
            still = [axis for axis, stride in enumerate(target.detail.strides) if not stride]
            if how != "set":
                return {"reduce": still[-1:], "scatter": list(range(len(self.shape)))[-1:], "product": still}[how]
        return []

    def rewritten(self, rewrite: Callable[[Expr], Expr], shape: Shape | None = None) -> Loop:
        stores = tuple([Store(rewrite(target), rewrite(value), how, by) for target, value, how, by in self.stores])
        return Loop(self.shape if shape is None else shape, stores, self.block)

    def moved(self, axes: Sequence[Axis]) -> Loop:
        if all(axis.old == position for position, axis in enumerate(axes)) and len(axes) == len(self.shape):
            return self
        return self.rewritten(reindexing(axes), tuple([axis.size for axis in axes]))

    def tidy(self) -> Loop:
        """With the fewest axes; if it only sets, in the order that its first target lies in."""
        views, free = self.views(), all(store.how == "set" for store in self.stores)
        order = memory_order(self.shape, views[:1]) if free else range(len(self.shape))
        return self.moved(joining(self.shape, views, order, self.pinned()))
