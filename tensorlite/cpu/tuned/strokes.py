"""Drawing pen strokes."""

import math

import numpy as np

from tensorlite.cpu.runtime.kernels import Bytes, Floats, advance, helper, kernel, multiply_add

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@helper
def _line(image: Bytes, side: int, start: Floats, radius: float, softness: float) -> None:
    """Ink the pixels near the line from the point at `start` to the next."""
    x0, y0, x1, y1 = start[0], start[1], start[2], start[3]
    across, down, reach = x1 - x0, y1 - y0, radius + softness
    inverse = ONE / (multiply_add(across, across, down * down) + np.float32(1e-6))
    for y in range(max(0, int(min(y0, y1) - reach)), min(side, int(max(y0, y1) + reach) + 1)):
        for x in range(max(0, int(min(x0, x1) - reach)), min(side, int(max(x0, x1) + reach) + 1)):
            right, below = np.float32(x) - x0, np.float32(y) - y0
            along = min(max(multiply_add(right, across, below * down) * inverse, ZERO), ONE)
            right, below = multiply_add(-along, across, right), multiply_add(-along, down, below)
            ink = HALF + (radius - math.sqrt(multiply_add(right, right, below * below))) / softness
            image[y * side + x] = max(image[y * side + x], np.int32(min(ink, ONE) * np.float32(255)))


@kernel
def draw_strokes(points: Floats, joined: Bytes, pens: Floats, out: Bytes, count: int, length: int, side: int) -> None:
    """points (count, length, 2) as x and y, pens (count, 2) as radius and softness -> zeroed out (count, side, side).

    joined (length,) tells from which points the pen stays down until the next.
    """
    for i in range(count):
        for point in range(length - 1):
            if joined[point]:
                start = advance(points, 2 * (i * length + point))
                _line(advance(out, i * side * side), side, start, pens[2 * i], pens[2 * i + 1])
