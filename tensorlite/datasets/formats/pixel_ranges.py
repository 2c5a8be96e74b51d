"""Which numbers in a file are black and white, and how a flat row of them is an image."""

import math
from collections.abc import Iterable

import numpy as np

from tensorlite.axes import Shape
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError, UsageError

Levels = tuple[float, float]
BYTES: Levels = (0, 255)
USUAL = ((0, 1), (-1, 1), (0, 16), BYTES, (0, 4095), (0, 65_535))
SLACK = 0.001


def given_levels(options: ReadOptions) -> Levels | None:
    if options.pixel_range is None:
        return None
    try:
        black, white = map(float, options.pixel_range.replace("..", ",").split(","))
    except ValueError:
        black = white = math.nan
    if not -math.inf < black < white < math.inf:
        raise UsageError(f"--pixel-range takes black and white, such as 0,16 or -1,1, not {options.pixel_range!r}")
    return black, white


def find_levels(name: object, chunks: Iterable[np.ndarray], options: ReadOptions) -> Levels:
    """The range that was given, or else the narrowest of the usual ones that holds every pixel."""
    given, low, high, fractions = given_levels(options), math.inf, -math.inf, False
    for chunk in chunks:
        if chunk.dtype.kind in "US":
            raise DataError(f"{name} holds text where pixels should be")
        if not np.isfinite([chunk.min(), chunk.max()]).all():
            raise DataError(f"{name} has pixels that are not finite numbers; mend or delete those images")
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        fractions = fractions or (chunk.dtype.kind == "f" and bool((chunk % 1).any()))
        if chunk.dtype == np.uint8 and not given and high > 16:
            return BYTES
    fitting = [each for each in ([given] if given else USUAL) if each[0] - SLACK <= low and high <= each[1] + SLACK]
    stray = 255 < high < 512 or (1 + SLACK < high < 4 and fractions)  # just past a usual range, and far from the next
    if not fitting or (stray and not given):
        raise DataError(
            f"{name} has pixels from {low:g} to {high:g}, which is {'outside the given' if given else 'no usual'} "
            f"range; say which values are black and white, as in --pixel-range={math.floor(low)},{math.ceil(high)}"
        )
    return fitting[0]


def describe(levels: Levels) -> list[str]:
    return [] if levels == BYTES else [f"Pixels run from {levels[0]:g} to {levels[1]:g}; --pixel-range overrides."]


def to_bytes(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    """Levels of 0 to 16 are sixteenths of 256."""
    if pixels.dtype == np.uint8 and levels == BYTES:
        return pixels
    black, white = levels
    gain = np.float32(16 if levels == (0, 16) else 255 / (white - black))
    return np.rint(((pixels - np.float32(black)) * gain).clip(0, 255)).astype(np.uint8)


def flat_shape(count: int) -> Shape | None:
    """The square image, grey or in three colours, that has so many values."""
    shapes = [(channels, *[math.isqrt(max(count, 0) // channels)] * 2) for channels in (1, 3)]
    return next((shape for shape in shapes if math.prod(shape) == count and shape[1] > 1), None)


class Unflattener:
    """Makes (n, C, H, W) of flat rows. Colours are planes or interleaved: whichever is smoother in the first rows."""

    interleaved: bool | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        channels, side, _ = flat_shape(rows.shape[1]) or ()
        planes = rows.reshape(-1, channels, side, side)
        woven = rows.reshape(-1, side, side, channels).transpose(0, 3, 1, 2)
        if self.interleaved is None:
            self.interleaved = _roughness(woven) < _roughness(planes)
        return woven if self.interleaved else planes


def _roughness(images: np.ndarray) -> float:
    return sum(float(np.abs(np.diff(images.astype(np.int16), axis=axis)).mean()) for axis in (2, 3))
