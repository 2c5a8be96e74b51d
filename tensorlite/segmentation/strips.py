"""A line of writing as a strip: straight, at a standard size, light on black. Practice lines are made the same way.

Size is measured by how far the ink spreads from the line's middle, which needs no knowledge of where letters end.
"""

import functools
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorlite.segmentation.marks import Mark

HEIGHT, STRIDE = 40, 4  # a strip's rows; and the columns of a frame, for which the network gives one answer
SPREAD = 4.5  # pixels, on average: capitals are then about 17 tall, and an x about 12
FINE = 2  # a strip is painted at so many times its size
BENDING = 16  # spreads: the middle of a line is followed over about so many to either side
MARGIN, USUAL_GAP, WIDEST_GAP = 8, 6, 26  # pixels: at a strip's ends; the most between letters; and between words
LEAST_PITCH = 9.5  # pixels from one run of ink to the next, so that the two strokes of ll have a frame between them
THINNEST = 1.1  # pixels that a stroke is wide at least


class Strip(NamedTuple):
    image: np.ndarray  # uint8 (HEIGHT, columns)
    knots: np.ndarray  # (2, n): the two ends of each run of ink, as the page's x and as columns
    scale: float  # its rows for each of the page's

    def x(self, column: float) -> float:
        """The place on the page. In a gap, which may be far wider there, it is the edge of the nearest ink."""
        if np.searchsorted(self.knots[1], column) % 2 == 0:
            return float(self.knots[0, np.abs(self.knots[1] - column).argmin()])
        return float(np.interp(column, *self.knots[::-1]))

    def stretched(self, factor: float) -> "Strip":
        image = Image.fromarray(self.image)
        image = image.resize((round(factor * image.width), HEIGHT), Image.Resampling.HAMMING)
        return Strip(np.asarray(image), self.knots * [[1], [image.width / self.image.shape[1]]], self.scale)


def draw_strips(lines: list[list[Mark]]) -> list[Strip]:
    """A short line is sized partly by the others. Letters that stand far apart, as in boxes, are moved together."""
    pixels = [np.concatenate([mark.pixels for mark in line]) for line in lines]
    belows, spreads = zip(*map(straightened, pixels), strict=True)
    runs = [_inked_runs(line) for line in lines]
    logs = np.log(np.clip(spreads, 1, None))
    letters = np.array([np.diff(own).sum() for own in runs]) / np.exp(logs) / 3  # about so many
    letters = np.minimum(letters, [3 * len(line) for line in lines]).clip(0.3)
    usual = np.quantile(logs, 0.5, weights=letters, method="inverted_cdf")
    scales = SPREAD / np.exp((letters * logs + usual) / (letters + 1))
    strips = []
    for line, points, below, own, scale in zip(lines, pixels, belows, runs, scales, strict=True):
        steps = np.diff(own.ravel()) * scale
        steps[1::2] = (steps[1::2] * _closeness(runs, scales, steps)).clip(max=WIDEST_GAP)
        steps[1::2] = np.maximum(steps[1::2], LEAST_PITCH - (steps[:-1:2] + steps[2::2]) / 2)
        knots = np.array([own.ravel(), MARGIN + np.cumsum([0, *steps])])
        pen = scale * np.median([mark.pen for mark in line])
        radius = max(0.5 * scale * (scale > 1 / FINE), (THINNEST - pen - 1 / FINE) / 2, 0)
        placed = np.column_stack([np.interp(points[:, 0], *knots), below * scale])
        strips.append(Strip(paint(placed, np.full(len(placed), radius), int(knots[1, -1]) + MARGIN), knots, scale))
    return strips


def _inked_runs(line: list[Mark]) -> np.ndarray:
    """The stretches of a line that have ink: (n, 2), left and right."""
    lefts, rights = np.sort([(mark.left, mark.right) for mark in line], axis=0).T
    apart = lefts[1:] > rights[:-1]
    return np.column_stack([lefts[np.r_[True, apart]], rights[np.r_[apart, True]]])


def _closeness(runs: list[np.ndarray], scales: np.ndarray, steps: np.ndarray) -> float:
    """What a line's gaps are multiplied by. A wide run of ink is letters with no gap; a short line goes by the page."""
    if len(steps) < 7:
        steps = np.concatenate(
            [np.r_[np.diff(own.ravel()) * scale, np.nan] for own, scale in zip(runs, scales, strict=True)]
        )
    gaps = np.r_[steps[1::2], np.zeros(int((steps[::2] / (4 * SPREAD) - 1).clip(0).sum()))]
    gaps = gaps[~np.isnan(gaps)]
    return USUAL_GAP / max(USUAL_GAP, np.quantile(gaps, 0.4, method="lower")) if len(gaps) > 2 else 1.0


def straightened(points: np.ndarray) -> tuple[np.ndarray, float]:
    """How far each of (n, 2) points lies below the middle of their line, and the mean size of that."""
    from scipy import ndimage

    x, y = points.T
    below = y - y.mean()
    for _ in range(2):
        step = max(float(np.abs(below).mean()), np.ptp(x) / 4000, 1e-3)
        place = (x - x.min()) / step
        sums = np.array([np.bincount(place.astype(int), weights) for weights in (np.ones_like(x), below)])
        ink, moment = ndimage.gaussian_filter1d(sums, BENDING, mode="constant")
        below = below - np.interp(place - 0.5, np.arange(len(ink)), moment / ink.clip(1e-9))
    return below, float(np.abs(below).mean())


def paint(points: np.ndarray, radii: np.ndarray, width: int, height: int = HEIGHT) -> np.ndarray:
    """A disc at each of (n, 2) points, whose y counts from the middle row: uint8 (height, width)."""
    widest = max(float(radii.max(initial=0)), 1e-3)
    spots = FINE * (points + np.array([0, height / 2])) + 1
    x, y = (
        (centres[:, None] + radii[:, None] * offsets).clip(0, FINE * side + 1).astype(np.intp)
        for centres, offsets, side in zip(spots.T, FINE * _disc(int(FINE * widest + 0.7)), (width, height), strict=True)
    )
    canvas = np.zeros((FINE * height + 2, FINE * width + 2), np.uint8)  # its rim takes what lies outside
    canvas[y, x] = 255
    return np.asarray(Image.fromarray(canvas[1:-1, 1:-1]).resize((width, height), Image.Resampling.HAMMING))


@functools.cache
def _disc(rings: int) -> np.ndarray:
    """Points (2, n) that cover the unit disc."""
    spots = [ring / rings * np.exp(2j * np.pi * np.arange(6 * ring) / (6 * ring)) for ring in range(1, rings + 1)]
    return np.array([(every := np.concatenate([[0], *spots])).real, every.imag])
