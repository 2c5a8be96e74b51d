"""Running neighbouring loops by turns, each on a tile of rows, so that what passes between them stays in the cache.

A softmax or a layer norm then reads its rows from memory once, and workers take whole turns, so they do not wait for
each other after each loop. What only a block uses shrinks to one turn's worth, on the stack of whoever runs it.
No sum is cut, so it changes no bit.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlite import loops
from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.passes.hoisting import BEFOREHAND
from tensorlite.cpu.runtime.arena import Allocation, pack
from tensorlite.cpu.runtime.kernels import STACK, STACK_BYTES, Place
from tensorlite.loops import INDEX, Expr, Loop

LEAST_BYTES = 1 << 19  # that a loop goes through; fewer stay in the cache anyway
TURN_BYTES, MOST_TURN_BYTES = 1 << 18, 1 << 20  # that a loop should go through in a turn, and may
LEAST_TURNS, USUAL_TURNS = 4, 16
LEAST_ROWS, MOST_SHARED = 48, 1 << 16  # of a product in a turn; and the elements of the factor that each turn reads
MOST_ROWS, MOST_WAITING = 32, 6  # in a block, and among the rows that wait behind it


class Reach(NamedTuple):
    """The bytes of a buffer that the first turn may touch, and how far each later turn has moved on."""

    start: int
    stop: int
    stride: int
    written: bool

    def widened(self, turns: int) -> "Reach":
        """For so many turns as one."""
        moved = (turns - 1) * self.stride
        return Reach(self.start + min(0, moved), self.stop + max(0, moved), turns * self.stride, self.written)


class Block(NamedTuple):
    """Rows that run in so many `turns`. A block of one row is run as it is."""

    rows: list[Row]
    turns: int = 1
    reach: dict[Allocation, Reach] = {}  # noqa: RUF012
    most_turns: int = 1  # that leave its products enough rows
    bytes: int = 0  # that its largest loop goes through

    def reach_in(self, turns: int) -> dict[Allocation, Reach]:
        return {buffer: own.widened(self.turns // turns) for buffer, own in self.reach.items()}

    def buffers(self) -> set[Allocation]:
        return set().union(*(row.reads | row.writes for row in self.rows))

    def first_turn(self) -> tuple[list[Loop], dict[Allocation, int]]:
        """Its loops, and the bytes by which each buffer off the stack moves on. Positions go by a table of turns."""
        counter, parts = Allocation(8 * self.turns, home=np.arange(self.turns)), []
        for loop in (row.instruction for row in self.rows if isinstance(row.instruction, Loop)):
            axis, turn = _outermost(loop), loops.load(counter, INDEX, [0] * len(loop.shape))
            size = loop.shape[axis] // self.turns

            def counted_on(leaf: Expr, axis: int = axis, size: int = size, turn: Expr = turn) -> Expr:
                step = leaf.detail.strides[axis] * size
                return leaf + (turn * step).cast(leaf.dtype) if leaf.detail.memory is None and step else leaf

            parts.append(
                loop.rewritten(loops.rewriter(counted_on), (*loop.shape[:axis], size, *loop.shape[axis + 1 :]))
            )
        moving = {buffer: own.stride for buffer, own in self.reach.items() if not _on_stack(buffer)}
        return parts, moving | {counter: 8}


def blocks(rows: Sequence[Row], placed: bool = False) -> Iterator[Block]:
    """All of the rows. One that is in the way goes ahead of a block or waits behind it, unless buffers are `placed`."""
    pending = deque((row, _block_of(row)) for row in rows)
    while pending:
        (_, block), waiting = pending.popleft(), list[tuple[Row, Block]]()
        leads = block.reach and max(buffer.size for buffer in block.reach) >= LEAST_BYTES // 4
        while leads and pending and len(block.rows) < MOST_ROWS and len(waiting) < MOST_WAITING:
            row, own = pending[0]
            if row.phase not in (block.rows[0].phase, BEFOREHAND):
                break
            free = not _depends(row, (earlier for earlier, _ in waiting))
            if free and (joined := _joined(block, own)) and not (placed and _overlap(joined.reach)):
                block = joined
            elif free and not placed and own.bytes < LEAST_BYTES and not _depends(row, block.rows):
                yield Block([row])
            elif row.writes and not placed:
                waiting.append((row, own))
            else:  # a check of indices writes nothing, and nothing may pass it
                break
            pending.popleft()
        pending.extendleft(reversed(waiting))
        yield from _settled(block)


def contract(all_blocks: Sequence[Block]) -> None:
    """Move the buffers that one block alone uses to the stack, as far as there is room; the smallest first."""
    users = Counter(buffer for block in all_blocks for buffer in block.buffers())
    for block in all_blocks:
        parts = {}
        for buffer, reach in block.reach.items():
            if users[buffer] == 1 and buffer.home is None and 0 <= reach.start < reach.stop <= reach.stride:
                used = [at for at, row in enumerate(block.rows) if buffer in row.reads | row.writes]
                parts[buffer] = Allocation(reach.stop, used[0], used[-1])
        while pack(list(parts.values())) > STACK_BYTES:
            del parts[max(parts, key=lambda buffer: parts[buffer].size)]
        for buffer, part in parts.items():
            buffer.home = STACK._replace(offset=part.offset)


def _on_stack(buffer: Allocation) -> bool:
    return isinstance(buffer.home, Place) and buffer.home.memory == STACK.memory


def _settled(block: Block) -> list[Block]:
    """With the fewest turns that fit the cache and keep workers busy."""
    if len(block.rows) == 1 or block.bytes < LEAST_BYTES:
        return [Block([row]) for row in block.rows]
    counts, wanted = _counts(block.turns, block.most_turns), max(USUAL_TURNS, block.bytes // TURN_BYTES)
    turns = next((count for count in counts if count >= wanted), counts[-1])
    return [block._replace(turns=turns, reach=block.reach_in(turns))]


def _counts(finest: int, most: int) -> list[int]:
    """The numbers of turns to choose from. A few must be even, or one worker would wait for another."""
    candidates = range(LEAST_TURNS, min(finest, most, 1024) + 1)
    return [count for count in candidates if finest % count == 0 and (count % 2 == 0 or count > 8)]


def _outermost(loop: Loop) -> int:
    return max(range(len(loop.shape)), key=loop.stores[0].target.detail.strides.__getitem__)


def _block_of(row: Row) -> Block:
    """With a turn for each point of its outermost axis; or, if it cannot take turns, with no reach."""
    loop, largest = row.instruction, max((buffer.size for buffer in row.reads | row.writes), default=0)
    if not isinstance(loop, Loop) or not loop.shape or row.phase == BEFOREHAND:
        return Block([row])
    alone, targets, axis = Block([row], bytes=largest), [store.target for store in loop.stores], _outermost(loop)
    turns = most = loop.shape[axis]
    if loop.stores[0].how == "product":
        column, right = len(loop.shape) - len(loop.pinned()) - 1, loop.stores[0].value.arguments[1].detail
        if axis == column or (not right.strides[axis] and loops.extent(loop.shape, right) > MOST_SHARED):
            return alone
        most = turns if right.strides[axis] else math.prod(loop.shape[:column]) // LEAST_ROWS
    if axis in loop.pinned() or any(leaf.arguments for leaf in targets) or not _counts(turns, min(most, 64)):
        return alone
    reach: dict[Allocation, Reach] | None = {}
    for leaf in (*targets, *loop.loads()):
        (buffer, offset, strides), width = leaf.detail, leaf.dtype.itemsize
        if buffer is not None:
            ends = [
                (n - 1) * stride for at, (n, stride) in enumerate(zip(loop.shape, strides, strict=True)) if at != axis
            ]
            start, stop = offset + sum(min(0, end) for end in ends), offset + sum(max(0, end) for end in ends) + 1
            first, last = (0, buffer.size + 1) if leaf.arguments else (start * width, stop * width)
            if (
                reach := _together(reach or {}, {buffer: Reach(first, last, strides[axis] * width, leaf in targets)})
            ) is None:
                return alone
    assert reach
    return Block([row], turns, reach, most, turns * sum(abs(own.stride) for own in reach.values()))


def _joined(first: Block, second: Block) -> Block | None:
    """None if they cannot take turns together, or had better not."""
    related = any(own.stride and buffer in first.reach for buffer, own in second.reach.items())
    if not related and all(buffer.size < LEAST_BYTES // 2 for buffer in second.reach):  # such as work on filters
        return None
    turns, most = math.gcd(first.turns, second.turns), min(first.most_turns, second.most_turns)
    counts, before = _counts(turns, most), _counts(first.turns, first.most_turns)
    if not counts or first.bytes // counts[-1] > max(MOST_TURN_BYTES, first.bytes // before[-1]):
        return None
    reach = _together(first.reach_in(turns), second.reach_in(turns))
    return Block(first.rows + second.rows, turns, reach, most, max(first.bytes, second.bytes)) if reach else None


def _together(first: dict[Allocation, Reach], second: dict[Allocation, Reach]) -> dict[Allocation, Reach] | None:
    """The reach of both; None if one turn might then touch what another writes."""
    joined = dict(first)
    for buffer, new in second.items():
        old = joined.get(buffer, new)
        own = Reach(min(old.start, new.start), max(old.stop, new.stop), new.stride, old.written or new.written)
        if old.stride != new.stride or (own.written and own.stop - own.start > own.stride):
            return None
        joined[buffer] = own
    return joined


def _depends(row: Row, earlier: Iterable[Row]) -> bool:
    return any(row.writes & (one.reads | one.writes) or row.reads & one.writes for one in earlier)


def _overlap(buffers: Iterable[Allocation]) -> bool:
    spans = sorted((buffer.offset, buffer.offset + buffer.size) for buffer in buffers if buffer.home is None)
    return any(end > start for (_, end), (start, _) in itertools.pairwise(spans))
