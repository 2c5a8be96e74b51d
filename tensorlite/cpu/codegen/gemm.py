"""The matrix product: a tile of sums stays in registers while the terms go by.

Each sum takes its terms in order, a block at a time, so no tile, panel or width of the CPU changes a bit. The loop's
axes are in the order batches, rows, columns, terms, and the one axis of columns has stride 1 in the target. Rows are
found through a table, so the patches of an image need no copy.

    for each batch, panel of columns and block of terms:
        pack the right factor's part, which then stays in the second cache
        for each band of rows:
            pack the left factor's part, which stays in the first
            for each tile of the band

A band or a register that would overhang starts earlier, and keeps only what is new. So sizes and strides are arguments.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tensorlite.axes import Shape
from tensorlite.cpu.codegen.llvm_ir import I32, I64, Arguments, IrWriter, Value, element, register, whole
from tensorlite.cpu.runtime.kernels import LANES, REGISTERS
from tensorlite.loops import FLOAT, Loop

MOST_ROWS = 8  # each takes a general register for its address
PANEL = 9600 * LANES  # floats of the right factor; narrow registers come with a small second cache
MOST_TERMS, BANDS = 384, 8  # in a block that is packed, and the bands of the left factor that are packed together
BAND = MOST_TERMS * MOST_ROWS + 16  # floats; so that bands do not share the cache's sets
FEW_ROWS, FEW_FLOATS = 32, 12_288  # fewer rows do not repay packing the right factor, and fewer of its floats need none


class Product(NamedTuple):
    """All that shapes a kernel. Axes `first_row` to `column` are the rows, and from `inner` on they are a block's."""

    shape: Shape  # with all rows in the first of their axes
    strides: tuple[Shape, Shape, Shape]  # of the left factor, the right one and the target
    first_row: int
    column: int
    inner: int
    height: int  # of a tile, in rows
    width: int  # and in registers
    tail: int  # the registers of a last tile that is not whole
    panel: int  # columns
    run: int  # terms of the last axis in a block, if it has more; or else 0
    unrolled: int
    packs_right: str  # "" if not; "copied"; or "turned", if it runs along the terms
    packs_left: bool
    streams_left: bool  # it comes from beyond the second cache, so the next band is fetched meanwhile
    adding: bool

    @property
    def step(self) -> int:
        return self.width * LANES

    @property
    def has_table(self) -> bool:
        return self.column - self.first_row > 1


def first_row(loop: Loop) -> int:
    right = loop.stores[0].value.arguments[1].detail.strides
    return max([axis + 1 for axis in range(len(loop.shape) - len(loop.pinned()) - 1) if right[axis]], default=0)


def turns_right(rows: int, columns: int, terms: int, block: int) -> bool:
    """Whether the kernel should itself turn a right factor whose last axis of `terms` has stride 1, on any CPU."""
    return rows >= FEW_ROWS and min(columns, terms) >= 16 and block <= MOST_TERMS


