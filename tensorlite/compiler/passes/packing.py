"""Copying operands into the layout that their kernel reads fast. No choice here changes a bit.

A matrix product needs one axis of columns that has stride 1 in both the right factor and the result; either factor may
be the right one. Any other loop wants what it reads over and over, such as filters, to run along its last axis.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.compiler.passes.blocking import MOST_SHARED
from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.tracing.code import Code, renamed
from tensorlite.cpu.codegen.gemm import turns_right
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.loops import FLOAT, Axis, Expr, Loop, Store

COPY_COST, TURN_COST = 24, 12  # multiply-adds that take as long as copying an element, and as the kernel's turning it


class Choice(NamedTuple):
    cost: float
    left: Expr
    right: Expr
    columns: list[int]


def packed(rows: list[Row], lean: bool = False) -> list[Row]:
    result, written, copies = [], set().union(*(row.writes for row in rows)), dict[Any, Allocation]()
    for row in rows:
        loop: Any = row.instruction
        own = (pack if loop.stores[0].how == "product" else _pack_reused)(loop) if isinstance(loop, Loop) else [loop]
        if own[0] is loop:
            result.append(row)
        else:
            own = own if lean else _without_repeats(own, copies, written)
            result += [Row(one, row.phase, row.names, 0 if at else row.multiply_adds) for at, one in enumerate(own)]
    return result


def _without_repeats(own: list[Loop], copies: dict[Any, Allocation], written: set[Any]) -> list[Any]:
    """An input that is used again and again, as a recurrent cell's weights are, is copied once."""
    kept, earlier = [], {}
    for one in own:
        target, source, _, _ = one.stores[0]
        is_input = source.op == "load" and source.detail.memory not in written and source.detail.memory.home is not None
        if is_input and one is not own[-1]:
            key = one.shape, source, target.detail.strides
            if (copy := copies.setdefault(key, target.detail.memory)) is not target.detail.memory:
                earlier[target.detail.memory] = copy
                continue
        kept.append(renamed(one, lambda buffer: earlier.get(buffer, buffer)) if earlier else one)
    return kept


def _pack_reused(loop: Loop) -> list[Loop]:
    code, copies = Code([], ""), {}
    for leaf in loop.loads() if loop.shape else ():
        apart = leaf.detail.memory is not None and leaf.detail.strides[-1] not in (0, 1) and not leaf.arguments
        if apart and loops.extent(loop.shape, leaf.detail) * COPY_COST <= 2 * math.prod(loop.shape):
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


def _kernel_turns(loop: Loop, right: Expr, columns: Sequence[int]) -> bool:
    """A small factor is better copied beforehand: that may be done once for many products."""
    shape, strides, size = loop.shape, right.detail.strides, loops.extent(loop.shape, right.detail)
    even = len(loops.joining(shape, [right.detail], columns)) == 1 and strides[-1] == 1 and size > MOST_SHARED
    return even and turns_right(math.prod(shape) // size, math.prod(shape[a] for a in columns), shape[-1], loop.block)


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
                turned = may_copy and right in copies and _kernel_turns(loop, right, columns)
                copies = [x for x in copies if not (turned and x is right)]
                cost = math.prod(shape) * waste + COPY_COST * sum(loops.extent(shape, x.detail) for x in copies)
                cost += TURN_COST * turned * loops.extent(shape, right.detail)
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
    if not _runs_along(right, shape, columns) and not _kernel_turns(loop, right, columns):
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
    return [*before.instructions, loop, *after.instructions]
