"""The backward pass of a convolution that 2×2 max-pooling follows.

Only each window's winner has a gradient, so these kernels do a quarter of the dense work. Each covers one piece of
the filters: `rows` runs of `registers` registers, which in a channels-last image lie `line` floats apart. A piece
may overhang its run; x and dx have room for that, and the extra lanes are dropped.

dy and winners are (windows, co), and winners has 64 bytes to spare. The patch of window i's winner w starts at
origins[i] + corners[w].
"""

import functools

from tensorlite.kernels.compiler import LANES, Bytes, Floats, Ints, Kernel, advance, kernel
from tensorlite.kernels.vectors import equal_bytes, fma, load, load_rows, lowest_bit, store, store_first, zeros

MOST_REGISTERS = 12


@functools.cache
def filter_gradient(rows: int, registers: int) -> Kernel:
    held = rows * registers

    @kernel
    def sparse_filter_gradient(
        x: Floats, origins: Ints, corners: Ints, dy: Floats, winners: Bytes, dw: Floats,
        windows: int, co: int, line: int, block: int,
    ) -> None:  # fmt: skip
        """dw (co, piece). The patches of `block` windows stay in the cache while the channels go by."""
        for first in range(0, windows, block):
            stop = min(windows, first + block)
            for c in range(co):
                sums = load(dw, c * held * LANES, held) if first else zeros(held)
                for window in range(first, stop):
                    at = window * co + c
                    patch = load_rows(advance(x, origins[window] + corners[winners[at]]), 0, line, rows, registers)
                    sums = fma(dy[at], patch, sums)
                store(dw, c * held * LANES, sums)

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
