"""The built-in synthetic letters: the stroke definitions in data/letters.toml, each time written in another hand.

Draws are centred on 0 and shifted afterwards, because NumPy's builds for ARM fuse the scaling with the shift.
"""

import tomllib
from importlib import resources
from pathlib import Path

import numpy as np

from tensorlite import portable
from tensorlite.datasets import cache
from tensorlite.datasets.dataset import Chunks, Dataset, Notify, Split
from tensorlite.random import generator

SIDE = 28
ROUNDS = {"train": 6, "test": 1}  # a round draws every letter PER_ROUND times, and shuffles them
PER_ROUND = 400
PIECES = 4  # straight lines for each stretch of curve

# A hand's standard deviations: in grid units, but for slant (a slope), tilt (radians) and width (a log factor).
WOBBLE, STROKE_SHIFT, BEND, SLANT, TILT, WIDTH = 0.3, 0.25, 0.45, 0.22, 0.1, 0.22
USUAL_SLANT = 0.1
PEN_RADIUS, PEN_SPREAD, INK_SIDE = 1.4, 0.27, 22.5  # pixels, a log factor, pixels


def drawn_letters(transpose: bool = False, notify: Notify | None = None) -> Dataset:
    """The same images for every run, whatever its seed."""
    definitions = resources.files("tensorlite.data").joinpath("letters.toml").read_text(encoding="utf-8")
    letters = tomllib.loads(definitions)

    def split(part: str) -> Split:
        def read(journal: cache.Journal) -> Chunks:
            journal.total = ROUNDS[part] * PER_ROUND * len(letters)
            for turn in range(ROUNDS[part]):
                images, labels = draw_round(letters, PER_ROUND, generator(0, part, turn))
                yield np.ascontiguousarray(images.swapaxes(2, 3) if transpose else images), labels

        stamp = (definitions, Path(__file__).read_bytes())
        return cache.convert(f"the synthetic {part} letters", ("drawn", part, transpose), stamp, read, notify)[0]

    return Dataset("drawn", "drawn", split("train"), split("test"), tuple(letters), synthetic=True)


def draw_round(letters: dict[str, list[str]], each: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`each` images of every letter, shuffled, and their labels."""
    images = [
        write(way, len(share), rng)
        for ways in letters.values()
        for way, share in zip(ways, np.array_split(np.arange(each), len(ways)), strict=True)
    ]
    order = rng.permutation(each * len(letters))
    return np.concatenate(images)[order], order // each


def write(way: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` images (count, 1, SIDE, SIDE) of one way to write a letter, cropped and centred as in EMNIST."""
    from tensorlite.cpu.tuned.strokes import draw_strokes  # late, so that reading a data set needs no Numba

    points, joined = pen_path(way, count, rng)
    radius = np.minimum(PEN_RADIUS * portable.exp(rng.normal(0, PEN_SPREAD, (count, 1, 1))), 2 * PEN_RADIUS)
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    scale = (INK_SIDE + rng.normal(0, 0.5, radius.shape) - 2 * radius) / (high - low).max(axis=2, keepdims=True)
    points = (points - (low + high) / 2) * scale + ((SIDE - 1) / 2 + rng.normal(0, 0.3, low.shape))
    pens = np.stack([radius.ravel(), 1.2 + rng.uniform(0, 0.8, count)], axis=1).astype(np.float32)
    images = np.zeros((count, 1, SIDE, SIDE), np.uint8)
    draw_strokes(np.ascontiguousarray(points, np.float32), joined, pens, images, count, len(joined), SIDE)
    return images


def pen_path(way: str, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The points (count, length, 2) of a way to write, and from which of them the pen stays down until the next."""
    curves = [_curve(stroke.split(), count, rng) for stroke in way.split(";")]
    joined = np.concatenate([np.arange(curve.shape[1])[::-1] > 0 for curve in curves]).astype(np.uint8)
    return _in_a_hand(np.concatenate(curves, axis=1), rng), joined


def _curve(marks: list[str], count: int, rng: np.random.Generator) -> np.ndarray:
    """Points (count, length, 2) on Catmull-Rom splines through a stroke's marks, each of them moved a little."""
    knots = np.array([mark.rstrip("!").split(",") for mark in marks], float)
    knots = knots + rng.normal(0, WOBBLE, (count, *knots.shape)) + rng.normal(0, STROKE_SHIFT, (count, 1, 2))
    corner = np.array([mark.endswith("!") or at in (0, len(marks) - 1) for at, mark in enumerate(marks)])[:, None]
    start, end = knots[:, :-1], knots[:, 1:]
    smooth = np.gradient(knots, axis=1) * 1.15  # a little fuller than Catmull-Rom, so that few marks make a circle
    leaving = np.where(corner[:-1], end - start + rng.normal(0, 2 * WOBBLE, start.shape), smooth[:, :-1])
    arriving = np.where(corner[1:], end - start + rng.normal(0, 2 * WOBBLE, start.shape), smooth[:, 1:])
    t = np.arange(PIECES) / PIECES
    hermite = np.stack([(1 + 2 * t) * (1 - t) ** 2, t * (1 - t) ** 2, t**2 * (3 - 2 * t), t**2 * (t - 1)], axis=1)
    points = _product(hermite, np.stack([start, leaving, end, arriving], axis=2))
    return np.concatenate([points.reshape(count, -1, 2), knots[:, -1:]], axis=1)


def _in_a_hand(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bend, widen, slant and tilt each drawing as a whole, so that strokes that meet go on meeting."""
    count = len(points)
    phases = _product(points, rng.normal(0, 0.35, (count, 2, 3))) + rng.uniform(0, 2 * np.pi, (count, 1, 3))
    x, y = (points + _product(portable.sin(phases), rng.normal(0, BEND, (count, 3, 2)))).transpose(2, 0, 1)
    x = x * portable.exp(rng.normal(0, WIDTH, (count, 1))) - y * (USUAL_SLANT + rng.normal(0, SLANT, (count, 1)))
    tilt = rng.normal(0, TILT, (count, 1))
    cos, sin = portable.cos(tilt), portable.sin(tilt)
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=2)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b without BLAS, whose roundings depend on the CPU."""
    return np.asarray(sum(a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1])))