def _tile(rows: int, registers: int) -> tuple[int, int]:
    def cycles(tile: tuple[int, int]) -> tuple[float, int]:
        """For one term. Two multiply-adds and two loads start in a cycle, and a sum is busy for four."""
        h, widths = tile[0], [(tile[1], registers // tile[1]), (registers % tile[1], 1)]
        return -(-rows // h) * sum((max(h * v / 2, (h + v) / 1.6, 4.4) + 0.3) * n for v, n in widths if v), -h

    tiles = [(h, v) for v in range(1, 5) for h in range(1, MOST_ROWS + 1) if h * v + v + 1 <= REGISTERS]
    return min([(h, v) for h, v in tiles if h <= rows and v <= registers], key=cycles)


def product_of(loop: Loop, arguments: Arguments) -> Product:
    """The sizes that workers may cut, which are those of the first batch, the rows and the columns, come first."""
    shape, (target, value, _, adding) = loop.shape, loop.stores[0]
    left, right, result = (leaf.detail.strides for leaf in (*value.arguments, target))
    first, column = first_row(loop), len(shape) - len(loop.pinned()) - 1
    rows, count = math.prod(shape[first:column]), shape[column]
    inner = next((a for a in range(column + 1, len(shape)) if math.prod(shape[a:]) <= loop.block), len(shape) - 1)
    height, width = _tile(rows if rows < 128 else 840, -(-count // LANES))
    step = width * LANES
    reread = rows >= FEW_ROWS and count > step and count * loop.block > FEW_FLOATS and loop.block <= MOST_TERMS
    packs_right = "turned" if right[column] != 1 else "copied" * reread
    across = column - first == 1 and left[first] == 1 and loop.block <= MOST_TERMS and height <= LANES
    panels = -(-count // max(step, PANEL // (loop.block + LANES) // step * step))
    cut = [arguments.own(size) for size in (shape[0], rows, count)]
    sizes = [cut[0], *map(arguments, shape[1:first])][:first] + [cut[1], *[1] * (column - first - 1)][: column - first]
    sizes += [count if count < LANES else cut[2], *map(arguments, shape[column + 1 : inner]), *shape[inner:-1]]
    sizes.append(shape[-1] if shape[-1] < 16 else arguments(shape[-1]))
    strides = [
        tuple(
            0 if column - first > 1 and first <= axis < column else arguments(stride) for axis, stride in enumerate(own)
        )
        for own in (left, right, result)
    ]
    packs_left = across and bool(packs_right) and left[-1] > 64
    divisors = (1,) if left[-1] != 1 and not packs_left else (1, 2, 3) if shape[-1] < 16 else (1, 2)
    return Product(
        tuple(sizes), (strides[0], strides[1], strides[2]), first, column, inner, height, width,
        tail=-(-(count % step) // LANES),
        panel=arguments.own(-(-count // (panels * step)) * step),
        run=arguments.own(loop.block) if loop.block < shape[-1] else 0,
        unrolled=max(n for n in divisors if shape[-1] % n == loop.block % n == 0),
        packs_right=packs_right,
        packs_left=packs_left,
        streams_left=column - first == 1 and left[-1] == 1 and shape[-1] >= 64 and rows * shape[-1] > 1 << 18,
        adding=bool(adding),
    )  # fmt: skip


def row_table(loop: Loop, product: Product) -> np.ndarray:
    """(rows, 2): where each row starts in the left factor and in the target."""
    target, value = loop.stores[0][:2]
    table = np.zeros((1, 2), np.int64)
    for axis in range(product.first_row, product.column) if product.has_table else ():
        steps = np.outer(np.arange(loop.shape[axis]), [x.detail.strides[axis] for x in (value.arguments[0], target)])
        table = (table[:, None] + steps).reshape(-1, 2)
    return table


class _Writer:
    """The pointers are the left factor, the right one, the target and the table of rows."""

    def __init__(self, w: IrWriter, product: Product) -> None:
        self.w, self.p = w, product
        self.shape = [*map(w.number, product.shape)]
        self.strides = [[*map(w.number, own)] for own in product.strides]
        self.rows = self.shape[product.first_row] if product.first_row < product.column else 1
        self.count = self.shape[product.column]
        self.narrow = isinstance(self.count, int)
        self.panel_floats = w.room(element(FLOAT), PANEL) if product.packs_right else None
        self.band_floats = w.room(element(FLOAT), BANDS * BAND) if product.packs_left else None
        self.spare_row = w.room(element(FLOAT), PANEL // LANES + LANES)  # takes the sums of a row that is not new

    def write(self) -> None:
        w, p, shape = self.w, self.p, self.shape
        with (
            w.loops(shape[: p.first_row]) as batch,
            w.loop(self.count, p.step if self.narrow else w.number(p.panel)) as self.first_column,
            w.loops(shape[p.column + 1 : p.inner]) as blocks,
            w.loop(shape[-1] if p.run else 1, w.number(p.run) or 1) as term,
        ):
            corner = [*batch, *[0] * (p.column + 1 - p.first_row), *blocks, *[0] * (len(shape) - p.inner - 1), term]
            self.left, self.right, self.target = (
                w.after(w.b.bitcast(pointer, element(FLOAT).as_pointer()), w.offset(strides, corner))
                for pointer, strides in zip(w.pointers, self.strides, strict=False)
            )
            self.fresh = False if p.adding else w.all_zero([*blocks, term]) if blocks or p.run else True
            self.terms = [
                *shape[p.inner : -1],
                w.least(w.number(p.run), w.minus(shape[-1], term)) if p.run else shape[-1],
            ]
            self.span = w.least(w.number(p.panel), w.minus(self.count, self.first_column))
            self.pitch = w.times(w.plus(w.times(self.terms[-1], math.prod(p.shape[p.inner : -1])), LANES), p.step)
            if p.packs_right:
                (self.turn_right if p.packs_right == "turned" else self.copy_right)()
            if not p.packs_left:
                with w.loop(self.rows, p.height) as row:
                    return self.band(row)
            with w.loop(self.rows, BANDS * p.height) as first:
                self.copy_left(first)
                with w.loop(w.least(BANDS * p.height, w.minus(self.rows, first)), p.height) as row:
                    self.band(
                        w.plus(first, row), w.after(self.band_floats, w.times(w.b.udiv(row, I64(p.height)), BAND))
                    )

    def dense(self, width: int) -> list[Value | int]:
        """The strides of a block's terms, once they are packed `width` floats apart."""
        strides: list[Value | int] = [width]
        for size in self.terms[:0:-1]:
            strides.insert(0, self.w.times(strides[0], size))
        return strides

    def packed_tile(self, start: Value | int) -> Value:
        """Where the tile lies that starts so many columns into the panel. It has room before it for a short block."""
        tiles = self.w.b.udiv(whole(start), I64(self.p.step))
        return self.w.after(self.panel_floats, self.w.offset([self.pitch], [tiles], LANES * self.p.step))

    def column(self, start: Value | int, lane: int) -> Value | int:
        w = self.w
        return 0 if self.narrow else w.least(w.plus(w.plus(self.first_column, start), lane), w.plus(self.count, -LANES))

    def copy_right(self) -> None:
        w, p, strides = self.w, self.p, self.strides[1][self.p.inner :]
        with w.loops(self.terms) as term:
            source, at = w.after(self.right, w.offset(strides, term)), w.offset(self.dense(p.step), term)
            with w.loop(self.span, p.step) as start:
                for lane in range(0, p.step, LANES):
                    place = w.after(source, self.column(start, lane))
                    w.prefetch(w.after(place, w.times(strides[-1], 8)))
                    w.write(w.after(self.packed_tile(start), w.plus(at, lane)), w.read(place))

    def turn_right(self) -> None:
        w, p, strides = self.w, self.p, self.strides[1][self.p.inner :]
        across = self.strides[1][p.column]
        with w.loop(self.span, LANES) as start, w.loops(self.terms[:-1]) as outer, w.loop(self.terms[-1], LANES) as k:
            term = [*outer, w.least(k, w.plus(self.terms[-1], -LANES))]
            place, rows = w.after(self.right, w.offset([*strides, across], [*term, self.column(start, 0)])), []
            for _ in range(LANES):
                rows.append(w.read(place))
                w.prefetch(w.after(place, w.times(across, LANES)))
                place = w.after(place, across)
            lane = w.b.urem(whole(start), I64(p.step))
            target = w.after(self.packed_tile(start), w.plus(w.offset(self.dense(p.step), term), lane))
            for i, values in enumerate(w.transposed(rows)):
                w.write(w.after(target, i * p.step), values)

    def copy_left(self, first: Value | int) -> None:
        """Several bands, so that each line of memory is read once."""
        w, p, strides = self.w, self.p, self.strides[0][self.p.inner :]
        rows = [w.least(w.plus(first, band * p.height), w.plus(self.rows, -p.height)) for band in range(BANDS)]
        with w.loops(self.terms) as term:
            source, at = w.after(self.left, w.offset(strides, term)), w.offset(self.dense(p.height), term)
            for ahead in range(0, BANDS * p.height + 1, 16):
                w.prefetch(w.after(source, w.offset([strides[-1], 1], [16, first], ahead)))
            for band, row in enumerate(rows):
                w.write(
                    w.after(self.band_floats, w.plus(at, band * BAND)), w.read(w.after(source, row), p.height), p.height
                )

    def band(self, nominal: Value | int, packed: Value | None = None) -> None:
        w, p = self.w, self.p
        first = w.least(nominal, w.plus(self.rows, -p.height))
        rows = [self.row(w.plus(first, i)) for i in range(p.height)]
        lefts, strides = [left for left, _ in rows], self.strides[0][p.inner :]
        spare = w.after(self.spare_row, w.minus(LANES, self.first_column))
        targets = [w.b.select(w.below(w.plus(first, i), nominal), spare, at) for i, (_, at) in enumerate(rows)]
        if packed is not None:
            lefts, strides = [w.after(packed, i) for i in range(p.height)], self.dense(p.height)
        if self.narrow:
            return self.tile(lefts, strides, targets, 0, is_tail=True)
        with w.loop(self.span, p.step) as start:
            if not p.tail:
                return self.tile(lefts, strides, targets, start, is_tail=False)
            with w.b.if_else(w.below(self.span, w.plus(start, p.step))) as branches:
                for branch, is_tail in zip(branches, (True, False), strict=True):
                    with branch:
                        self.tile(lefts, strides, targets, start, is_tail)

    def row(self, row: Value | int) -> list[Value]:
        """Where a row starts in the left factor and in the target."""
        w, p, starts = self.w, self.p, (self.left, self.target)
        if p.has_table:
            table = w.b.bitcast(w.pointers[-1], I64.as_pointer())
            return [w.after(at, w.b.load(w.after(table, w.offset([2], [row], j)))) for j, at in enumerate(starts)]
        if not isinstance(self.strides[0][p.first_row], int):  # or LLVM would find each row from the last, at each term
            row = w.least(row, self.rows)
        return [w.after(at, w.times(own[p.first_row], row)) for at, own in zip(starts, self.strides[::2], strict=True)]

    @contextmanager
    def last_terms(self, lefts: list[Value]) -> Iterator[Value | int]:
        """The loop over the last axis. Fetching stays outside its body, where it would make LLVM spill the sums."""
        w, p, count = self.w, self.p, self.terms[-1]
        with w.loop(count if p.streams_left else 1, 32) as first:
            for at, line in itertools.product(lefts if p.streams_left else (), (0, 16)):
                w.prefetch(w.after(at, w.offset([self.strides[0][p.first_row], 1], [p.height, first], line)))
            with w.loop(w.least(32, w.minus(count, first)) if p.streams_left else count, p.unrolled) as index:
                yield w.plus(first, index)

    def tile(
        self,
        lefts: list[Value],
        strides: Sequence[Value | int],
        targets: list[Value],
        start: Value | int,
        is_tail: bool,
    ) -> None:
        w, p, lanes = self.w, self.p, self.count if self.narrow else LANES
        nominal = [w.plus(w.plus(self.first_column, start), j * LANES) for j in range(p.tail if is_tail else p.width)]
        columns = [*nominal[:-1], self.column(start, (p.tail - 1) * LANES)] if is_tail else nominal
        rights, right_strides = [w.after(self.right, at) for at in columns], self.strides[1][p.inner :]
        if p.packs_right:
            packed = self.packed_tile(start)
            rights, right_strides = [w.after(packed, j * LANES) for j in range(len(columns))], self.dense(p.step)
            for place in (w.after(row, at) for row in targets for at in columns):
                w.prefetch(place)
        sums = [[w.variable(register(FLOAT)(None)) for _ in columns] for _ in lefts]
        with w.loops(self.terms[:-1]) as outer, self.last_terms(lefts) as index:
            for k in range(p.unrolled):
                left, right = (w.offset(own, [*outer, w.plus(index, k)]) for own in (strides, right_strides))
                values = [w.read(w.after(at, right), lanes) for at in rights]
                for at, own in zip(lefts, sums, strict=True):
                    factor = w.splat(w.b.load(w.after(at, left), align=1))
                    for value, total in zip(values, own, strict=True):
                        w.b.store(w.intrinsic("fmuladd", factor, value, w.b.load(total)), total)

        def deliver(adding: bool) -> None:
            for row, own in zip(targets, sums, strict=True):
                for at, wanted, total in zip(columns, nominal, own, strict=True):
                    place, values = w.after(row, at), w.b.load(total)
                    if adding:
                        values = w.b.fadd(before := w.read(place, lanes), values)
                        if at is not wanted:
                            overlap = w.splat(w.b.trunc(whole(w.minus(wanted, at)), I32))
                            values = w.b.select(
                                w.b.icmp_signed("<", overlap.type([*range(LANES)]), overlap), before, values
                            )
                    w.write(place, values, lanes)

        if isinstance(self.fresh, bool):
            return deliver(not self.fresh)
        with w.b.if_else(self.fresh) as branches:
            for branch, adding in zip(branches, (False, True), strict=True):
                with branch:
                    deliver(adding)


def write_product(w: IrWriter, product: Product) -> None:
    _Writer(w, product).write()
