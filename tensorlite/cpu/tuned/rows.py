"""Passes over columns `start` to `stop` of a matrix of gradients: `rows` is (count, width), `out` is (width,).

The work goes tile by tile, and each inner loop runs along a tile's columns, so that it is vectorised and stays in
the first cache. Nothing here names a lane count or a precision, so `in_doubles` can recompile any of it.
"""

import functools

import numpy as np

from tensorlite.cpu.runtime.kernels import Doubles, Floats, Kernel, Longs, advance, helper, kernel, multiply_add
from tensorlite.cpu.tuned.squares import squared_distance

TILE = 256  # columns that are sorted side by side
LONG_TILE = 1024  # columns for the passes that need no scratch
SPARE_ROWS = 3  # of scratch, behind one for each row of the matrix
POWER_STEPS = 1000  # at most; by then, what is left of other eigenvectors has nearly the same eigenvalue
ZERO, ONE, HALF, INFINITY, NAN, TINY = map(np.float32, (0, 1, 0.5, np.inf, np.nan, 2.0**-126))


@functools.cache
def in_doubles(single: Kernel) -> Kernel:
    """The same kernel for float64 arrays."""
    return Kernel(single.function, np.float64)


@functools.cache
def sorting_network(count: int) -> np.ndarray:
    """Batcher's merge exchange (Knuth's algorithm 5.2.2M): the (low, high) pairs whose exchanges sort `count` rows."""
    pairs = []
    top = bit = 1 << (count - 1).bit_length() >> 1
    while bit:
        span, wanted, gap = top, 0, bit
        while gap:
            pairs += [(low, low + gap) for low in range(count - gap) if low & bit == wanted]
            span, wanted, gap = span >> 1, bit, span - bit
        bit >>= 1
    return np.array(pairs, np.int64)


@kernel
def weighted_sum(rows: Floats, count: int, width: int, start: int, stop: int, weights: Floats, out: Floats) -> None:
    """Σ weights[i]·rows[i], in the rows' order. A row of weight 0 is not read, so it may hold anything."""
    for at in range(start, stop, LONG_TILE):
        size, total = min(LONG_TILE, stop - at), advance(out, at)
        for k in range(size):
            total[k] = ZERO
        for i in range(count):
            row, weight = advance(rows, i * width + at), weights[i]
            if weight != 0:
                for k in range(size):
                    total[k] = multiply_add(weight, row[k], total[k])


@kernel
def finite_mean(rows: Floats, count: int, width: int, start: int, stop: int, scratch: Floats, out: Floats) -> None:
    """The mean of each column's finite entries, and 0 where it has none."""
    for at in range(start, stop, TILE):
        size, total = min(TILE, stop - at), advance(out, at)
        for k in range(size):
            total[k] = scratch[k] = ZERO
        for i in range(count):
            row = advance(rows, i * width + at)
            for k in range(size):
                value = row[k]
                total[k] += value if abs(value) < INFINITY else ZERO
                scratch[k] += ONE if abs(value) < INFINITY else ZERO
        for k in range(size):
            total[k] /= max(scratch[k], ONE)


@kernel
def blend_momenta(rows: Floats, count: int, width: int, start: int, stop: int, momenta: Floats, beta: float) -> None:
    """Both become β·momenta + (1 − β)·rows, except that `momenta` keeps its value where that is not finite."""
    for i in range(count):
        row, momentum = advance(rows, i * width + start), advance(momenta, i * width + start)
        for k in range(stop - start):
            old = momentum[k]
            new = multiply_add(beta, old, (ONE - beta) * row[k])
            new = ZERO if abs(new) < TINY else new  # denormals are slow
            row[k], momentum[k] = new, new if abs(new) < INFINITY else old


@kernel
def pair_distances(rows: Floats, count: int, width: int, start: int, stop: int, squares: Doubles) -> None:
    """Squared distances between rows, into the lower triangle of `squares` (count, count)."""
    for pair in range(count * count):
        squares[pair] = 0.0
    for at in range(start, stop, LONG_TILE):
        size, tile = min(LONG_TILE, stop - at), advance(rows, at)
        for i in range(count):
            for j in range(i):
                squares[i * count + j] += squared_distance(advance(tile, i * width), advance(tile, j * width), size)


@kernel
def point_distances(
    rows: Floats, count: int, width: int, start: int, stop: int, point: Floats, squares: Doubles
) -> None:
    """Squared distances from each row to `point` (width,), into `squares` (count,)."""
    for i in range(count):
        squares[i] = squared_distance(advance(rows, i * width + start), advance(point, start), stop - start)


