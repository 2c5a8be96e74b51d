"""Merging neighbouring loops over one index space, so that what passes between them stays in registers.

It changes no bit: every value is still rounded as it would be in memory, and no sum's order is touched.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.compiler.tracing.code import Instruction, Native, reads, writes
from tensorlite.loops import Expr, Loop, Store

FARTHEST = 12  # loops that one may be moved ahead of
MOST_STORES, MOST_LOADS, DEEPEST = 8, 24, 64  # of a merged loop; more would no longer fit the registers
NARROWEST = 8  # a last axis below this wastes lanes, so a loop that has a longer one keeps it


@dataclass(eq=False)
class Row:
    """An instruction on buffers, with what a profile says of it: its steps' names and their multiply-adds."""

    instruction: Instruction
    phase: int
    names: tuple[str, ...]
    multiply_adds: int = 0
    reads: set[Any] = field(init=False)
    writes: set[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.become(self.instruction)

    def become(self, instruction: Instruction) -> None:
        self.instruction, self.reads, self.writes = instruction, reads(instruction), writes(instruction)


def merge(rows: list[Row]) -> list[Row]:
    """Each loop joins the nearest earlier one that it shares an array with, if nothing between them is in the way."""
    last_read = {buffer: at for at, row in enumerate(rows) for buffer in row.reads}
    merged: list[Row] = []
    for at, row in enumerate(rows):
        for earlier in merged[: -FARTHEST - 1 : -1] if _mergeable(row) else ():
            if not _mergeable(earlier) or earlier.phase != row.phase:
                merged.append(row)
                break
            if (loop := _joined(earlier.instruction, row.instruction)) and not _crowded(loop, earlier, last_read, at):
                earlier.become(loop)
                earlier.names, earlier.multiply_adds = (
                    earlier.names + row.names,
                    earlier.multiply_adds + row.multiply_adds,
                )
                break
            if row.writes & (earlier.reads | earlier.writes) or row.reads & earlier.writes:
                merged.append(row)
                break
        else:
            merged.append(row)
    return merged


def without_dead(rows: list[Row]) -> list[Row]:
    """Drop the stores to the arena that nothing reads afterwards."""
    live: set[Any] = set()
    kept = []
    for row in reversed(rows):
        if isinstance(loop := row.instruction, Loop):
            buffers = (store.target.detail.memory for store in loop.stores)
            stores = tuple(s for s, b in zip(loop.stores, buffers, strict=True) if b in live or b.home is not None)
            if not stores:
                continue
            if len(stores) < len(loop.stores):
                row.become(loop._replace(stores=stores))
            live -= {store.target.detail.memory for store in stores if fills_its_buffer(loop, store)}
        elif row.writes and not any(buffer in live or buffer.home is not None for buffer in row.writes):
            continue
        live |= row.reads
        kept.append(row)
    return kept[::-1]


def fills_its_buffer(loop: Loop, store: Store) -> bool:
    size = math.prod(loop.shape) * store.target.dtype.itemsize
    return store.how == "set" and size == store.target.detail.memory.size


def _mergeable(row: Row) -> bool:
    return not isinstance(row.instruction, Native) and row.instruction.stores[0].how in ("set", "reduce")


def _crowded(loop: Loop, earlier: Row, last_read: dict[Any, int], now: int) -> bool:
    buffers = {store.target.detail.memory for store in loop.stores}
    lasting = [buffer for buffer in buffers if buffer.home is not None or last_read.get(buffer, 0) > now]
    loads, before = len(loop.loads()), len(earlier.instruction.loads())  # type: ignore[union-attr]
    deep = max(store.value.depth for store in loop.stores) > DEEPEST
    return deep or len(lasting) > MOST_STORES or len(loop.stores) > 6 * MOST_STORES or loads > max(MOST_LOADS, before)


def _joined(first: Any, second: Any) -> Loop | None:
    if (
        math.prod(first.shape) != math.prod(second.shape)
        or (shape := loops.common_factors(first.shape, second.shape)) is None
    ):
        return None
    if shape and shape[-1] < min(NARROWEST, max(first.shape[-1], second.shape[-1])):
        return None
    a, b = (loop.moved(loops.splitting(loop.shape, shape)) for loop in (first, second))
    pinned = [*a.pinned(), *b.pinned()]
    if len(set(pinned)) > 1 or [shape[axis] for axis in pinned] != [
        x.shape[axis] for x in (first, second) for axis in x.pinned()
    ]:
        return None
    values = {store.target: store.value for store in a.stores if store.how == "set"}
    earlier, later = a.loads(), b.loads()
    if {*values, *earlier}.isdisjoint(later) or _clash(shape, a.stores, later) or _clash(shape, b.stores, earlier):
        return None
    if _clash(shape, a.stores, (store.target for store in b.stores)):
        return None
    forwarded = loops.rewriter(lambda leaf: values.get(leaf, leaf))
    b = b._replace(stores=tuple(store._replace(value=forwarded(store.value)) for store in b.stores))
    replaced = {store.target for store in b.stores}
    return Loop(shape, tuple(store for store in a.stores if store.target not in replaced) + b.stores)


def _clash(shape: Shape, stores: Iterable[Store], leaves: Iterable[Expr]) -> bool:
    """Whether a store reaches an element that one of the leaves has at another point of the loop."""
    for leaf in leaves:
        for target, _, how, _ in stores:
            if leaf.detail.memory is target.detail.memory and (leaf is not target or how != "set"):
                alike = leaf.detail.strides == target.detail.strides and not leaf.arguments
                if not alike or _reaches(
                    leaf.detail.offset - target.detail.offset,
                    sorted(zip(map(abs, leaf.detail.strides), shape, strict=True)),
                ):
                    return True
    return False


def _reaches(distance: int, axes: list[tuple[int, int]]) -> bool:
    """Whether two points of a store's view lie this far apart. Its axes, (stride, size), nest from the innermost."""
    if not axes:
        return distance == 0
    (stride, size), inner = axes[-1], axes[:-1]
    steps = {distance // stride, -(-distance // stride)} if stride else {0}
    return any(abs(step) < size and _reaches(distance - step * stride, inner) for step in steps)
