"""Pooling of channels-last images.

`windows` (count, size) lists the offset in an image of each pixel of each window, or -1 where the window leaves
the image. `winners` holds, for each pooled value, the position in its window that it came from, and has LANES bytes
to spare. The first position wins a tie, and NaN wins over everything.
"""

import numpy as np

from tensorlite.cpu.runtime.kernels import LANES, Bytes, Floats, Ints, advance, kernel
from tensorlite.cpu.tuned.vectors import if_beats, if_equal, load_bytes, load_first, store_bytes, store_first, zeros


@kernel
def max_pool(
    x: Floats, windows: Ints, y: Floats, winners: Bytes, n: int, image_size: int, count: int, size: int, channels: int
) -> None:
    """x (n, image_size) → y and winners (n, count, channels)."""
    for image in range(n):
        pixels = advance(x, image * image_size)
        for window in range(count):
            offsets, out, first = advance(windows, window * size), (image * count + window) * channels, 0
            while offsets[first] < 0:
                first += 1
            for c in range(0, channels, LANES):
                position = winner = zeros(1) + np.float32(first)
                best = load_first(pixels, offsets[first] + c, channels - c)
                for i in range(first + 1, size):
                    position += 1.0
                    if offsets[i] >= 0:
                        v = load_first(pixels, offsets[i] + c, channels - c)
                        best, winner = if_beats(v, best, v, best), if_beats(v, best, position, winner)
                store_first(y, out + c, best, channels - c)
                store_bytes(winners, out + c, winner)


@kernel
def max_pool_gradient(
    dx: Floats, windows: Ints, dy: Floats, winners: Bytes,
    n: int, image_size: int, count: int, size: int, channels: int, add: int,
) -> None:  # fmt: skip
    """Give dy to the winners' places in dx. Where windows overlap or leave gaps, clear dx first and set `add`."""
    for image in range(n):
        pixels = advance(dx, image * image_size)
        for window in range(count):
            offsets, out = advance(windows, window * size), (image * count + window) * channels
            for c in range(0, channels, LANES):
                gradient, winner = load_first(dy, out + c, channels - c), load_bytes(winners, out + c)
                position = zeros(1)
                for i in range(size):
                    if offsets[i] >= 0:
                        share = if_equal(winner, position, gradient, 0.0)
                        if add:
                            share += load_first(pixels, offsets[i] + c, channels - c)
                        store_first(pixels, offsets[i] + c, share, channels - c)
                    position += 1.0


@kernel
def average_pool(
    x: Floats, windows: Ints, y: Floats, n: int, image_size: int, count: int, size: int, channels: int, backward: int
) -> None:
    """x (n, image_size) → y (n, count, channels), for whole windows. With `backward`, add y's gradient to x."""
    for image in range(n):
        for window in range(count):
            for c in range(0, channels, LANES):
                out, lanes = (image * count + window) * channels + c, channels - c
                total = load_first(y, out, lanes if backward else 0) * (1 / size)
                for i in range(window * size, (window + 1) * size):
                    at = image * image_size + windows[i] + c
                    if backward:
                        store_first(x, at, load_first(x, at, lanes) + total, lanes)
                    else:
                        total += load_first(x, at, lanes)
                if not backward:
                    store_first(y, out, total * (1 / size), lanes)
