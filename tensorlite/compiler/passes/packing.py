"""Copying operands into the layout that their kernel reads fast. No choice here changes a bit.

A matrix product needs one axis of columns that has stride 1 in both the right factor and the result; either factor may
be the right one. Any other loop wants what it reads over and over, such as filters, to run along its last axis.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.tracing.code import Code
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.loops import FLOAT, Axis, Expr, Loop, Store

COPY_COST = 12  # multiply-adds that take as long as copying an element
MOST_HELD, PANEL = 65_536, 96  # elements of the right factor that stay in the cache; wider ones go by in panels


class Choice(NamedTuple):
    cost: float
    left: Expr
    right: Expr
    columns: list[int]


def packed(rows: list[Row]) -> list[Row]:
    result = []
    for row in rows:
        if isinstance(loop := row.instruction, Loop):
            own = pack(loop) if loop.stores[0].how == "product" else _pack_reused(loop)
            result += (
                [row]
                if own[0] is loop
                else [Row(one, row.phase, row.names, 0 if i else row.multiply_adds) for i, one in enumerate(own)]
            )
        else:
            result.append(row)
    return result


def _pack_reused(loop: Loop) -> list[Loop]:
    code, copies = Code([], ""), {}
    for leaf in loop.loads() if loop.shape else ():
        apart = leaf.detail.memory is not None and leaf.detail.strides[-1] not in (0, 1) and not leaf.arguments
        if apart and loops.extent(loop.shape, leaf.detail) * COPY_COST <= math.prod(loop.shape):
            sizes, copies[leaf] = _room_for(leaf, loop.shape, range(len(loop.shape)))
            code.store(sizes, copies[leaf], leaf)
    return [*code.instructions, loop.rewritten(loops.rewriter(lambda leaf: copies.get(leaf, leaf))) if copies else loop]  # type: ignore[list-item]


def _room_for(leaf: Expr, shape: Shape, order: Sequence[int]) -> tuple[Shape, Expr]:
    """The points that a load tells apart, and a load of a new buffer that has them in `order`."""
    sizes = tuple(size if stride else 1 for size, stride in zip(shape, leaf.detail.strides, strict=True))
    strides = (stride * (size > 1) for stride, size in zip(loops.dense_strides(sizes, order), sizes, strict=True))
    return sizes, loops.load(Allocation(leaf.dtype.itemsize * math.prod(sizes)), leaf.dtype, strides)


def _runs_along(leaf: Expr, shape: Shape, columns: Sequence[int]) -> bool:
    dense = loops.dense_strides(shape, columns)
    return all(leaf.detail.strides[axis] == dense[axis] for axis in columns)


def _choices(loop: Loop, may_copy: bool) -> Iterator[Choice]:
    shape, (target, value, _, adding) = loop.shape, loop.stores[0]
    for left, right in (value.arguments, value.arguments[::-1]):
        own = [
            a
            for a in range(len(shape))
            if target.detail.strides[a] and right.detail.strides[a] and not left.detail.strides[a]
        ]
        for lead in (target, right):
            order = sorted(own, key=lambda axis: -abs(lead.detail.strides[axis]))
            for columns in (order[first:] for first in range(len(order))):
                count = math.prod(shape[axis] for axis in columns)
                copies = [x for x in (right, target, *[target] * bool(adding)) if not _runs_along(x, shape, columns)]
                waste = (count + -count % 8) / count * (1.5 if count <= 8 else 1)
                cost = math.prod(shape) * waste + COPY_COST * sum(loops.extent(shape, x.detail) for x in copies)
                if may_copy or not copies:
                    yield Choice(cost, left, right, columns)


def pack(loop: Loop, may_copy: bool = True) -> list[Any]:
    """The loops that compute a product: any copies, and the product with its axes as its kernel has them."""
    shape, (target, _, _, adding), summed = loop.shape, loop.stores[0], loop.pinned()
    _, left, right, columns = min(_choices(loop, may_copy), key=lambda choice: choice.cost)
    others = [a for a in loops.memory_order(shape, [target.detail]) if a not in summed and a not in columns]
    others.sort(key=lambda axis: not right.detail.strides[axis])  # the batches, then the rows
    before, after = Code([], ""), Code([], "")
    order = [*others, *summed, *columns]
    if not _runs_along(right, shape, columns):
        sizes, copied = _room_for(right, shape, order)
        before.store(sizes, copied, right)
        right = copied
    if not _runs_along(target, shape, columns):
        sizes, copied = _room_for(target, shape, order)
        before.store(sizes, copied, target if adding else copied)
        after.store(sizes, target, copied)
        target = copied
    loop = loop._replace(stores=(Store(target, Expr("term", FLOAT, (left, right)), "product", adding),))
    views = loop.views()
    loop = loop.moved(
        [
            *loops.joining(shape, views, others),
            *loops.joining(shape, views, columns),
            *(Axis(shape[a], a) for a in summed),
        ]
    )
    return [
        *before.instructions,
        *(_panels(loop, len(loop.shape) - len(summed) - 1) if may_copy else [loop]),
        *after.instructions,
    ]


def _panels(loop: Loop, column: int) -> Iterator[Loop]:
    count = loop.shape[column]
    width = count if count * loop.block <= MOST_HELD else max(1, MOST_HELD // loop.block // PANEL) * PANEL
    for first in range(0, count, width):
        shape = (*loop.shape[:column], min(width, count - first), *loop.shape[column + 1 :])
        yield loop.rewritten(loops.reindexing([*map(Axis, shape, range(len(shape)))], [(column, first)]), shape)
