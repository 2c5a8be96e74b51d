"""Removing copies. A step that only reshapes, slices or transposes is a copy until here, and after it moves nothing."""

import itertools
import math
import operator
from collections import defaultdict
from typing import Any

from tensorlite import loops
from tensorlite.compiler.passes.fusion import Row, fills_its_buffer
from tensorlite.compiler.tracing.code import Instruction, Native, renamed
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.cpu.runtime.kernels import Kernel, Place
from tensorlite.loops import Axis, Expr, Loop, View

NEAR = 32  # rows, for which a small view may keep a large buffer alive


def without_copies(rows: list[Row]) -> list[Row]:
    users: dict[Allocation, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        for buffer in row.reads | row.writes:
            users[buffer].append(at)
    kept = []
    for at, row in enumerate(rows):
        if isinstance(copy := row.instruction, Loop) and _is_whole_copy(copy):
            target, source = (leaf.detail.memory for leaf in copy.stores[0][:2])
            if users[target][0] == at and (_hand_over(rows, at, users) or _look_through(rows, at, users)):
                everyone = sorted({*users[source], *users[target]} - {at})
                users[source] = users[target] = everyone
                continue
        kept.append(row)
    return kept


def _is_whole_copy(loop: Loop) -> bool:
    target, source, how, _ = loop.stores[0]
    if len(loop.stores) > 1 or how != "set" or source.op != "load" or source.arguments or source.detail.memory is None:
        return False
    dense = target.detail[1:] == (0, loops.dense_strides(loop.shape, range(len(loop.shape))))
    return dense and fills_its_buffer(loop, loop.stores[0])


def _is_tuned(instruction: Instruction) -> bool:
    """Such a kernel counts on the arena's room to spare behind a buffer."""
    return isinstance(instruction, Native) and isinstance(instruction.function, Kernel)


def _hand_over(rows: list[Row], at: int, users: dict[Allocation, list[int]]) -> bool:
    """If the source lies alike and is not used again, what wrote it writes to the target."""
    target, source = (leaf.detail for leaf in rows[at].instruction.stores[0][:2])  # type: ignore[union-attr]
    old, new = source.memory, target.memory
    if source[1:] != target[1:] or old.size != new.size or old.home is not None or users[old][-1] != at:
        return False
    earlier = [rows[position] for position in users[old][:-1]]
    if new.home is not None and any(_is_tuned(r.instruction) or r.phase != rows[at].phase for r in earlier):
        return False
    for row in earlier:
        row.become(renamed(row.instruction, lambda buffer: new if buffer is old else buffer))
    return True


def _look_through(rows: list[Row], at: int, users: dict[Allocation, list[int]]) -> bool:
    """If neither changes afterwards, what reads the target reads the source."""
    copy: Any = rows[at].instruction
    target, source = (leaf.detail.memory for leaf in copy.stores[0][:2])
    readers = users[target][1:]
    if target.home is not None or not readers or any(target in rows[position].writes for position in readers):
        return False
    if any(source in rows[position].writes for position in users[source] if at < position <= readers[-1]):
        return False
    if (
        source.home is not None
        and rows[readers[-1]].phase != rows[at].phase
        and any(source in rows[position].writes for position in users[source])
    ):
        return False  # an output is the caller's once its phase is over
    if source.home is None and source.size > 4 * target.size and readers[-1] > max(at + NEAR, users[source][-1]):
        return False
    changed = [_through(rows[position].instruction, copy) for position in readers]
    if None in changed:
        return False
    for position, instruction in zip(readers, changed, strict=True):
        rows[position].become(instruction)  # type: ignore[arg-type]
    return True


def _through(reader: Instruction, copy: Loop) -> Instruction | None:
    """The reader with its views of the copy turned into views of the original; None if that is not worth it."""
    target, source = (leaf.detail for leaf in copy.stores[0][:2])
    if target.strides == source.strides:
        if isinstance(reader, Loop):
            return reader.rewritten(
                loops.viewing(
                    lambda v: (
                        View(source.memory, source.offset + v.offset, v.strides) if v.memory is target.memory else v
                    )
                )
            )
        shift = source.offset * copy.stores[0].target.dtype.itemsize
        moved = (
            Place(source.memory, a.offset + shift) if isinstance(a, Place) and a.memory is target.memory else a
            for a in reader.arguments
        )
        return reader._replace(arguments=tuple(moved)) if source.memory.home is None or not _is_tuned(reader) else None
    if isinstance(reader, Native):
        return None
    loop = _split_for(reader, target)
    views = {leaf: _composed(leaf, loop.shape, copy) for leaf in loop.loads() if leaf.detail.memory is target.memory}
    is_product = loop.stores[0].how == "product"
    blocks = [[one.shape[axis] for axis in one.pinned()] for one in (reader, loop)]
    if blocks[0] != blocks[1] and not (
        is_product and loop.block in itertools.accumulate(blocks[1][::-1], operator.mul)
    ):
        return None
    for leaf, view in views.items():
        if view is None:
            return None
        pairs = list(zip(leaf.detail.strides, view.strides, strict=True))
        if (
            any(old and not new for old, new in pairs)
            if is_product
            else pairs[-1:] and pairs[-1][0] == 1 and pairs[-1][1] not in (0, 1) and loop.stores[0].value is not leaf
        ):
            return None
    loop = loop.rewritten(
        loops.rewriter(lambda leaf: Expr("load", leaf.dtype, (), views[leaf]) if leaf in views else leaf)
    )
    return loop


def _split_for(loop: Loop, copied: View) -> Loop:
    """The loop with each axis split where a view of the copy runs from one of the copy's axes into the next."""
    for view in (leaf.detail for leaf in loop.loads() if leaf.detail.memory is copied.memory):
        for axis, (size, stride) in enumerate(zip(loop.shape, view.strides, strict=True)):
            for edge in copied.strides:
                if 0 < stride < edge < stride * size and edge % stride == 0 and size % (inner := edge // stride) == 0:
                    axes = [Axis(own, old) for old, own in enumerate(loop.shape)]
                    axes[axis : axis + 1] = Axis(size // inner, axis, inner), Axis(inner, axis)
                    return _split_for(loop.moved(axes), copied)
    return loop


def _composed(leaf: Expr, shape: tuple[int, ...], copy: Loop) -> View | None:
    """None unless each of the leaf's axes stays within one axis of the copy."""
    target, source = (x.detail for x in copy.stores[0][:2])
    digits = [leaf.detail.offset // stride % size for stride, size in zip(target.strides, copy.shape, strict=True)]
    offset, strides = source.offset + sum(map(math.prod, zip(digits, source.strides, strict=True))), []
    for size, stride in zip(shape, leaf.detail.strides, strict=True):
        axis = next((axis for axis, own in enumerate(target.strides) if own <= stride), -1)
        if stride < 0 or stride % target.strides[axis]:
            return None
        digits[axis] += (size - 1) * (step := stride // target.strides[axis])
        strides.append(step * source.strides[axis])
    fits = all(digit < size for digit, size in zip(digits, copy.shape, strict=True))
    return View(source.memory, offset, tuple(strides)) if fits and not leaf.arguments else None
