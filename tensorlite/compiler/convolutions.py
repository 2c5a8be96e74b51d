"""The convolutions that have tuned kernels: Winograd's, and those that a 2×2 max-pool follows."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensorlite.compiler.code import Code
from tensorlite.compiler.steps import Body
from tensorlite.compiler.symbols import Symbol, Tracer
from tensorlite.cpu.runtime.kernels import LANES, Place
from tensorlite.cpu.tuned import matrices, sparse, winograd
from tensorlite.cpu.tuned.winograd import whole_registers
from tensorlite.loops import FLOAT

FIRST_CACHE, SECOND_CACHE = 3_200, 48_000  # floats of working set that we count on each to hold
FORWARD_TILES, BACKWARD_TILES = 36, 66  # a block may have, whatever the cache; each rereads the filters
SPARE_BYTES = 64  # behind the winners, which are read and written a vector at a time
Pair = tuple[int, int]


@functools.lru_cache(256)
def grid(*axes: Pair) -> np.ndarray:
    """The offsets of a grid's points in C order, given the count and the stride of each axis."""
    offsets = np.zeros(1, np.int32)
    for size, stride in axes:
        offsets = np.add.outer(offsets, np.arange(size, dtype=np.int32) * np.int32(stride)).ravel()
    return offsets


def _pooled_outputs(out: Pair, pooled: Pair) -> np.ndarray:
    """(windows, 4): the outputs in each pooling window. Where one is cut off, the window's first stands for it."""
    rows, columns = (np.add.outer(2 * np.arange(count), [0, 1]) for count in pooled)
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    outputs = rows * out[1] + columns
    return np.where((rows < out[0]) & (columns < out[1]), outputs, outputs[:, :, :1, :1]).reshape(-1, 4)


