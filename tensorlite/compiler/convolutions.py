"""The step for a convolution, with its bias and a 2×2 max-pool after it: which kernels, on which tables."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensorlite.compiler.steps import Code, Step
from tensorlite.cpu.runtime.kernels import LANES, Place
from tensorlite.cpu.tuned import matrices, pointwise, sparse, winograd
from tensorlite.cpu.tuned.winograd import whole_registers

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


def pooling_windows(image: Pair, channels: int, out: Pair, size: Pair, stride: Pair, padding: Pair) -> np.ndarray:
    """The table of windows that the pooling kernels take."""
    rows, columns = (np.add.outer(np.arange(out[a]) * stride[a] - padding[a], np.arange(size[a])) for a in (0, 1))
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < image[0]) & (columns >= 0) & (columns < image[1])
    return np.where(inside, (rows * image[1] + columns) * channels, -1).astype(np.int32).ravel()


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


def convolution(step: Step, stride: Pair, padding: Pair, pooled: bool) -> None:
    """Inputs: images, filters and perhaps a bias, which is added after pooling since it cannot change a winner."""
    (n, ci, height, width), (co, _, *kernel) = step.shapes[:2]
    g = Geometry(n, ci, height, width, co, (kernel[0], kernel[1]), stride, padding)
    step.multiply_adds = n * math.prod(g.out) * co * g.patch
    winners = step.save(step.size + SPARE_BYTES, np.uint8) if pooled else None
    # With few channels or few outputs, Winograd's transforms cost more than they save.
    transformed = g.kernel == (3, 3) and stride == (1, 1) and min(ci, co) >= 8 and min(g.out) >= 3
    (_winograd_forward if transformed else _direct_forward)(step, g, winners)
    if winners:
        _sparse_filter_gradient(step, g, winners)
        _sparse_input_gradient(step, g, winners)
    else:
        (_winograd_backward if transformed else _direct_backward)(step, g)
    add_bias(step, co)


def add_bias(step: Step, channels: int) -> None:
    """Finish a step with its third input, if it has one."""
    if len(step.x) == 3:
        step.forward(pointwise.add_bias, step.y, step.x[2], step.size // channels, channels)
        if step.dx[2]:
            step.backward(pointwise.sum_rows, step.dy, step.dx[2], 1, step.size // channels, channels, 1.0)


def _padded(code: Code, g: Geometry, x: Place, always: bool = False) -> Place:
    if g.padding == (0, 0) and not always:
        return x
    padded, row = code.scratch(g.n * g.image + sparse.MOST_REGISTERS * LANES), g.width * g.ci
    if g.padding != (0, 0):
        code(pointwise.clear, padded, g.n * g.image)
    inner = padded.after(g.padding[0] * g.line + g.padding[1] * g.ci)
    code(matrices.copy_rows, x, g.height * row, row, inner, g.image, g.line, g.n, g.height, row)
    return padded


def _crop(code: Code, g: Geometry, padded: Place, x: Place) -> None:
    if padded != x:
        inner, row = padded.after(g.padding[0] * g.line + g.padding[1] * g.ci), g.width * g.ci
        code(matrices.copy_rows, inner, g.image, g.line, x, g.height * row, row, g.n, g.height, row)


def _direct_forward(step: Step, g: Geometry, winners: Place | None) -> None:
    code, total = step.forward, whole_registers(g.co) // LANES
    x, filters = _padded(code, g, step.x[0]), code.scratch(g.patch * g.co + 3 * LANES)
    code(matrices.transpose, step.x[1], filters, 1, g.co, g.patch)
    if not winners:
        origins = g.origins(g.n, g.out)
        out = step.y, grid((origins.size, g.co))
        code(matrices.gathered_product, x, origins, g.taps(), filters, g.co, *out, origins.size, g.co, g.patch, False)
        return
    outputs = pooling_windows(g.out, 1, (step.shape[2], step.shape[3]), (2, 2), (2, 2), (0, 0)).reshape(-1, 4)
    patches = g.origins(1, g.out)[np.where(outputs < 0, outputs[:, :1], outputs)]
    kernel = sparse.forward(3 if total % 3 == 0 else min(total, 2))
    code(kernel, x, patches, g.taps(), filters, step.y, winners, g.n, g.image, len(patches), g.patch, g.co)


def _direct_backward(step: Step, g: Geometry) -> None:
    code, (dx, dw), origins = step.backward, step.dx[:2], g.origins(g.n, g.out)
    if dw:
        x, transposed, rows = _padded(code, g, step.x[0]), code.scratch(g.patch * g.co), grid((g.patch, g.co))
        operands = x, g.taps(), origins, step.dy, g.co
        code(matrices.gathered_product, *operands, transposed, rows, g.patch, g.co, origins.size, False)
        code(matrices.transpose, transposed, dw, 1, g.patch, g.co)
    if dx and g.stride == (1, 1) and g.ci >= LANES and min(margin := _margin(g)) >= 0:
        _input_gradient_by_convolving(step, g, dx, margin)
    elif dx:  # each output gives dy · filters back to its patch, a row of the patch at a time
        padded = dx if g.padding == (0, 0) else x if dw else code.scratch(g.n * g.image)
        code(pointwise.clear, padded, g.n * g.image)
        dy = step.dy, grid((origins.size, g.co)), grid((g.co, 1))
        for row in range(g.kernel[0]):
            filters, target = step.x[1].after(row * g.run), padded.after(row * g.line)
            code(matrices.gathered_product, *dy, filters, g.patch, target, origins, origins.size, g.run, g.co, 1)
        _crop(code, g, padded, dx)


def _margin(g: Geometry) -> Pair:
    return g.kernel[0] - 1 - g.padding[0], g.kernel[1] - 1 - g.padding[1]


def _input_gradient_by_convolving(step: Step, g: Geometry, dx: Place, margin: Pair) -> None:
    """Without a stride, dx is the padded dy under the flipped filters, and each of its pixels is written once."""
    code, back, taps = step.backward, Geometry(g.n, g.co, *g.out, g.ci, g.kernel, (1, 1), margin), math.prod(g.kernel)
    dy, pitch, origins = _padded(code, back, step.dy), whole_registers(g.ci), back.origins(g.n, back.out)
    filters, last_tap = code.scratch(back.patch * pitch), step.x[1].after(g.patch - g.ci)
    code(matrices.copy_rows, last_tap, -g.ci, g.patch, filters, g.co * pitch, pitch, taps, g.co, g.ci)
    out = dx, grid((origins.size, g.ci))
    code(matrices.gathered_product, dy, origins, back.taps(), filters, pitch, *out, origins.size, g.ci, back.patch, 0)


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


def _winograd_forward(step: Step, g: Geometry, winners: Place | None) -> None:
    code = step.forward
    tiles = (step.shape[2], step.shape[3]) if winners else g.tiles
    arguments, u, plane = _winograd_arguments(code, g, step.x[0], tiles, FORWARD_TILES)
    transposed = code.scratch(g.patch * g.co)
    code(matrices.transpose, step.x[1], transposed, 1, g.co, g.patch)
    code(winograd.transform_filters, transposed, g.ci * g.co, g.co, u, plane, g.ci, g.co)
    code(winograd.forward, *arguments, u, plane, step.y, winners or 0, bool(winners))


def _winograd_backward(step: Step, g: Geometry) -> None:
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


def _winning(step: Step, g: Geometry, winners: Place) -> tuple[np.ndarray, np.ndarray, Place, Place]:
    return g.origins(g.n, (step.shape[2], step.shape[3]), every=2), g.origins(1, (2, 2)), step.dy, winners


def _sparse_filter_gradient(step: Step, g: Geometry, winners: Place) -> None:
    code, dw = step.backward, step.dx[1]
    if not dw:
        return
    x, (registers, pieces) = _padded(code, g, step.x[0], always=step.external[0]), _pieces(g)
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
        code(matrices.copy_rows, sums, rows * width, width, dw, g.patch, g.run, g.co, rows, g.run)


def _sparse_input_gradient(step: Step, g: Geometry, winners: Place) -> None:
    code, dx = step.backward, step.dx[0]
    if not dx:
        return
    registers, pieces = _pieces(g)
    width, kernel = registers * LANES, sparse.input_gradient(registers)
    padded = dx if g.padding == (0, 0) and not step.external[0] else code.scratch(g.n * g.image + width)
    filters = code.scratch(g.co * width)
    code(pointwise.clear, padded, g.n * g.image)
    for row, at, length in pieces:
        code(matrices.copy_rows, step.x[1].after(row * g.run + at), 0, g.patch, filters, 0, width, 1, g.co, length)
        target = padded.after(row * g.line + at)
        code(kernel, target, *_winning(step, g, winners), filters, step.size // g.co, g.co, length)
    _crop(code, g, padded, dx)