@helper
def _sort_tile(tile: Floats, count: int, width: int, size: int, order: Longs, scratch: Floats) -> None:
    """Copy a tile to `scratch` (count, TILE) and sort each column. What is not finite becomes +inf.

    `order` holds the numbers of the `count` rows to take, the number of exchanges, then `sorting_network(count)`.
    """
    for i in range(count):
        row, copied = advance(tile, order[i] * width), advance(scratch, i * TILE)
        for k in range(size):
            copied[k] = row[k] if abs(row[k]) < INFINITY else INFINITY
    pairs = advance(order, count + 1)
    for pair in range(order[count]):
        low, high = advance(scratch, pairs[2 * pair] * TILE), advance(scratch, pairs[2 * pair + 1] * TILE)
        for k in range(size):
            a, b = low[k], high[k]
            low[k], high[k] = np.fmin(a, b), max(a, b)  # min would become a masked store, slow on some CPUs


@helper
def _middle(scratch: Floats, count: int, size: int, trim: int, total: Floats) -> None:
    """The mean of each sorted column's finite entries, less `trim` at each end and one fewer for each that is lost.

    A `trim` of `count` gives their median. Unless most of a column is finite, it gives NaN.
    """
    first, end = advance(scratch, count * TILE), advance(scratch, (count + 1) * TILE)
    broken, least = 0, min(trim, (count - 1) // 2)
    for k in range(size):
        total[k] = end[k] = ZERO
        broken += scratch[(count - 1) * TILE + k] == INFINITY
    if not broken:  # the same sums, with no masks
        for i in range(least, count - least):
            for k in range(size):
                total[k] += scratch[i * TILE + k]
        for k in range(size):
            total[k] /= np.float32(count - 2 * least)
        return
    for i in range(count):
        for k in range(size):
            end[k] += ONE if scratch[i * TILE + k] < INFINITY else ZERO
    for k in range(size):
        finite = end[k]
        first[k] = max(ZERO, np.fmin(finite + np.float32(trim - count), np.floor(HALF * (finite - ONE))))
        end[k] = finite - first[k] if finite > HALF * np.float32(count) else first[k]
    for i in range(count):
        for k in range(size):
            value = scratch[i * TILE + k]
            total[k] += value if (first[k] <= np.float32(i)) & (np.float32(i) < end[k]) else ZERO
    for k in range(size):
        total[k] /= end[k] - first[k]


@kernel
def middle_mean(
    rows: Floats, count: int, width: int, start: int, stop: int, trim: int, order: Longs, scratch: Floats, out: Floats
) -> None:
    """The trimmed mean of each column, as `_middle` takes it."""
    for at in range(start, stop, TILE):
        size = min(TILE, stop - at)
        _sort_tile(advance(rows, at), count, width, size, order, scratch)
        _middle(scratch, count, size, trim, advance(out, at))


@kernel
def nearest_mean(
    rows: Floats, count: int, width: int, start: int, stop: int, keep: int, order: Longs, scratch: Floats, out: Floats
) -> None:
    """The mean of the `keep` entries of each column that are nearest its median; of a tie, the earlier rows."""
    reach = advance(scratch, count * TILE)
    room, median = advance(reach, TILE), advance(reach, 2 * TILE)
    for at in range(start, stop, TILE):
        size, total = min(TILE, stop - at), advance(out, at)
        _sort_tile(advance(rows, at), count, width, size, order, scratch)
        _middle(scratch, count, size, count, median)
        for k in range(size):
            reach[k], room[k], total[k] = INFINITY, np.float32(keep), ZERO
        for i in range(count - keep + 1):  # the nearest are a run of the sorted entries: find how far they reach
            first, last = advance(scratch, i * TILE), advance(scratch, (i + keep - 1) * TILE)
            for k in range(size):
                reach[k] = np.fmin(reach[k], max(median[k] - first[k], last[k] - median[k]))
        for i in range(count):
            _take(advance(rows, order[i] * width + at), median, reach, room, total, size, False)
        for i in range(count):
            _take(advance(rows, order[i] * width + at), median, reach, room, total, size, True)
        for k in range(size):
            total[k] = total[k] / np.float32(keep) if room[k] == 0 else NAN  # too few entries were numbers


@helper
def _take(row: Floats, median: Floats, reach: Floats, room: Floats, total: Floats, size: int, at_edge: bool) -> None:
    """Add the entries that are within reach, or else those exactly at its edge while there is room."""
    for k in range(size):
        value, distance = row[k], abs(row[k] - median[k])
        taken = (distance == reach[k]) & (room[k] > ZERO) if at_edge else distance < reach[k]
        total[k] += value if taken else ZERO
        room[k] -= ONE if taken else ZERO


@kernel
def leading_eigenvector(square: Doubles, count: int, vector: Doubles, scratch: Doubles) -> None:
    """Power iteration from `vector` (count,), which ends with 1 as its largest size. No eigenvalue may be negative.

    LAPACK's bits would depend on the CPU.
    """
    for _ in range(POWER_STEPS):
        largest = change = 0.0
        for i in range(count):
            total = 0.0
            for j in range(count):
                total += square[i * count + j] * vector[j]
            scratch[i], largest = total, max(largest, abs(total))
        if largest == 0:
            return
        for i in range(count):
            change = max(change, abs(scratch[i] / largest - vector[i]))
            vector[i] = scratch[i] / largest
        if change < 1e-12:
            return
