"""Convolution by Winograd's minimal filtering: m outputs of an r-tap filter take m + r − 1 products, not m·r.

    Y = Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A

Summed over channels, the ⊙ is one matrix product for each position in the transformed tile. The transforms are ordinary
loops. Images go through a few at a time, so that the transformed tiles stay in the cache. A dilated convolution is an
ordinary one on each of its interleaved grids, which here is one more axis.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlite import loops
from tensorlite.axes import Pair, Shape
from tensorlite.compiler.conv.bundles import bundle, seal
from tensorlite.compiler.conv.geometry import Geometry
from tensorlite.compiler.conv.toom_cook import POINTS, Tile, transformed, transforms, turned
from tensorlite.compiler.steps import Body
from tensorlite.compiler.tracing.code import Code, MemoryName, Native
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.loops import FLOAT, Axis, Expr, Loop, Store

TILE_COST, FILTER_COST = 8, 30  # multiply-adds that take as long as one transformed element of a tile, and of a filter
USUAL_SHARD = 16  # samples. Tiles are chosen for this many, so that no output depends on the size of its batch
HELD, MOST_BLOCKS = 100_000, 16  # floats of tiles, or of filters, that stay in the second cache
FEWEST_TILES = 32  # in a block, since each reads all the filters; twice as many if those do not stay
MOST_PRIVATE = 1_000_000  # floats of tiles and of the filters' gradient, of which each group of images has its own


def cheapest(g: Geometry, pooled: bool, exact: bool) -> tuple[float, Pair]:
    """The best tile and its cost, in multiply-adds for each of the convolution's own; infinite if there is none.

    If `exact`, only F(2, 3) will do. It keeps the ties of a blank background, and a NaN within its true reach.
    """
    ci, co = g.ci // g.groups, g.co // g.groups

    def sizes(taps: int) -> list[int]:
        return [
            m
            for m in range(1, 5)
            if m + taps - 1 in POINTS and not (pooled and m % 2) and (not exact or (m, taps) == (2, 3))
        ]

    def cost(tile: Pair) -> float:
        positions, tiles = (
            math.prod(m + r - 1 for m, r in zip(tile, g.kernel, strict=True)),
            USUAL_SHARD * math.prod(_grid(g, tile)),
        )
        total = positions * (tiles * (ci * co + TILE_COST * (ci + co)) + FILTER_COST * ci * co)
        return total / (USUAL_SHARD * math.prod(g.out) * math.prod(g.kernel) * ci * co)

    tiles = itertools.product(*map(sizes, g.kernel)) if g.stride == (1, 1) and min(ci, co) >= 8 else ()
    return min(((cost((m, n)), (m, n)) for m, n in tiles), default=(math.inf, (0, 0)))


def _grid(g: Geometry, tile: Pair) -> Shape:
    """The tiles down, the interleaved grids down, and the same across."""
    return tuple(n for out, m, d in zip(g.out, tile, g.dilation, strict=True) for n in (-(-out // (m * d)), d))


@functools.lru_cache(256)
def _squeezed(loop: Loop) -> Loop:
    return loop.moved([Axis(size, axis) for axis, size in enumerate(loop.shape) if size > 1])


class Images(NamedTuple):
    """Channels-last images at a place."""

    place: Place
    size: Shape  # (height, width)
    channels: int
    dtype: np.dtype = FLOAT

    def at(self, row: int, column: int, *steps: Pair) -> Expr:
        """A load from this pixel on, with the axes: image, each of `steps` (down, across), channel."""
        line = self.size[1] * self.channels
        strides = (self.size[0] * line, *(down * line + across * self.channels for down, across in steps), 1)
        offset = self.place.offset // self.dtype.itemsize + row * line + column * self.channels
        return loops.load(self.place.memory, self.dtype, strides, offset)

    def whole(self, corner: Pair = (0, 0)) -> Expr:
        return self.at(*corner, (1, 0), (0, 1))


class Winograd:
    """Writes one direction of a step. Inputs: images, filters and perhaps a bias."""

    def __init__(self, step: Body, code: Code, g: Geometry, tile: Pair, lean: bool) -> None:
        self.lean = lean  # then the groups take turns on one scratch
        self.step, self.code, self.g, self.tile, self.grid = step, code, g, tile, _grid(g, tile)
        self.a, self.filter, self.b = zip(*map(transforms, tile, g.kernel), strict=True)
        self.size = len(self.b[0]), len(self.b[1])  # of a transformed tile
        self.out = self.grid[0] * self.grid[1] * tile[0], self.grid[2] * self.grid[3] * tile[1]  # of whole tiles
        self.padded = tuple(out + (r - 1) * d for out, r, d in zip(self.out, g.kernel, g.dilation, strict=True))
        fewest = FEWEST_TILES * (1 if math.prod(self.size) * g.ci * g.co // g.groups <= HELD else 2)
        tiles = max(fewest, HELD // (math.prod(self.size) * (g.ci + g.co)))
        count = min(g.n, max(tiles / math.prod(self.grid), g.n / MOST_BLOCKS))
        self.count = 1 << (math.ceil(count) - 1).bit_length()  # images in a block; few values, so few kernels
        # A large batch goes in groups of blocks, which workers take whole, so that tiles stay in one core's cache.
        private = math.prod(self.size) * (self.count * math.prod(self.grid) * (g.ci + g.co) + g.ci * g.co // g.groups)
        is_grouped = g.n > self.count and g.n > 2 * USUAL_SHARD and private <= MOST_PRIVATE
        self.group = max(self.count, USUAL_SHARD) if is_grouped else g.n
        self.turns, self.strides = (
            g.n // self.group,
            dict[MemoryName, int](),
        )  # bytes from a group's scratch to the next's
        self.prelude = 0  # the instructions that stay rows of their own, such as the filters' transform
        self.v, self.m = (self.planes(self.count * math.prod(self.grid), n, not lean) for n in (g.ci, g.co))

    def by_blocks(self, write: Callable[[int, bool], None], winners: Place | None, sums: Expr | None = None) -> None:
        """`write(images, is_later)` writes a block as if it were the first. Equal blocks then only move its places.

        Each group has its own `sums`, which are then added to the first's, in order.
        """
        step, written, results = self.step, {}, self.step.size // self.g.n
        image_bytes = dict.fromkeys([step.x[0], step.dx[0]], 4 * self.g.ci * self.g.height * self.g.width)
        image_bytes |= {step.y: 4 * results, step.dy: 4 * results, winners: results}
        clearing = seal(self.code.instructions[self.prelude :])
        del self.code.instructions[self.prelude :]
        strides = {start.memory: self.group * size for start, size in image_bytes.items() if start}

        def blocks(begin: int, end: int, turn: int = 0) -> Iterator[Native]:
            moved = {memory: turn * size for memory, size in strides.items()} | self.strides if turn else {}
            for first in range(begin, end, self.count):
                if (kind := (min(self.count, end - first), first > 0 and self.code is step.backward)) not in written:
                    before = len(self.code.instructions)
                    write(*kind)
                    written[kind], self.code.instructions[before:] = seal(self.code.instructions[before:]), []
                for row in written[kind]:
                    offsets = (first * image_bytes.get(at, 0) + moved.get(at.memory, 0) for at in row.arguments)
                    yield row._replace(arguments=tuple(map(Place, (at.memory for at in row.arguments), offsets)))

        rows, together = [*clearing, *blocks(0, self.group)], 1 if self.lean else self.turns
        for turn in range(together, self.turns):
            rows += [*blocks(0, self.group, turn), *self.adding(sums, 2)]
        self.code.instructions += [bundle(rows, together, strides | self.strides), *self.adding(sums, together)]
        if rest := [*blocks(self.turns * self.group, self.g.n)]:
            self.code.instructions.append(bundle(rest, 1, {}))

    def adding(self, sums: Expr | None, groups: int) -> list[Native]:
        if sums is None or groups < 2:
            return []
        memory, _, steps = sums.detail
        parts = (loops.load(memory, FLOAT, steps, at * self.strides[memory] // 4) for at in range(groups))
        shape = math.prod(self.size), self.g.co, self.g.ci // self.g.groups
        return seal([Loop(shape, (Store(sums, functools.reduce(operator.add, parts)),)).tidy()])

    def scratch(self, count: int, dtype: np.dtype = FLOAT, private: bool = True) -> Place:
        """If it is `private`, each group has its own; in a lean plan, the first group and the present one."""
        if not private or self.turns == 1:
            return self.code.scratch(count, dtype)
        spaced = count + -count % 64
        place = self.code.scratch(spaced * (2 if self.lean else self.turns), dtype)
        self.strides[place.memory] = spaced * dtype.itemsize
        return place

    def images(self, size: Shape, channels: int, dtype: np.dtype = FLOAT) -> Images:
        place = self.scratch(self.count * math.prod(size) * channels, dtype, private=not self.lean)
        return Images(place, size, channels, dtype)

    def planes(self, rows: int, columns: int, private: bool) -> Expr:
        """A new array (position, row, column). Its planes lie an odd number of cache lines apart, to share no set."""
        pitch = columns + -columns % 8
        plane = (-(-rows * pitch // 16) | 1) * 16
        place = self.scratch(math.prod(self.size) * plane, private=private)
        return loops.load(place.memory, FLOAT, (plane, pitch, 1))

    def positions(self, planes: Expr, rows: Shape) -> Tile:
        """A load from each plane, over the axes that its rows are split into and its columns."""
        plane, pitch, _ = planes.detail.strides
        strides = (*(pitch * stride for stride in loops.dense_strides(rows, range(len(rows)))), 1)
        down, across = self.size
        return [
            [loops.load(planes.detail.memory, FLOAT, strides, (i * across + j) * plane) for j in range(across)]
            for i in range(down)
        ]

    def pixels(self, images: Images, size: Sequence[int], tile: Sequence[int] | None = None) -> Tile:
        """A load of each pixel of a tile, over the axes: image, the four of the grid, channel."""
        (m, n), (d, e) = tile or self.tile, self.g.dilation
        steps = (m * d, 0), (1, 0), (0, n * e), (0, 1)
        return [[images.at(i * d, j * e, *steps) for j in range(size[1])] for i in range(size[0])]

    def write(self, shape: Shape, targets: Tile, values: Tile, add: bool = False) -> None:
        """One loop, a row of the tile at a time: all of them at once would not fit the registers."""
        how = ("scatter", "add") if add else ("set", None)
        stores = tuple(
            Store(*pair, *how) for pair in zip(itertools.chain(*targets), itertools.chain(*values), strict=True)
        )
        self.code.instructions.append(_squeezed(Loop(shape, stores, len(targets[0]))))

    def multiply(self, target: Expr, left: Expr, right: Expr, sizes: Shape, form: str, add: bool = False) -> None:
        """For each position and group. `sizes` are of the axes t (tiles), i and o (a group's channels).

        `form` names the rows and the columns of the target, the left and the right: "to ti io". In an array of tiles,
        the groups lie side by side; in one of filters, one below the other.
        """
        size, names = dict(zip("tio", sizes, strict=True)), form.split()
        (summed,) = set("tio") - set(names[0])

        def spread(planes: Expr, own: str) -> tuple[Expr, int]:
            plane, pitch, _ = planes.detail.strides
            strides, group = {own[0]: pitch, own[1]: 1}, size[own[1]] if "t" in own else size[own[0]] * pitch
            kept = plane, group, *(strides.get(axis, 0) for axis in names[0])
            return loops.load(planes.detail.memory, FLOAT, kept), strides.get(summed, 0)

        (result, _), (a, a_step), (b, b_step) = map(spread, (target, left, right), names)
        shape = math.prod(self.size), self.g.groups, *(size[axis] for axis in names[0])
        keep = loops.reindexing([Axis(n, axis) for axis, n in enumerate(shape) if n > 1])
        terms = ((size[summed], a_step, b_step),) * (size[summed] > 1)
        self.code.store(
            tuple(n for n in shape if n > 1), keep(result), Expr("dot", FLOAT, (keep(a), keep(b)), terms), add
        )

    def taps(self, place: Place, *strides: int) -> Tile:
        """A load of each tap of the filters. The strides are those of a tap, a row and a column."""
        down, across = self.g.kernel
        return [
            [loops.load(place.memory, FLOAT, strides[1:], (i * across + j) * strides[0]) for j in range(across)]
            for i in range(down)
        ]

    def clear_around(self, images: Images, corner: Pair, size: Sequence[int]) -> None:
        """Zero all but a rectangle."""
        (top, left), (height, width) = corner, images.size
        bottom, right = top + size[0], left + size[1]
        sides = [
            (0, 0, top, width),
            (bottom, 0, height - bottom, width),
            (top, 0, size[0], left),
            (top, right, size[0], width - right),
        ]
        for row, column, *extent in sides:
            self.code.store(
                (self.count, *extent, images.channels), images.whole((row, column)), loops.constant(0, FLOAT)
            )

    def inputs(self) -> Callable[[int], None]:
        """A function that transforms a block of the images into `v`."""
        g, x = self.g, Images(self.step.x[0], (self.g.height, self.g.width), self.g.ci)
        padded = x if self.padded == (g.height, g.width) else self.images(self.padded, g.ci)
        if padded is not x:
            self.clear_around(padded, g.padding, (g.height, g.width))

        def transform(count: int) -> None:
            if padded is not x:
                self.code.store((count, g.height, g.width, g.ci), padded.whole(g.padding), x.whole())
            tile = transformed(self.b, self.pixels(padded, self.size))
            self.write((count, *self.grid, g.ci), self.positions(self.v, (count, *self.grid)), tile)

        return transform

    def forward(self, winners: Place | None) -> None:
        """With `winners`, a 2×2 max-pool follows. The bias is added after it, since it cannot change a winner."""
        g, code, step, shrink = self.g, self.code, self.step, 2 if winners else 1
        ci, co, taps = g.ci // g.groups, g.co // g.groups, math.prod(g.kernel)
        by_tap, u = code.scratch(taps * g.ci * co), self.planes(g.ci, co, private=False)
        code.copy(
            (g.groups, co, taps, ci),
            step.x[1],
            (co * taps * ci, taps * ci, ci, 1),
            by_tap,
            (ci * co, 1, g.ci * co, co),
        )
        self.write(
            (g.ci, co), self.positions(u, (g.ci,)), transformed(self.filter, self.taps(by_tap, g.ci * co, co, 1))
        )
        self.prelude = len(code.instructions)
        results = [
            Images(step.y, step.shape[2:], g.co),
            *([Images(winners, step.shape[2:], g.co, np.dtype(np.uint8))] if winners else []),
        ]
        whole = self.out[0] // shrink, self.out[1] // shrink
        staged = results if whole == step.shape[2:] else [self.images(whole, g.co, one.dtype) for one in results]
        transform, size = self.inputs(), [m // shrink for m in self.tile]

        def block(count: int, is_later: bool) -> None:
            transform(count)
            self.multiply(self.m, self.v, u, (count * math.prod(self.grid), ci, co), "to ti io")
            tiles = [transformed(self.a, self.positions(self.m, (count, *self.grid)))]
            tiles = self.pool(tiles[0]) if winners else tiles
            if len(step.x) == 3:
                bias = loops.load(step.x[2].memory, FLOAT, (0, 0, 0, 0, 0, 1))
                tiles[0] = [[value + bias for value in row] for row in tiles[0]]
            targets = [self.pixels(one, size, size) for one in staged]
            side_by_side = [[[*itertools.chain(*rows)] for rows in zip(*own, strict=True)] for own in (targets, tiles)]
            self.write((count, *self.grid, g.co), side_by_side[0], side_by_side[1])
            for result, one in zip(results, staged, strict=True) if staged is not results else ():
                code.store((count, *step.shape[2:], g.co), result.whole(), one.whole())

        self.by_blocks(block, winners)

    def pool(self, tile: Tile) -> list[Tile]:
        """The maximum of each 2×2 window, and its position. The first wins a tie, and NaN beats all."""
        (down, across), beyond = self.tile, [whole > out for whole, out in zip(self.out, self.g.out, strict=True)]

        def window(top: int, left: int) -> tuple[Expr, Expr]:
            best, winner = tile[top][left], loops.constant(0, np.int32)
            for position, (i, j) in enumerate([(0, 1), (1, 0), (1, 1)], 1):
                rival = tile[top + i][left + j]
                wins = (rival > best) | loops.apply("not_equal", rival, rival)
                if i and beyond[0]:
                    wins &= loops.load(None, np.int32, (0, down, 0, 0, 0, 0), top + i) < self.g.out[0]
                if j and beyond[1]:
                    wins &= loops.load(None, np.int32, (0, 0, 0, across, 0, 0), left + j) < self.g.out[1]
                best, winner = loops.where(wins, rival, best), loops.where(wins, position, winner)
            return best, winner.cast(np.uint8)

        pairs = [[window(top, left) for left in range(0, across, 2)] for top in range(0, down, 2)]
        return [[[pair[which] for pair in row] for row in pairs] for which in (0, 1)]

    def backward(self, winners: Place | None) -> None:
        g, code, step, (dx, dw) = self.g, self.code, self.step, self.step.dx[:2]
        ci, co, taps = g.ci // g.groups, g.co // g.groups, math.prod(g.kernel)
        dy = Images(step.dy, step.shape[2:], g.co)
        dense = dy if self.out == g.out and not winners else self.images(self.out, g.co)
        if dx:
            u, summed = self.planes(g.co, ci, private=False), self.images(self.padded, g.ci)
            self.write(
                (g.co, ci),
                self.positions(u, (g.co,)),
                transformed(self.filter, self.taps(step.x[1], ci, taps * ci, 1)),
            )
        self.prelude = len(code.instructions)
        self.clear_around(dense, (0, 0), [size * (2 if winners else 1) for size in step.shape[2:]])
        if dw:
            du, transform = self.planes(g.co, ci, private=True), self.inputs()

        def block(count: int, is_later: bool) -> None:
            rows, sizes = (count, *self.grid), (count * math.prod(self.grid), ci, co)
            if winners:
                self.unpool(dy, winners, dense, count)
            elif dense is not dy:
                code.store((count, *g.out, g.co), dense.whole(), dy.whole())
            tile = transformed(map(turned, self.a), self.pixels(dense, self.tile))
            self.write((*rows, g.co), self.positions(self.m, rows), tile)
            if dw:
                transform(count)
                self.multiply(du, self.m, self.v, sizes, "oi to ti", add=is_later)
            if dx:
                self.multiply(self.v, self.m, u, sizes, "ti to oi")
                code.clear(summed.place, count * math.prod(self.padded) * g.ci)
                tile = transformed(map(turned, self.b), self.positions(self.v, rows))
                self.write((*rows, g.ci), self.pixels(summed, self.size), tile, add=True)
                target = Images(dx, (g.height, g.width), g.ci).whole()
                code.store((count, g.height, g.width, g.ci), target, summed.whole(g.padding))

        self.by_blocks(block, winners, du if dw else None)
        if dw:
            tile = transformed(map(turned, self.filter), self.positions(du, (g.co,)))
            self.write((g.co, ci), self.taps(dw, ci, taps * ci, 1), tile)

    def unpool(self, dy: Images, winners: Place, dense: Images, count: int) -> None:
        winner = dy._replace(place=winners, dtype=np.dtype(np.uint8)).whole().cast(np.int32)
        shares = [loops.where(loops.apply("equal", winner, k), dy.whole(), 0) for k in range(4)]
        targets = [dense.at(i, j, (2, 0), (0, 2)) for i, j in np.ndindex(2, 2)]
        self.write((count, *dy.size, dy.channels), [targets], [shares])
