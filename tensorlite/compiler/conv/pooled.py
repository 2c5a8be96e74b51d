"""A convolution that a 2×2 max-pool follows, on the tuned kernels: which of them, and on which tables."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorlite.axes import Pair
from tensorlite.compiler.conv.geometry import Geometry
from tensorlite.compiler.steps import Body
from tensorlite.compiler.tracing.code import Code
from tensorlite.compiler.tracing.symbols import Tracer
from tensorlite.cpu.runtime.kernels import LANES, Place, Sharing
from tensorlite.cpu.tuned import sparse
from tensorlite.loops import FLOAT

FIRST_CACHE = 3_200  # floats of working set that we count on it to hold
LONGEST_PIECE = 96  # floats: 12 registers of AVX2
SHORTEST_RUN = 8  # floats in a row of a patch; fewer would leave the sparse kernel's lanes idle
SPARE_BYTES = 64  # behind the winners, which are read and written a vector at a time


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


def _origins(g: Geometry, n: int, out: Pair, every: int = 1) -> np.ndarray:
    """Where the patches of every `every`-th output start, in `n` padded images."""
    return grid((n, g.image), (out[0], every * g.stride[0] * g.line), (out[1], every * g.stride[1] * g.ci))


def _inner(g: Geometry, padded: Place) -> tuple[Place, tuple[int, ...]]:
    """Where the images lie within their padding, as (n, height, width × channels)."""
    return padded.after(g.padding[0] * g.line + g.padding[1] * g.ci), (g.image, g.line, 1)


def _padded(code: Code, g: Geometry, x: Place, always: bool = False) -> Place:
    if g.padding == (0, 0) and not always:
        return x
    padded, row = code.scratch(g.n * g.image + LONGEST_PIECE), g.width * g.ci
    if g.padding != (0, 0):
        code.clear(padded, g.n * g.image)
    code.copy((g.n, g.height, row), x, (g.height * row, row, 1), *_inner(g, padded))
    return padded


def forward(step: Body, g: Geometry, winners: Place) -> None:
    code, total = step.forward, -(-g.co // LANES)
    x, filters = _padded(code, g, step.x[0]), code.scratch(g.patch * g.co + 3 * LANES)
    code.copy((g.co, g.patch), step.x[1], (g.patch, 1), filters, (1, g.co))
    patches = _origins(g, 1, g.out)[_pooled_outputs(g.out, (step.shape[2], step.shape[3]))]
    kernel, taps = sparse.forward(3 if total % 3 == 0 else min(total, 2)), grid((g.kernel[0], g.line), (g.run, 1))
    each = (
        len(patches) * g.co
    )  # results of an image; its last winners would overhang the next's unless they fill vectors
    sharing = Sharing(
        g.n * (g.co % LANES == 0), g.n * each * g.patch // 4, 6, {0: 4 * g.image, 4: 4 * each, 5: each, 6: 1}
    )
    code(kernel, x, patches, taps, filters, step.y, winners, g.n, g.image, len(patches), g.patch, g.co, sharing=sharing)


def _pieces(g: Geometry) -> tuple[int, list[tuple[int, int, int]]]:
    """Cut a patch's rows evenly into pieces that fit the registers: their registers, and each (row, start, length).

    The pieces decide the order of the input gradient's sums, so they are the same on every CPU.
    """
    width = 16 * math.ceil(g.run / math.ceil(g.run / LONGEST_PIECE) / 16)
    pieces = [(row, at, min(width, g.run - at)) for row in range(g.kernel[0]) for at in range(0, g.run, width)]
    return math.ceil(min(width, g.run) / LANES), pieces


def _winning(step: Body, g: Geometry, winners: Place) -> tuple[np.ndarray, np.ndarray, Place, Place]:
    return _origins(g, g.n, (step.shape[2], step.shape[3]), every=2), _origins(g, 1, (2, 2)), step.dy, winners


def _dense_filter_gradient(step: Body, g: Geometry, winners: Place, dw: Place) -> None:
    """As one product with all outputs' gradients, most of them 0. It is four times the arithmetic, in whole vectors."""
    tracer, (_, co, down, across) = Tracer(step.backward), step.shape

    def images(place: Place, *shape: int, dtype: np.dtype = FLOAT) -> Any:
        return tracer.array(place.memory, shape, dtype, range(4))

    dy, won = images(step.dy, g.n, down, across, co), images(winners, g.n, down, across, co, dtype=np.dtype(np.uint8))
    spread = images(step.backward.scratch(4 * step.size), g.n, 2 * down, 2 * across, co)
    for corner, (i, j) in enumerate(np.ndindex(2, 2)):
        spread[:, i::2, j::2].assign(np.where(won.astype(np.int32) == corner, dy, 0))
    x = images(_padded(step.backward, g, step.x[0]), g.n, g.image // g.line, g.line // g.ci, g.ci)
    rows, columns = min(g.out[0], 2 * down), min(g.out[1], 2 * across)
    patches = sliding_window_view(x, g.kernel, (1, 2))[:, :: g.stride[0], :: g.stride[1]][:, :rows, :columns]
    images(dw, co, *g.kernel, g.ci).assign(np.einsum("nhwo,nhwcij->oijc", spread[:, :rows, :columns], patches))


def filter_gradient(step: Body, g: Geometry, winners: Place) -> None:
    code, dw = step.backward, step.dx[1]
    if not dw:
        return
    if g.run < SHORTEST_RUN:
        return _dense_filter_gradient(step, g, winners, dw)
    x, (registers, pieces) = _padded(code, g, step.x[0], always=step.inputs[0].external), _pieces(g)
    rows = (
        g.kernel[0] if len(pieces) == g.kernel[0] and len(pieces) * registers <= sparse.MOST_REGISTERS else 1
    )  # a small patch is one piece
    width, kernel = registers * LANES, sparse.filter_gradient(rows, registers)
    block = max(16, FIRST_CACHE // (4 * g.ci * math.prod(g.stride)))
    operands, sizes = _winning(step, g, winners), (step.size // g.co, g.co, g.line, block, g.co)

    def by_channel(row: int) -> Sharing:
        return Sharing(g.co, step.size * rows * registers, 12, {3: 4, 4: 1, 5: 4 * row, 12: 1})

    if rows == 1:
        for row, at, length in pieces:
            code(
                kernel,
                x.after(row * g.line + at),
                *operands,
                dw.after(row * g.run + at),
                g.patch,
                length,
                *sizes,
                sharing=by_channel(g.patch),
            )
    else:
        sums = code.scratch(g.co * rows * width)
        code(kernel, x, *operands, sums, rows * width, rows * width, *sizes, sharing=by_channel(rows * width))
        code.copy((g.co, rows, g.run), sums, (rows * width, width, 1), dw, (g.patch, g.run, 1))


def input_gradient(step: Body, g: Geometry, winners: Place) -> None:
    code, dx = step.backward, step.dx[0]
    if not dx:
        return
    registers, pieces = _pieces(g)
    width, kernel = registers * LANES, sparse.input_gradient(registers)
    padded = dx if g.padding == (0, 0) and not step.inputs[0].external else code.scratch(g.n * g.image + width)
    filters, each = code.scratch(g.co * width), step.size // g.n
    by_image = Sharing(g.n, step.size * registers, 6, {1: 4 * each // g.co, 3: 4 * each, 4: each, 6: each // g.co})
    code.clear(padded, g.n * g.image)
    for row, at, length in pieces:
        code.copy((g.co, length), step.x[1].after(row * g.run + at), (g.patch, 1), filters, (width, 1))
        target = padded.after(row * g.line + at)
        code(kernel, target, *_winning(step, g, winners), filters, step.size // g.co, g.co, length, sharing=by_image)
    if padded != dx:
        row = g.width * g.ci
        code.copy((g.n, g.height, row), *_inner(g, padded), dx, (g.height * row, row, 1))
