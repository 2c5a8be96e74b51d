"""Running neighbouring loops a few samples at a time, so that what passes between them stays in one core's cache.

A batch that is cut into shards has this by itself. One that stays whole would go through memory once for each loop,
and the workers would wait for each other after each. No sum is cut, so it changes no bit.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorlite.compiler.passes.fusion import Row
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.loops import Loop

LEAST_BATCH, MOST_TURNS = 33, 32
LEAST_BYTES = 1 << 19  # that a loop goes through; fewer stay in the cache anyway
LEAST_ROWS = 48  # of a product in a turn, since each turn reads all of its other factor


class Reach(NamedTuple):
    """The bytes of a buffer that the first turn may touch, and how far each later turn has moved on."""

    start: int
    stop: int
    stride: int
    written: bool


class Block(NamedTuple):
    """Rows that run by turns: their `loops` for the first turn, and their reach in each buffer."""

    rows: list[Row]
    loops: list[Loop]
    reach: dict[Allocation, Reach]


def turns_for(batch: int) -> int:
    """How many turns a batch takes, each of two samples or more; 1 if it is not worth cutting."""
    counts = [count for count in range(4, min(MOST_TURNS, batch // 2) + 1) if batch % count == 0]
    return counts[-1] if counts and batch >= LEAST_BATCH else 1


def blocks(rows: Sequence[Row], turns: int, placed: bool = True) -> Iterator[Block]:
    """All of the rows. A block of one is to be run as it is. Once `placed`, buffers may share a part of the arena."""
    block = None
    for row in rows:
        own = _block_of(row, turns)
        follows = block and own.loops and block.loops and block.rows[0].phase == row.phase
        if block and follows and (reach := _joined(block.reach, own.reach)) and not (placed and _overlap(reach)):
            block = Block([*block.rows, row], block.loops + own.loops, reach)
        else:
            yield from [block] if block else []
            block = own
    yield from [block] if block else []


def _block_of(row: Row, turns: int) -> Block:
    loop, alone = row.instruction, Block([row], [], {})
    if turns == 1 or not isinstance(loop, Loop) or not loop.shape:
        return alone
    targets = [store.target for store in loop.stores]
    axis = max(range(len(loop.shape)), key=lambda axis: targets[0].detail.strides[axis])
    size, rest = divmod(loop.shape[axis], turns)
    if rest or size < 2 or axis in loop.pinned() or any(leaf.arguments for leaf in (*targets, *loop.loads())):
        return alone
    part = loop._replace(shape=(*loop.shape[:axis], size, *loop.shape[axis + 1 :]))
    if loop.stores[0].how == "product" and math.prod(part.shape[: -1 - len(loop.pinned())]) < LEAST_ROWS:
        return alone
    reach: dict[Allocation, Reach] | None = {}
    for leaf in (*targets, *loop.loads()):
        (buffer, offset, strides), width = leaf.detail, leaf.dtype.itemsize
        if buffer is None and strides[axis]:  # a position, which would start from 0 in each turn
            return alone
        if buffer is not None:
            ends = [(n - 1) * stride for n, stride in zip(part.shape, strides, strict=True)]
            start, stop = offset + sum(min(0, end) for end in ends), offset + sum(max(0, end) for end in ends) + 1
            own = Reach(start * width, stop * width, size * strides[axis] * width, leaf in targets)
            if (reach := _joined(reach or {}, {buffer: own})) is None:
                return alone
    assert reach
    return Block([row], [part], reach) if turns * sum(one.stride for one in reach.values()) >= LEAST_BYTES else alone


def _joined(first: dict[Allocation, Reach], second: dict[Allocation, Reach]) -> dict[Allocation, Reach] | None:
    """The reach of both; None if one turn might then touch what another writes."""
    joined = dict(first)
    for buffer, new in second.items():
        old = joined.get(buffer, new)
        own = Reach(min(old.start, new.start), max(old.stop, new.stop), new.stride, old.written or new.written)
        if old.stride != new.stride or (own.written and own.stop - own.start > own.stride):
            return None
        joined[buffer] = own
    return joined


def _overlap(buffers: Iterable[Allocation]) -> bool:
    spans = sorted((buffer.offset, buffer.offset + buffer.size) for buffer in buffers if buffer.home is None)
    return any(end > start for (_, end), (start, _) in itertools.pairwise(spans))
