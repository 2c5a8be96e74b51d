"""A convolution that 2×2 max-pooling follows.

Only each window's winner has a gradient, so the backward kernels do a quarter of the dense work. Each covers one piece
of the filters: `rows` runs of `registers` registers, which in a channels-last image lie `line` floats apart. A piece
may overhang its run; x and dx have room for that, and the extra lanes are dropped.

dy and winners are (windows, co), and winners has 64 bytes to spare. The patch of window i's winner w starts at
origins[i] + corners[w].
"""

import functools
from typing import Any

from tensorlite.cpu.runtime.kernels import LANES, Bytes, Floats, Ints, Kernel, advance, helper, kernel
from tensorlite.cpu.tuned.simd import (
    equal_bytes,
    fma,
    if_beats,
    if_greater,
    load,
    load_like,
    load_rows,
    lowest_bit,
    store_bytes,
    store_first,
    zeros,
)

MOST_REGISTERS = 12


@helper
def contend(best: Any, winner: Any, rival: Any, position: float) -> Any:
    """The maximum so far and its position, after one more. The first wins a tie, and NaN is passed on."""
    return if_beats(rival, best, rival, best), if_greater(rival, best, position, winner)


@functools.cache
def forward(registers: int) -> Kernel:
    @kernel
    def convolve_and_pool(
        x: Floats, patches: Ints, taps: Ints, w: Floats, y: Floats, winners: Bytes,
        n: int, image_size: int, windows: int, patch: int, co: int,
    ) -> None:  # fmt: skip
        """y (n, windows, co) from w (patch, co), which has a piece to spare. A window's four sums stay in registers.

        `patches` (windows, 4) says where they start in an image; a position that is cut off repeats the first.
        """
        for image in range(n):
            for window in range(windows):
                pixels, at = advance(x, image * image_size), advance(patches, 4 * window)
                x0, x1 = advance(pixels, at[0]), advance(pixels, at[1])
                x2, x3 = advance(pixels, at[2]), advance(pixels, at[3])
                for c in range(0, co, registers * LANES):
                    s0 = s1 = s2 = s3 = winner = zeros(registers)
                    for k in range(patch):
                        tap, v = taps[k], load(w, k * co + c, registers)
                        s0, s1 = fma(x0[tap], v, s0), fma(x1[tap], v, s1)
                        s2, s3 = fma(x2[tap], v, s2), fma(x3[tap], v, s3)
                    s0, winner = contend(s0, winner, s1, 1.0)
                    s0, winner = contend(s0, winner, s2, 2.0)
                    s0, winner = contend(s0, winner, s3, 3.0)
                    store_first(y, (image * windows + window) * co + c, s0, co - c)
                    store_bytes(winners, (image * windows + window) * co + c, winner)

    return convolve_and_pool


@functools.cache
def filter_gradient(rows: int, registers: int) -> Kernel:
    held = rows * registers

    @kernel
    def sparse_filter_gradient(
        x: Floats, origins: Ints, corners: Ints, dy: Floats, winners: Bytes, dw: Floats,
        dw_row: int, length: int, windows: int, co: int, line: int, block: int, channels: int,
    ) -> None:  # fmt: skip
        """dw (channels, length), the first of co. The patches of `block` windows stay in the cache meanwhile."""
        for first in range(0, windows, block):
            stop = min(windows, first + block)
            for c in range(channels):
                sums = load_like(dw, c * dw_row, length, zeros(held)) if first else zeros(held)
                for window in range(first, stop):
                    at = window * co + c
                    patch = load_rows(advance(x, origins[window] + corners[winners[at]]), 0, line, rows, registers)
                    sums = fma(dy[at], patch, sums)
                store_first(dw, c * dw_row, sums, length)

    return sparse_filter_gradient


@functools.cache
def input_gradient(registers: int) -> Kernel:
    @kernel
    def sparse_input_gradient(
        dx: Floats, origins: Ints, corners: Ints, dy: Floats, winners: Bytes, w: Floats, windows: int, co: int, run: int
    ) -> None:
        """dx += dy · w (co, piece). Channels with the same winner add to one place, so the sum stays in registers."""
        for first in range(0, co, 64):
            present = -1 if co - first >= 64 else (1 << (co - first)) - 1
            filters = advance(w, first * registers * LANES)
            for window in range(windows):
                gradients = advance(dy, window * co + first)
                for corner in range(4):
                    channels = equal_bytes(winners, window * co + first, corner) & present
                    if channels:
                        at = origins[window] + corners[corner]
                        sums = load(dx, at, registers)
                        while channels:
                            c = lowest_bit(channels)
                            sums = fma(gradients[c], load(filters, c * registers * LANES, registers), sums)
                            channels &= channels - 1
                        store_first(dx, at, sums, run)

    return sparse_input_gradient
