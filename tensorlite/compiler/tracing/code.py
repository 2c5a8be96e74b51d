"""The instructions of one step's forward or backward, and how they are written: stores, reductions and products.

The order of every sum is fixed here, from the step alone. Nothing that the schedule decides later can change it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.cpu.runtime.kernels import Place, Sharing
from tensorlite.loops import FLOAT, Axis, Expr, Loop, Store, View, load

# The most terms that are summed by themselves, before their sum joins the others'. Short sums lose fewer digits.
COLUMN_BLOCK, PRODUCT_BLOCK, ROW_BLOCK = 64, 384, 4096
LEAST_STAGED, STAGES = 65_536, 64  # points of a reduction, and the most parts that it is cut into
MOST_UNROLLED = 25  # terms, such as a window's, that are written out and need no loop


class Unlowerable(Exception):
    """What was asked for has no kernel."""


class MemoryName(NamedTuple):
    """A memory within a step: an input "x", an output "y", the cotangent "dy", a gradient "dx", or "scratch"."""

    kind: str
    number: int = 0


@dataclass(frozen=True, eq=False)
class ConstantArray:
    """A memory that holds this array."""

    array: np.ndarray


class Native(NamedTuple):
    """A tuned kernel, a sealed loop or a callback.

    It may read any of its places, and writes those at the positions `written`. If nothing reads them, it is dropped.
    """

    function: Any
    arguments: tuple[Any, ...]
    written: tuple[int, ...]
    sharing: Sharing | None = None


Instruction = Loop | Native


def reads(instruction: Instruction) -> set[Any]:
    if isinstance(instruction, Native):
        return {argument.memory for argument in instruction.arguments if isinstance(argument, Place)}
    adding = [store.target for store in instruction.stores if store.combine and store.how != "reduce"]
    return {leaf.detail.memory for leaf in (*instruction.loads(), *adding)} - {None}


def writes(instruction: Instruction) -> set[Any]:
    if isinstance(instruction, Native):
        return {instruction.arguments[position].memory for position in instruction.written}
    return {store.target.detail.memory for store in instruction.stores}


def renamed(instruction: Instruction, rename: Callable[[Any], Any]) -> Instruction:
    if isinstance(instruction, Native):
        arguments = [Place(rename(a.memory), a.offset) if isinstance(a, Place) else a for a in instruction.arguments]
        return instruction._replace(arguments=tuple(arguments))
    return instruction.rewritten(loops.viewing(lambda v: v if v.memory is None else View(rename(v.memory), *v[1:])))


def dot(left: Expr, right: Expr) -> Expr:
    """A product of two loads that is yet to be summed. Its `detail` has the size and two strides of each summed axis.

    It stays in this form while views are taken of it, so that it can be computed straight into its last place.
    """
    return Expr("dot", left.dtype, (left, right), ())


class Code:
    """`scratch` gives the bytes of each scratch memory by its number; a step's forward and backward share it."""

    def __init__(self, scratch: list[int], outputs: str) -> None:
        self.instructions: list[Instruction] = []
        self.scratch_sizes, self.writable = scratch, ("scratch", outputs)
        self.known: dict[Any, Expr] = {}  # what was computed into scratch, and its load
        self.multiply_adds = 0

    def __call__(self, kernel: Any, *arguments: Any, sharing: Sharing | None = None) -> None:
        """Add a call of a tuned kernel."""
        written = (i for i, a in enumerate(arguments) if isinstance(a, Place) and a.memory.kind in self.writable)
        self.instructions.append(Native(kernel, arguments, tuple(written), sharing))

    def memories(self) -> set[Any]:
        return {memory for one in self.instructions for memory in reads(one) | writes(one)}

    def scratch(self, count: int, dtype: np.dtype = FLOAT) -> Place:
        self.scratch_sizes.append(count * dtype.itemsize)
        return Place(MemoryName("scratch", len(self.scratch_sizes) - 1))

    def fresh(self, shape: Shape, dtype: np.dtype, order: Sequence[int]) -> Expr:
        """The load of a new scratch array, whose axes lie in `order`."""
        return load(self.scratch(math.prod(shape), dtype).memory, dtype, loops.dense_strides(shape, order))

    def copy(self, shape: Shape, source: Place, source_strides: Shape, target: Place, target_strides: Shape) -> None:
        """Copy floats, for the tuned kernels."""
        written = load(target.memory, FLOAT, target_strides, target.offset // 4)
        self.store(shape, written, load(source.memory, FLOAT, source_strides, source.offset // 4))

    def clear(self, place: Place, count: int) -> None:
        self.store((count,), load(place.memory, FLOAT, [1], place.offset // 4), loops.constant(0, FLOAT))

    def store(self, shape: Shape, target: Expr, value: Expr, add: bool = False) -> None:
        """Set the target to the value at every point, or add to it. Only added targets may overlap."""
        if 0 in shape or (value is target and not add):
            return
        if value.op == "dot" and self._is_matrix_product(shape, value) and not target.arguments:
            if total := self._by_groups(shape, target, value):
                self.store(shape, target, total, add)
            else:
                self._product(shape, target, value, add)
            return
        value = self.summed(shape, value) if value.op == "dot" else value
        store = Store(target, _term(value), "scatter", "add") if add else Store(target, value)
        order = loops.order_of(shape, target)
        loop = Loop(shape, (store,)).moved([Axis(shape[axis], axis) for axis in order if shape[axis] > 1])
        last = self.instructions[-1] if self.instructions else None
        if add and isinstance(last, Loop) and _adds_alongside(last, loop):  # the taps of a window, in one pass
            self.instructions[-1] = last._replace(stores=last.stores + loop.stores)
        else:
            self.instructions.append(loop if add else loop.tidy())

    def kept(self, shape: Shape, value: Expr, order: Sequence[int] | None = None) -> Expr:
        """The load of the value, once it has been computed into scratch."""
        order = loops.order_of(shape, value) if order is None else order
        if (key := (shape, value, tuple(order))) not in self.known:
            self.store(shape, target := self.fresh(shape, value.dtype, order), value)
            self.known[key] = target
        return self.known[key]

    def reduce(self, shape: Shape, value: Expr, axes: Collection[int], combine: str) -> Expr:
        """Combine the values along `axes`, to give an expression over the other axes."""
        others = [Axis(size, axis) for axis, size in enumerate(shape) if axis not in axes]
        if value.op == "dot":
            left, right = (leaf.detail.strides for leaf in value.arguments)
            summed = (*value.detail, *((shape[axis], left[axis], right[axis]) for axis in axes))
            return Expr("dot", value.dtype, loops.reindexing(others)(value).arguments, summed)
        order = loops.order_of(shape, value)
        count, value = math.prod(shape[axis] for axis in axes), _term(value) if combine == "add" else value
        few = count * len(value.loads) <= 2 * MOST_UNROLLED >= 2 * count
        if count == 1 or (few and 0 not in axes and order[-1] not in axes):  # the batch's size must not decide this
            inner = [axis for axis in order if axis in axes]
            points = (list(zip(inner, point, strict=True)) for point in np.ndindex(*(shape[axis] for axis in inner)))
            return functools.reduce(
                functools.partial(_combined, combine), (loops.reindexing(others, p)(value) for p in points)
            )
        if (key := (shape, value, tuple(axes), combine)) not in self.known:
            target = self.fresh(tuple(1 if a in axes else size for a, size in enumerate(shape)), value.dtype, order)
            target = loops.reindexing([Axis(size, None if a in axes else a) for a, size in enumerate(shape)])(target)
            loop = Loop(shape, (Store(target, value, "reduce", combine),))
            self._in_stages(_blocked(loop, order, ROW_BLOCK if order[-1] in axes else COLUMN_BLOCK))
            self.known[key] = loops.reindexing(others)(target)
        return self.known[key]

    def _in_stages(self, loop: Loop) -> None:
        """A large reduction along its outermost axis goes along that last, so that workers can share the rest."""
        loop, size = loop.tidy(), math.prod(loop.shape)
        if (count := next((n for n in range(STAGES, 7, -1) if loop.shape[0] % n == 0), 0)) and loop.pinned() != [0]:
            left = loop.shape[0] // count
            loop = loop.moved(
                [Axis(count, 0, left), *[Axis(left, 0)] * (left > 1), *map(Axis, loop.shape[1:], itertools.count(1))]
            )
        target, value, how, combine = loop.stores[0]
        sizes = (
            loop.shape[0],
            *(n if stride else 1 for n, stride in zip(loop.shape[1:], target.detail.strides[1:], strict=True)),
        )
        if target.detail.strides[0] or size < max(LEAST_STAGED, 8 * math.prod(sizes)):
            self.instructions.append(loop.tidy())
            return
        parts = self.fresh(sizes, target.dtype, range(len(sizes)))
        parts = loops.reindexing([Axis(n, axis if n > 1 else None) for axis, n in enumerate(sizes)])(parts)
        self.instructions.append(loop._replace(stores=(Store(parts, value, how, combine),)).tidy())
        rest = Loop(sizes, (Store(target, parts, how, combine),))
        self.instructions.append(rest.moved([Axis(n, axis) for axis, n in enumerate(sizes) if n > 1]).tidy())

    def summed(self, shape: Shape, value: Expr, order: Sequence[int] | None = None) -> Expr:
        """A `dot` as an ordinary expression. If it takes a matrix product, its axes lie in `order`."""
        if self._is_matrix_product(shape, value):
            return self.kept(shape, value, range(len(shape)) if order is None else order)
        whole, left, right = self._opened(shape, value)
        return self.reduce(whole, left * right, range(len(shape), len(whole)), "add")

    def _is_matrix_product(self, shape: Shape, value: Expr) -> bool:
        """Whether each factor is used more than once. If not, as in a depthwise convolution, a plain loop is faster."""
        left, right = (leaf.detail.strides for leaf in value.arguments)
        reused = all(any(a and not b for a, b in zip(*pair, strict=True)) for pair in ((left, right), (right, left)))
        if reused and value.detail and value.dtype == np.float64:
            raise Unlowerable("a matrix product in float64")
        return reused and bool(value.detail) and value.dtype == FLOAT

    def _opened(self, shape: Shape, value: Expr) -> tuple[Shape, Expr, Expr]:
        """A `dot`'s shape and factors, with the summed axes behind the others."""
        sizes, *strides = zip(*value.detail, strict=True) if value.detail else ((), (), ())
        left, right = (
            load(x.detail.memory, x.dtype, x.detail.strides + more, x.detail.offset)
            for x, more in zip(value.arguments, strides, strict=True)
        )
        self.multiply_adds += math.prod(shape + sizes)
        return shape + sizes, left, right

    def _by_groups(self, shape: Shape, target: Expr, value: Expr) -> Expr | None:
        """A long product with a small result, as a sum of shares. A worker then reads only its own samples."""
        (size, *steps), *inner = sorted(value.detail, key=lambda axis: -axis[1])
        terms, results = math.prod(axis[0] for axis in value.detail), math.prod(shape)
        count = next((n for n in (16, 8, 4) if size % n == 0 and terms >= n * max(PRODUCT_BLOCK, results // 32)), 0)
        if not count:
            return None
        order = [0, *(1 + axis for axis in loops.memory_order(shape, [target.detail]))]
        factors = (
            load(x.detail.memory, x.dtype, (step * size // count, *x.detail.strides), x.detail.offset)
            for x, step in zip(value.arguments, steps, strict=True)
        )
        summed = (*[(size // count, *steps)] * (size > count), *inner)
        parts = self.fresh((count, *shape), FLOAT, order)
        self._product((count, *shape), parts, Expr("dot", FLOAT, tuple(factors), summed), False)
        return self.reduce((count, *shape), parts, [0], "add")

    def _product(self, shape: Shape, target: Expr, value: Expr, add: bool) -> None:
        whole, left, right = self._opened(shape, value)
        target = loops.reindexing([Axis(size, a if a < len(shape) else None) for a, size in enumerate(whole)])(target)
        order = loops.memory_order(whole, [left.detail, right.detail])
        order = [*range(len(shape)), *(axis for axis in order if axis >= len(shape))]
        loop = Loop(whole, (Store(target, _term(left * right), "product", "add" if add else None),))
        self.instructions.append(_blocked(loop.moved(loops.joining(whole, loop.views(), order)), None, PRODUCT_BLOCK))


def _term(value: Expr) -> Expr:
    return Expr("term", value.dtype, value.arguments) if value.op == "multiply" else value


def _combined(combine: str, total: Expr, value: Expr) -> Expr:
    fused = value.op == "term" and value.dtype.kind == "f"
    return loops.apply("fma", *value.arguments, total) if fused else loops.apply(combine, total, value)


def _adds_alongside(last: Loop, loop: Loop) -> bool:
    plain = not any(store.target.arguments for store in (*last.stores, *loop.stores))
    alike = last.shape == loop.shape and last.stores[0].how == "scatter" and writes(last) == writes(loop)
    return plain and alike and len(last.stores) < MOST_UNROLLED


def _blocked(loop: Loop, order: Sequence[int] | None, most: int) -> Loop:
    """The loop in `order`, with its innermost reduced axes joined or split into a block of about `most` terms."""
    loop = loop if order is None else loop.moved([Axis(loop.shape[axis], axis) for axis in order])
    shape, views, is_product = loop.shape, loop.views(), order is None
    axis = max(axis for axis, stride in enumerate(views[0].strides) if not stride)
    if is_product and shape[-1] > most:  # about equal blocks, of whole registers but for the last
        return loop._replace(block=-(-shape[-1] // (16 * -(-shape[-1] // most))) * 16)
    axes, block = [Axis(size, old) for old, size in enumerate(shape)], 1
    while True:
        size = shape[axis]
        part = max(d for d in range(1, min(size, most // block) + 1) if size % d == 0)
        part = size if block * part < most // 8 else part  # no divisor suits
        if part < size:
            if block == 1 or is_product:
                axes[axis : axis + 1] = [Axis(size // part, axis, part), Axis(part, axis)][: 1 + (part > 1)]
                block *= part
            break
        if block > 1 and not is_product:
            axes[axis : axis + 2] = [Axis(block * size, axes[axis + 1].old)]
        block, axis = block * size, axis - 1
        even = is_product or all(view.strides[axis] == view.strides[axis + 1] * size for view in views)
        if axis < 0 or views[0].strides[axis] or not even or block >= most:
            break
    return loop.moved(axes)._replace(block=block if is_product else 0)
