"""The matrix product that dense layers and convolutions come down to, and the copies that lay out its operands."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from tensorlite.cpu.runtime.kernels import LANES, Floats, advance, helper, subroutine
from tensorlite.cpu.tuned.vectors import fma, load_like, store_first, zeros

TILE_ROWS = 6  # × 2 registers of sums, and 3 for operands, fill the 16 registers of AVX2
ROW_BLOCK, DEPTH_BLOCK = 16 * TILE_ROWS, 192  # what stays in the caches while it is needed


@intrinsic
def _offset(typing: Any, spacing: Any, index: Any) -> Any:
    """Where row or column `index` starts: `spacing` is a stride, or a table of offsets."""
    if isinstance(spacing, types.CPointer):
        return types.int64(spacing, types.int64), lambda _, builder, __, given: builder.sext(
            builder.load(builder.gep(given[0], given[1:])), given[1].type
        )
    return types.int64(types.int64, types.int64), lambda _, builder, __, given: builder.mul(*given)


@helper
def _put(c: Floats, at: int, sums: Any, width: int, add: bool, scale: float | None) -> None:
    if scale is None:  # known when compiling
        store_first(c, at, sums + load_like(c, at, width, sums) if add else sums, width)
    else:
        store_first(c, at, fma(sums, scale, load_like(c, at, width, sums)) if add else sums * scale, width)


@helper
def _tile(left: Any, right: Any, out: Any, row: int, last: int, start: int, stop: int, width: int, zero: Any) -> None:
    """Six rows by `width` columns, summed in registers. Rows past `last` repeat it, and are not stored."""
    (a, rows, columns), (b, b_stride), (c, c_rows, add, scale) = left, right, out
    a0, a1 = advance(a, _offset(rows, row)), advance(a, _offset(rows, min(row + 1, last)))
    a2, a3 = advance(a, _offset(rows, min(row + 2, last))), advance(a, _offset(rows, min(row + 3, last)))
    a4, a5 = advance(a, _offset(rows, min(row + 4, last))), advance(a, _offset(rows, min(row + 5, last)))
    s0 = s1 = s2 = s3 = s4 = s5 = zero
    while True:  # never empty, which saves a test for each tile
        at, v = _offset(columns, start), load_like(b, start * b_stride, width, zero)
        s0, s1, s2 = fma(a0[at], v, s0), fma(a1[at], v, s1), fma(a2[at], v, s2)
        s3, s4, s5 = fma(a3[at], v, s3), fma(a4[at], v, s4), fma(a5[at], v, s5)
        start += 1
        if start >= stop:
            break
    _put(c, _offset(c_rows, row), s0, width, add, scale)
    if row + 1 <= last:
        _put(c, _offset(c_rows, row + 1), s1, width, add, scale)
    if row + 2 <= last:
        _put(c, _offset(c_rows, row + 2), s2, width, add, scale)
    if row + 3 <= last:
        _put(c, _offset(c_rows, row + 3), s3, width, add, scale)
    if row + 4 <= last:
        _put(c, _offset(c_rows, row + 4), s4, width, add, scale)
    if row + 5 <= last:
        _put(c, _offset(c_rows, row + 5), s5, width, add, scale)


@subroutine
def _edge(left: Any, right: Any, out: Any, row: int, last: int, start: int, stop: int, j: int, n: int) -> None:
    """Up to six rows, from column j to n. Kept apart, these cases add nothing to the setting up of a whole tile."""
    (b, b_stride), (c, c_rows, add, scale) = right, out
    while j < n:
        right, out = (advance(b, j), b_stride), (advance(c, j), c_rows, add, scale)
        if j + 2 * LANES <= n:
            _tile(left, right, out, row, last, start, stop, 2 * LANES, zeros(2))
            j += 2 * LANES
        else:
            _tile(left, right, out, row, last, start, stop, n - j, zeros(1))
            j += LANES


@subroutine
def multiply(
    left: Any, b: Floats, b_stride: int, c: Floats, c_rows: Any, m: int, n: int, k: int, add: bool, scale: float | None
) -> None:
    """c (m, n) = scale · a (m, k) @ b (k, n), added to c if `add`. `left` is (a, row spacing, column spacing)."""
    wide, tall = n - n % (2 * LANES), m - m % TILE_ROWS
    for first in range(0, m, ROW_BLOCK):
        for start in range(0, k, DEPTH_BLOCK):
            stop, adding = min(k, start + DEPTH_BLOCK), add or start > 0
            row = first
            while row < min(tall, first + ROW_BLOCK):
                j = 0
                while j < wide:
                    right, out = (advance(b, j), b_stride), (advance(c, j), c_rows, adding, scale)
                    _tile(left, right, out, row, row + 5, start, stop, 2 * LANES, zeros(2))
                    j += 2 * LANES
                row += TILE_ROWS
            for row in range(first if wide < n else max(first, tall), min(m, first + ROW_BLOCK), TILE_ROWS):
                _edge(left, (b, b_stride), (c, c_rows, adding, scale), row, m - 1, start, stop, wide * (row < tall), n)
