"""Kernels that turn stored pixels into a network's input: gather, distort, normalise, mutate.

Each image draws its random numbers by (key, call site, its position in the whole batch). The key is keys[0], so
that a call which is bound once can be given another at each step.
"""

import math

import numpy as np

from tensorlite.cpu.runtime.kernels import Bytes, Floats, Longs, advance, helper, kernel, multiply_add
from tensorlite.cpu.tuned.splitmix import uniform

MUTATE_SITE, DISTORT_SITE = 1, 2
DRAWS = 64  # random numbers set aside for each image at each site
MOST_SHIFT, FLIPS = 2, 5
KNOTS = 4  # an elastic displacement is a smooth blend of KNOTS × KNOTS random ones
MARGIN = 2  # blank pixels round the copy that `distort` samples from
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)


@helper
def _pick(key: int, draw: int, count: int) -> int:
    """A whole number from 0 to count − 1."""
    return int(np.float64(uniform(key, MUTATE_SITE, draw)) * count)


@helper
def _signed(key: int, draw: int) -> np.float32:
    """A number from −1 to 1."""
    return TWO * uniform(key, DISTORT_SITE, draw) - ONE


@helper
def _cos_and_sin(angle: float) -> tuple[np.float32, np.float32]:
    """By Taylor's series in float64, since libm's last bit differs between systems."""
    rest = angle - math.tau * math.floor(angle / math.tau + 0.5)
    cos = sin = 1.0
    for k in range(20, 0, -2):
        cos = multiply_add(cos, rest * rest * (-1 / (k * (k - 1))), 1.0)
        sin = multiply_add(sin, rest * rest * (-1 / (k * (k + 1))), 1.0)
    return np.float32(cos), np.float32(sin * rest)


@kernel
def normalise(images: Bytes, rows: Longs, out: Floats, count: int, size: int, mean: float, deviation: float) -> None:
    """images (N, size), rows (count,) -> out (count, size), each with this mean and deviation. Blank gives `mean`."""
    for i in range(count):
        image, target = advance(images, rows[i] * size), advance(out, i * size)
        total = squares = np.int64(0)  # whole numbers: exact, so the loop may be vectorised
        for at in range(size):
            value = np.int64(image[at])
            total += value
            squares += value * value
        spread = math.sqrt(size * squares - total * total) / size
        gain = np.float32(deviation / spread if spread else 0.0)
        centre = np.float32(total / size)
        for at in range(size):
            target[at] = multiply_add(np.float32(image[at]) - centre, gain, mean)


@kernel
def rescale(images: Bytes, rows: Longs, out: Floats, count: int, size: int, gain: float, offset: float) -> None:
    """images (N, size), rows (count,) -> out (count, size), all on one scale."""
    for i in range(count):
        image, target = advance(images, rows[i] * size), advance(out, i * size)
        for at in range(size):
            target[at] = multiply_add(np.float32(image[at]), gain, offset)


@kernel
def mutate(
    source: Floats, out: Floats, count: int, channels: int, height: int, width: int, keys: Longs, first: int
) -> None:
    """source -> out, both (count, channels, height, width): shift, filling with 0, then flip a few pixels to 1 − v."""
    key, area = keys[0], height * width
    for at in range(count * channels * area):
        out[at] = ZERO
    for i in range(count):
        draw = (first + i) * DRAWS
        down = _pick(key, draw, 2 * MOST_SHIFT + 1) - MOST_SHIFT
        right = _pick(key, draw + 1, 2 * MOST_SHIFT + 1) - MOST_SHIFT
        for plane in range(i * channels, (i + 1) * channels):
            before, after = advance(source, plane * area - down * width - right), advance(out, plane * area)
            for y in range(max(down, 0), height + min(down, 0)):
                for at in range(y * width + max(right, 0), (y + 1) * width + min(right, 0)):
                    after[at] = before[at]
            for flip in range(FLIPS):
                at = _pick(key, draw + 2 + flip, area)
                after[at] = ONE - after[at]


@helper
def _map_affine(places: Floats, height: int, width: int, limits: Floats, key: int, draw: int) -> None:
    """Fill places (2, height, width) with the x and y, in the padded copy, that each pixel is read from."""
    angle, shear = limits[0] * _signed(key, draw), limits[1] * _signed(key, draw + 1)
    zoom, stretch = ONE + limits[2] * _signed(key, draw + 2), ONE + limits[3] * _signed(key, draw + 3)
    cos, sin = _cos_and_sin(angle)
    cos, sin = cos / zoom, sin / zoom
    middle_x, middle_y = np.float32(width - 1) * HALF, np.float32(height - 1) * HALF
    mirror_x = -ONE if uniform(key, DISTORT_SITE, draw + 40) < limits[8] else ONE
    mirror_y = -ONE if uniform(key, DISTORT_SITE, draw + 41) < limits[9] else ONE
    for axis in range(2):
        along_x = cos / stretch if axis == 0 else sin * stretch
        along_y = (shear * cos - sin) / stretch if axis == 0 else (shear * sin + cos) * stretch
        centre = (middle_x if axis == 0 else middle_y) + limits[4] * _signed(key, draw + 4 + axis) + np.float32(MARGIN)
        window = np.int32(uniform(key, DISTORT_SITE, draw + 42 + axis) * (TWO * limits[10] + ONE))
        centre += np.float32(window) - limits[10]
        along_x, along_y = along_x * mirror_x, along_y * mirror_y
        for y in range(height):
            row = advance(places, (axis * height + y) * width)
            start = centre + along_y * (np.float32(y) - middle_y) - along_x * middle_x
            for x in range(width):
                row[x] = multiply_add(along_x, np.float32(np.int32(x)), start)


