"""Marks: the connected patches of ink, without the faint ones and the clutter."""

from dataclasses import dataclass, replace

import numpy as np

from tensorlite.errors import DataError
from tensorlite.segmentation.ink import Ink, greatest

MOST_MARKS = 20_000
SMALLEST_WRITING = 11  # pixels: with no stroke taller than this, a page holds only dirt
# One writer's marks differ by up to these ratios: paler, broader, finer, softer, on darker paper, larger, lopsided.
USUAL_RATIOS = (1.3, 1.5, 1.5, 1.3, 1.4, 2.0, 1.1)
ODDNESS = (8, 6, 4, 10, 4, 5, 12)  # for each factor of e beyond that


@dataclass(eq=False)
class Mark:
    """Some ink, as (n, 2) arrays of x and y: all of its pixels, and those on its outline."""

    pixels: np.ndarray
    outline: np.ndarray
    dots: tuple["Mark", ...] = ()  # the dots or the accent above it, which count for none of its measures
    oddness: float = 0.0  # the log-odds that its ink is not the writer's, by how it differs from the page's other marks
    roughness: float = 0.0  # how much the light around it varies, as a share of its own darkness

    def __post_init__(self) -> None:
        self.left, self.top = self.outline.min(axis=0) - 0.5
        self.right, self.bottom = self.outline.max(axis=0) + 0.5
        self.width, self.height = self.right - self.left, self.bottom - self.top
        self.x, self.y = self.left + self.width / 2, self.top + self.height / 2
        self.size = max(self.width, self.height)
        self.pen = 1.8 * len(self.pixels) / len(self.outline)  # a stroke has an outline on either side
        self.is_stroke = self.size >= max(8, 2.8 * self.pen)  # as against a dot or a speck

    def __add__(self, other: "Mark") -> "Mark":
        pixels, outline = np.vstack([self.pixels, other.pixels]), np.vstack([self.outline, other.outline])
        larger = max(self, other, key=lambda mark: mark.size)
        return replace(larger, pixels=pixels, outline=outline, dots=self.dots + other.dots)

    def with_dots(self) -> "Mark":
        """All of the ink as one mark."""
        return sum(self.dots, replace(self, dots=())) if self.dots else self

    def turned(self, angle: float) -> "Mark":
        """This mark, turned about the origin so that a line that sloped down by `angle` radians is level."""
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        dots = tuple(dot.turned(angle) for dot in self.dots)
        return replace(self, pixels=self.pixels @ rotation, outline=self.outline @ rotation, dots=dots)

    def parts(self, cuts: np.ndarray, axis: int) -> list["Mark"]:
        """Its ink between ascending values of x or (`axis` 1) of y. Where it has none, there is no part."""
        inside, edge = (cuts.searchsorted(points[:, axis]) for points in (self.pixels, self.outline))
        return [
            replace(self, pixels=self.pixels[inside == at], outline=self.outline[edge == at]) for at in np.unique(edge)
        ]

    def distance(self, other: "Mark") -> float:
        """The width of the paper between the two, from a sample of each outline."""
        mine, theirs = (mark.outline[:: len(mark.outline) // 150 + 1] @ [1, 1j] for mark in (self, other))
        return float(np.abs(mine[:, None] - theirs).min())


def find_marks(ink: Ink) -> tuple[list[Mark], float]:
    """Return the marks that may belong to letters, and the size of a typical letter in pixels."""
    from scipy import ndimage

    mask = ink.darkness > 0
    labels = ndimage.label(mask, np.ones((3, 3)))[0][mask]
    pixels, on_outline = np.argwhere(mask)[:, ::-1], ~ndimage.binary_erosion(mask)[mask]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    groups = [group for group in groups if len(group) >= 4]
    if len(groups) > MOST_MARKS:
        raise DataError(f"it holds {len(groups):,} separate marks, too many for writing; crop it to the letters")
    marks = [Mark(pixels[group], pixels[group[on_outline[group]]]) for group in groups]
    near_ink = greatest(mask.view(np.uint8), 7)
    for mark in marks:
        mark.roughness = _roughness(mark, ink, near_ink) if mark.is_stroke else 0.0
    return _sift(marks, np.array([_looks(mark, ink) for mark in marks]).T, mask.shape) if marks else ([], 0.0)


def _looks(mark: Mark, ink: Ink) -> tuple[float, ...]:
    """How dark a mark is at most; how steep its edges are for that; how bright the paper is; and the ratio of the
    light on its two sides, which is large at the edge of a sheet or of a shadow."""
    outline = mark.outline[:: len(mark.outline) // 200 + 1]
    steps = np.multiply.outer([1, round(mark.pen) + 2], [(1, 0), (0, 1), (-1, 0), (0, -1)])
    x, y = np.moveaxis((outline + steps[:, :, None]).clip(0, np.array(ink.light.shape[::-1]) - 1), -1, 0)
    (near, far), clear = ink.light[y, x] + 1.0, ink.darkness[y[1], x[1]] == 0
    peak, paper = ink.darkness[mark.pixels[:, 1], mark.pixels[:, 0]].max(), ink.paper[y[0], x[0]].mean() + 1
    sides = np.log(((far * clear).sum(axis=1) + paper) / (clear.sum(axis=1) + 1))
    steepness = np.hypot(*(near[:2] - near[2:])).mean() + 1
    return peak, steepness / (peak * paper), paper, np.exp(np.abs(sides[:2] - sides[2:]).max())


def _roughness(mark: Mark, ink: Ink, near_ink: np.ndarray) -> float:
    """From a grid of points in and around its box. An even slope of the light does not count."""
    steps, margin = np.linspace(0, 1, 14), 0.3 * min(mark.size, 2 * mark.height) + 4
    spans = zip((mark.top, mark.left), (mark.height, mark.width), near_ink.shape, strict=True)
    grid = np.ix_(
        *((start - margin + steps * (side + 2 * margin)).clip(0, end - 1).astype(int) for start, side, end in spans)
    )
    clear = (near_ink[grid] == 0) & (ink.rules[grid] < 0.1)
    if clear.sum() < 16:
        return 0.0
    places, light = (
        np.pad(np.argwhere(clear), ((0, 0), (0, 1)), constant_values=1),
        np.log(ink.light[grid][clear] + 8.0),
    )
    uneven = np.sort(light - places @ np.linalg.lstsq(places, light)[0])
    own = ink.darkness[mark.pixels[:, 1], mark.pixels[:, 0]].max()
    return float((uneven[-1 - len(uneven) // 8] - uneven[len(uneven) // 8]) / own)


def _sift(marks: list[Mark], looks: np.ndarray, frame: tuple[int, ...]) -> tuple[list[Mark], float]:
    """Keep the marks that are like the typical one. Those that the frame cuts off must be more like it."""
    sizes = np.array([min(mark.size, max(1.4 * mark.height, mark.size / 2.5)) for mark in marks])  # letters may touch
    _, pens, peaks, edges, papers, lopsided = traits = np.array([sizes, [mark.pen for mark in marks], *looks])
    cut = np.array([min(m.left, m.top, frame[1] - m.right - 1, frame[0] - m.bottom - 1) < 0 for m in marks], bool)
    votes = np.array([m.is_stroke * m.height for m in marks]) * peaks**2 * papers * np.where(cut, 0.1, 1)
    votes[cut & (peaks < 0.3)] = 0  # a dim corner
    if not any(vote and mark.height > SMALLEST_WRITING for mark, vote in zip(marks, votes, strict=True)):
        return [], 0.0
    size, pen, peak, edge, paper, _ = np.quantile(traits, 0.5, axis=1, weights=votes, method="inverted_cdf")
    ratios = np.array([peak / peaks, pens / pen, pen / pens, edge / edges, paper / papers, sizes / size, lopsided])
    oddness = (np.log(ratios.T / USUAL_RATIOS).clip(0) * ODDNESS).sum(axis=1) + 2 * cut
    for mark, odd in zip(marks, oddness, strict=True):
        mark.oddness = float(odd)
    alike = (peaks > 0.35 * peak) & (sizes < 6 * size)
    much_alike = (peaks > 0.7 * peak) & (sizes < 2.5 * size) & (pens > pen / 2) & (pens < 1.7 * pen)
    return [marks[index] for index in np.flatnonzero(np.where(cut, much_alike, alike))], float(size)