class Geometry(NamedTuple):
    n: int
    ci: int
    height: int
    width: int
    co: int
    kernel: Pair
    stride: Pair
    padding: Pair

    @property
    def out(self) -> Pair:
        rows, columns = self.height + 2 * self.padding[0], self.width + 2 * self.padding[1]
        return (rows - self.kernel[0]) // self.stride[0] + 1, (columns - self.kernel[1]) // self.stride[1] + 1

    @property
    def tiles(self) -> Pair:
        """The 2×2 tiles that cover the outputs."""
        return -(-self.out[0] // 2), -(-self.out[1] // 2)

    @property
    def line(self) -> int:
        """Floats in a row of the padded image."""
        return (self.width + 2 * self.padding[1]) * self.ci

    @property
    def image(self) -> int:
        """Floats in the padded image."""
        return (self.height + 2 * self.padding[0]) * self.line

    @property
    def run(self) -> int:
        """Floats in one row of a patch, which lie side by side."""
        return self.kernel[1] * self.ci

    @property
    def patch(self) -> int:
        return self.kernel[0] * self.run

    def taps(self) -> np.ndarray:
        return grid((self.kernel[0], self.line), (self.run, 1))

    def origins(self, n: int, out: Pair, every: int = 1) -> np.ndarray:
        """Where the patches of every `every`-th output start, in `n` padded images."""
        down, across = every * self.stride[0] * self.line, every * self.stride[1] * self.ci
        return grid((n, self.image), (out[0], down), (out[1], across))


def write(step: Body, stride: Pair, padding: Pair, pooled: bool) -> bool:
    """Inputs: images, filters and perhaps a bias, which is added after pooling since it cannot change a winner."""
    (n, ci, height, width), (co, _, *kernel) = step.shapes[:2]
    g = Geometry(n, ci, height, width, co, (kernel[0], kernel[1]), stride, padding)
    # With few channels or few outputs, Winograd's transforms cost more than they save.
    transformed = g.kernel == (3, 3) and stride == (1, 1) and min(ci, co) >= 8 and min(g.out) >= 3
    if not transformed and not pooled:
        return False
    winners = step.save(step.size + SPARE_BYTES, np.uint8) if pooled else None
    _winograd_forward(step, g, winners) if transformed or not winners else _pooled_forward(step, g, winners)
    if len(step.x) == 3:
        y = _array(step.forward, step.y, *step.shape[:1], *step.shape[2:], co)
        step.forward.store(y.factors, y.expr, (y + _array(step.forward, step.x[2], co)).expr)
        if step.dx[2]:
            dy = _array(step.backward, step.dy, *y.shape)
            _array(step.backward, step.dx[2], co).assign(dy.sum((0, 1, 2)))
    if winners:
        _sparse_filter_gradient(step, g, winners)
        _sparse_input_gradient(step, g, winners)
    elif any(step.dx[:2]):
        _winograd_backward(step, g)
    step.forward.multiply_adds = n * math.prod(g.out) * co * g.patch
    return True


def _array(code: Code, place: Place, *shape: int) -> Symbol:
    return Tracer(code).array(place.memory, shape, FLOAT, range(len(shape)))


def _inner(g: Geometry, padded: Place) -> tuple[Place, tuple[int, ...]]:
    """Where the images lie within their padding, as (n, height, width × channels)."""
    return padded.after(g.padding[0] * g.line + g.padding[1] * g.ci), (g.image, g.line, 1)


def _padded(code: Code, g: Geometry, x: Place, always: bool = False) -> Place:
    if g.padding == (0, 0) and not always:
        return x
    padded, row = code.scratch(g.n * g.image + sparse.MOST_REGISTERS * LANES), g.width * g.ci
    if g.padding != (0, 0):
        code.clear(padded, g.n * g.image)
    code.copy((g.n, g.height, row), x, (g.height * row, row, 1), *_inner(g, padded))
    return padded


def _transposed_filters(step: Body, g: Geometry, spare: int = 0) -> Place:
    filters = step.forward.scratch(g.patch * g.co + spare)
    step.forward.copy((g.co, g.patch), step.x[1], (g.patch, 1), filters, (1, g.co))
    return filters


def _pooled_forward(step: Body, g: Geometry, winners: Place) -> None:
    code, total = step.forward, whole_registers(g.co) // LANES
    x, filters = _padded(code, g, step.x[0]), _transposed_filters(step, g, 3 * LANES)
    patches = g.origins(1, g.out)[_pooled_outputs(g.out, (step.shape[2], step.shape[3]))]
    kernel = sparse.forward(3 if total % 3 == 0 else min(total, 2))
    code(kernel, x, patches, g.taps(), filters, step.y, winners, g.n, g.image, len(patches), g.patch, g.co)


def _plane(floats: int) -> int:
    """The distance between Winograd's 16 positions: an odd number of cache lines, so that they share no cache set."""
    return (-(-floats // 16) | 1) * 16


def _winograd_arguments(
    code: Code, g: Geometry, x: Place, tiles: Pair, least: int
) -> tuple[tuple[object, ...], Place, int]:
    """What both Winograd kernels take first; and the place and the plane of the transformed filters, which follow."""
    ci, co = whole_registers(g.ci), whole_registers(g.co)
    shape = np.array([g.n, g.height, g.width, g.ci, g.co, *g.padding, *g.out, *tiles], np.int64)
    total, most = g.n * math.prod(tiles), max(least, SECOND_CACHE // (16 * (ci + co)))
    block = matrices.TILE_ROWS * math.ceil(total / math.ceil(total / most) / matrices.TILE_ROWS)
    v, m, u = _plane(block * ci), _plane(block * co), _plane(ci * co)
    return (x, shape, block, code.scratch(16 * v), v, code.scratch(16 * m), m), code.scratch(16 * u), u


def _winograd_forward(step: Body, g: Geometry, winners: Place | None) -> None:
    code = step.forward
    tiles = (step.shape[2], step.shape[3]) if winners else g.tiles
    arguments, u, plane = _winograd_arguments(code, g, step.x[0], tiles, FORWARD_TILES)
    code(winograd.transform_filters, _transposed_filters(step, g), g.ci * g.co, g.co, u, plane, g.ci, g.co)
    code(winograd.forward, *arguments, u, plane, step.y, winners or 0, bool(winners))


def _winograd_backward(step: Body, g: Geometry) -> None:
    code, (dx, dw) = step.backward, step.dx[:2]
    arguments, u, plane = _winograd_arguments(code, g, step.x[0], g.tiles, BACKWARD_TILES)
    du = code.scratch(16 * plane)
    if dx:
        code(winograd.transform_filters, step.x[1], g.ci, g.patch, u, plane, g.co, g.ci)
    code(winograd.backward, *arguments, u, plane, step.dy, du, bool(dw), dx or 0, bool(dx))
    if dw:
        code(winograd.restore_filters, du, plane, dw, g.co, g.ci)


def _pieces(g: Geometry) -> tuple[int, list[tuple[int, int, int]]]:
    """Cut a patch's rows evenly into pieces that fit the registers: their registers, and each (row, start, length)."""
    total = whole_registers(g.run) // LANES
    registers = math.ceil(total / math.ceil(total / sparse.MOST_REGISTERS))
    width = registers * LANES
    return registers, [(row, at, min(width, g.run - at)) for row in range(g.kernel[0]) for at in range(0, g.run, width)]


def _winning(step: Body, g: Geometry, winners: Place) -> tuple[np.ndarray, np.ndarray, Place, Place]:
    return g.origins(g.n, (step.shape[2], step.shape[3]), every=2), g.origins(1, (2, 2)), step.dy, winners


def _sparse_filter_gradient(step: Body, g: Geometry, winners: Place) -> None:
    code, dw = step.backward, step.dx[1]
    if not dw:
        return
    x, (registers, pieces) = _padded(code, g, step.x[0], always=step.inputs[0].external), _pieces(g)
    rows = g.kernel[0] if len(pieces) * registers <= sparse.MOST_REGISTERS else 1  # a small patch is one piece
    width, kernel = registers * LANES, sparse.filter_gradient(rows, registers)
    block = max(16, FIRST_CACHE // (4 * g.ci * math.prod(g.stride)))
    operands, sizes = _winning(step, g, winners), (step.size // g.co, g.co, g.line, block)
    if rows == 1:
        for row, at, length in pieces:
            code(kernel, x.after(row * g.line + at), *operands, dw.after(row * g.run + at), g.patch, length, *sizes)
    else:
        sums = code.scratch(g.co * rows * width)
        code(kernel, x, *operands, sums, rows * width, rows * width, *sizes)
        code.copy((g.co, rows, g.run), sums, (rows * width, width, 1), dw, (g.patch, g.run, 1))


def _sparse_input_gradient(step: Body, g: Geometry, winners: Place) -> None:
    code, dx = step.backward, step.dx[0]
    if not dx:
        return
    registers, pieces = _pieces(g)
    width, kernel = registers * LANES, sparse.input_gradient(registers)
    padded = dx if g.padding == (0, 0) and not step.inputs[0].external else code.scratch(g.n * g.image + width)
    filters = code.scratch(g.co * width)
    code.clear(padded, g.n * g.image)
    for row, at, length in pieces:
        code.copy((g.co, length), step.x[1].after(row * g.run + at), (g.patch, 1), filters, (width, 1))
        target = padded.after(row * g.line + at)
        code(kernel, target, *_winning(step, g, winners), filters, step.size // g.co, g.co, length)
    if padded != dx:
        row = g.width * g.ci
        code.copy((g.n, g.height, row), *_inner(g, padded), dx, (g.height * row, row, 1))