@helper
def _add_elastic(places: Floats, height: int, width: int, bases: Floats, reach: float, key: int, draw: int) -> None:
    """Add a smooth random displacement. bases is (KNOTS, height), then (KNOTS, width), then room for one row."""
    across, profile = advance(bases, KNOTS * height), advance(bases, KNOTS * (height + width))
    for axis in range(2):
        for knot_y in range(KNOTS):
            for x in range(width):
                profile[x] = ZERO
            for knot_x in range(KNOTS):
                move = reach * _signed(key, draw + (axis * KNOTS + knot_y) * KNOTS + knot_x)
                for x in range(width):
                    profile[x] = multiply_add(move, across[knot_x * width + x], profile[x])
            for y in range(height):
                row, weight = advance(places, (axis * height + y) * width), bases[knot_y * height + y]
                for x in range(width):
                    row[x] = multiply_add(weight, profile[x], row[x])


@helper
def _restroke(padded: Floats, out: Floats, start: int, stop: int, pitch: int, growth: float) -> None:
    """Move each pixel towards its brightest neighbour (growth > 0) or its darkest: strokes thicken or thin."""
    sign = ONE if growth > 0 else -ONE
    middle, target = advance(padded, start), advance(out, start)
    left, right, above, below = advance(middle, -1), advance(middle, 1), advance(middle, -pitch), advance(middle, pitch)
    for at in range(stop - start):
        value = sign * middle[at]
        most = max(max(max(sign * left[at], sign * right[at]), max(sign * above[at], sign * below[at])), value)
        target[at] = multiply_add(growth, most - value, middle[at])


@helper
def _sample(padded: Floats, places: Floats, out: Bytes, height: int, width: int) -> None:
    """Read the padded copy bilinearly at each place. Beyond the image lies black."""
    pitch, area = width + 2 * MARGIN, height * width
    last_x, last_y = np.float32(pitch - 2), np.float32(height + 2 * MARGIN - 2)
    for at in range(area):
        x, y = min(max(places[at], ZERO), last_x), min(max(places[area + at], ZERO), last_y)
        column, row = np.int32(x), np.int32(y)
        corner = advance(padded, row * pitch + column)
        across, down = x - np.float32(column), y - np.float32(row)
        top = multiply_add(across, corner[1] - corner[0], corner[0])
        bottom = multiply_add(across, corner[pitch + 1] - corner[pitch], corner[pitch])
        out[at] = np.int32(multiply_add(down, bottom - top, top) + HALF)


@kernel
def distort(
    images: Bytes, rows: Longs, out: Bytes, shape: Longs, limits: Floats, scratch: Floats, keys: Longs, first: int
) -> None:
    """images (N, channels, height, width), rows (count,) -> out of `shape`, (count, channels, height, width).

    limits: the most rotation (radians), shear, zoom, stretch, shift, elastic reach, thinning and thickening; the
    chances of a horizontal and of a vertical flip; and the most that a crop moves.
    scratch: two zeroed padded planes, two unpadded ones, then the `bases` of `_add_elastic`.
    """
    count, channels, height, width = shape[0], shape[1], shape[2], shape[3]
    key, pitch, area = keys[0], width + 2 * MARGIN, height * width
    padded_area = pitch * (height + 2 * MARGIN)
    restroked, places = advance(scratch, padded_area), advance(scratch, 2 * padded_area)
    for i in range(count):
        draw = (first + i) * DRAWS
        _map_affine(places, height, width, limits, key, draw)
        if limits[5]:
            _add_elastic(places, height, width, advance(places, 2 * area), limits[5], key, draw + 8)
        growth = uniform(key, DISTORT_SITE, draw + 6) * (limits[6] + limits[7]) - limits[6]
        for channel in range(channels):
            for y in range(height):
                source = advance(images, (rows[i] * channels + channel) * area + y * width)
                target = advance(scratch, (y + MARGIN) * pitch + MARGIN)
                for x in range(width):
                    target[x] = source[x]
            if growth:
                _restroke(scratch, restroked, pitch, padded_area - pitch, pitch, growth)
            _sample(
                restroked if growth else scratch, places, advance(out, (i * channels + channel) * area), height, width
            )
