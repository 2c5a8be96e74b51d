"""The matrix product, written for its shape: a tile of sums stays in registers while the terms go by.

Each sum takes its terms in order, a block at a time, so the tile's size and the CPU's width change no bit. The loop's
axes are in the order batches, rows, columns, terms; the one axis of columns has stride 1 in the target and in the
right factor. Rows are found through a table, so the patches of an image need no copy.
"""

import math
from typing import NamedTuple

import numpy as np

from tensorlite.cpu.codegen.llvm_ir import I64, IrWriter, Value, register
from tensorlite.cpu.runtime.kernels import LANES, REGISTERS
from tensorlite.loops import FLOAT, Loop

MOST_ROWS = 8  # each takes a general register for its address
UNROLLED = 4


class Tiling(NamedTuple):
    """Axes `rows` to `column` are the rows. A tile is `height` of them by `width` registers."""

    rows: int
    column: int
    height: int
    width: int

    def row_count(self, loop: Loop) -> int:
        return math.prod(loop.shape[self.rows : self.column])


def tiling(loop: Loop) -> Tiling:
    right = loop.stores[0].value.arguments[1].detail.strides
    column = len(loop.shape) - len(loop.pinned()) - 1
    first = max([axis + 1 for axis in range(column) if right[axis]], default=0)
    rows, registers = math.prod(loop.shape[first:column]), -(-loop.shape[column] // LANES)

    def cycles(tile: tuple[int, int]) -> tuple[float, int]:
        """For one term. Two multiply-adds and two loads start in a cycle, and a sum is busy for four."""
        heights, widths = (
            [(size, total // size), (total % size, 1)] for size, total in zip(tile, (rows, registers), strict=True)
        )
        each = [(max(h * v / 2, (h + v) / 1.6, 4.4) + 0.3) * m * n for h, m in heights for v, n in widths if h * v]
        return sum(each), -tile[0]

    tiles = [(h, v) for v in range(1, 5) for h in range(1, MOST_ROWS + 1) if h * v + v + 1 <= REGISTERS]
    return Tiling(first, column, *min([(h, v) for h, v in tiles if h <= rows and v <= registers], key=cycles))


def row_table(loop: Loop, tiles: Tiling) -> np.ndarray:
    """(rows, 2): where each row starts in the left factor and in the target."""
    target, value = loop.stores[0][:2]
    table = np.zeros((1, 2), np.int64)
    for axis in range(tiles.rows, tiles.column):
        steps = np.outer(np.arange(loop.shape[axis]), [x.detail.strides[axis] for x in (value.arguments[0], target)])
        table = (table[:, None] + steps).reshape(-1, 2)
    return table


class _Product:
    def __init__(self, w: IrWriter, loop: Loop, tiles: Tiling, rows: int) -> None:
        self.w, self.loop, self.tiles, self.rows = w, loop, tiles, rows
        self.target, value, _, self.adding = loop.stores[0]
        self.left, self.right = value.arguments
        self.inner = next(
            a for a in range(tiles.column + 1, len(loop.shape)) if math.prod(loop.shape[a:]) <= loop.block
        )

    def write(self) -> None:
        w, shape, (first_row, column, height, _) = self.w, self.loop.shape, self.tiles
        stops = [w.numbers[0] if axis == 0 else shape[axis] for axis in range(first_row)]
        with w.loops(stops) as batch, w.loops(shape[column + 1 : self.inner]) as blocks:
            corner = [*batch, *[0] * (column + 1 - first_row), *blocks, *[0] * (len(shape) - self.inner)]
            self.starts = [w.place(leaf, corner) for leaf in (self.left, self.right, self.target)]
            self.fresh = False if self.adding else w.all_zero(blocks) if blocks else True
            end = w.b.sub(w.numbers[1], w.b.urem(w.numbers[1], I64(height)))
            with w.loop(end, height) as row:
                self.band(row, height)
            if self.rows % height:
                with w.if_short(end, w.numbers[1]):
                    self.band(end, self.rows % height)

    def band(self, first: Value, height: int) -> None:
        """All the tiles of some rows. A last register that would overhang starts earlier, and keeps its new lanes."""
        w, count, step = self.w, self.loop.shape[self.tiles.column], self.tiles.width * LANES
        rows = [self.row(first, i) for i in range(height)]
        if count >= step:
            with w.loop(count - count % step, step) as start:
                self.tile(rows, start, [(lane, LANES) for lane in range(0, step, LANES)])
        if rest := count % step:
            self.tile(rows, count - rest, [(lane, min(LANES, rest - lane)) for lane in range(0, rest, LANES)])

    def row(self, first: Value, i: int) -> list[Value]:
        """Where a row starts in the left factor and in the target."""
        w, axis, starts = self.w, self.tiles.rows, self.starts[::2]
        if self.tiles.column - axis == 1:
            strides = (leaf.detail.strides[axis] for leaf in (self.left, self.target))
            return [w.after(at, w.offset([s, s], [first, i])) for at, s in zip(starts, strides, strict=True)]
        table = w.b.bitcast(w.pointers[-1], I64.as_pointer())
        return [w.after(at, w.b.load(w.after(table, w.offset([2, 2], [first, i], j)))) for j, at in enumerate(starts)]

    def tile(self, rows: list[list[Value]], start: Value | int, pieces: list[tuple[int, int]]) -> None:
        w, shape, narrow = self.w, self.loop.shape, self.loop.shape[self.tiles.column] < LANES
        sums = [[w.variable(register(FLOAT)(None)) for _ in pieces] for _ in rows]
        spans = [(lane, width) if narrow else (lane + width - LANES, LANES) for lane, width in pieces]
        strides = [leaf.detail.strides[self.inner :] for leaf in (self.left, self.right)]
        unrolled = max(count for count in range(1, UNROLLED + 1) if shape[-1] % count == 0)
        with w.loops(shape[self.inner : -1]) as outer, w.loop(shape[-1], unrolled) as index:
            left, right = (w.offset(own, [*outer, index]) for own in strides)
            lefts, right = [w.after(at, left) for at, _ in rows], w.after(w.after(self.starts[1], start), right)
            for k in range(unrolled):
                columns = [w.read(w.after(right, k * strides[1][-1] + lane), width) for lane, width in spans]
                for at, own in zip(lefts, sums, strict=True):
                    factor = w.splat(w.b.load(w.after(at, k * strides[0][-1]), align=1))
                    for column, total in zip(columns, own, strict=True):
                        w.b.store(w.intrinsic("fmuladd", factor, column, w.b.load(total)), total)

        def deliver(adding: bool) -> None:
            for (_, at), own in zip(rows, sums, strict=True):
                for (lane, width), (first, span), total in zip(pieces, spans, own, strict=True):
                    place, values = w.after(at, start), w.b.load(total)
                    values = w.b.fadd(w.read(w.after(place, first), span), values) if adding else values
                    w.write(w.after(place, lane), values, width, lane - first)

        if isinstance(self.fresh, bool):
            deliver(not self.fresh)
        else:
            with w.b.if_else(self.fresh) as branches:
                for branch, adding in zip(branches, (False, True), strict=True):
                    with branch:
                        deliver(adding)


def write_product(w: IrWriter, loop: Loop, tiles: Tiling, rows: int) -> None:
    """The kernel's numbers are the first axis's size and the count of rows, which is `rows` but for whole tiles."""
    _Product(w, loop, tiles, rows).write()
