"""Marks: the connected patches of ink, without the faint ones and the clutter."""

from dataclasses import dataclass

import numpy as np

from tensorlite.errors import DataError

MOST_MARKS = 20_000
SMALLEST_WRITING = 11  # pixels: with no stroke taller than this, a page holds only dirt


@dataclass(eq=False)
class Mark:
    """Some ink, as (n, 2) arrays of x and y: all of its pixels, and those on its outline."""

    pixels: np.ndarray
    outline: np.ndarray

    def __post_init__(self) -> None:
        self.left, self.top = self.outline.min(axis=0) - 0.5
        self.right, self.bottom = self.outline.max(axis=0) + 0.5
        self.width, self.height = self.right - self.left, self.bottom - self.top
        self.x, self.y = self.left + self.width / 2, self.top + self.height / 2
        self.size = max(self.width, self.height)
        self.pen = 1.8 * len(self.pixels) / len(self.outline)  # a stroke has an outline on either side
        self.is_stroke = self.size >= max(8, 2.8 * self.pen)  # as against a dot or a speck

    def __add__(self, other: "Mark") -> "Mark":
        return Mark(np.vstack([self.pixels, other.pixels]), np.vstack([self.outline, other.outline]))

    def turned(self, angle: float) -> "Mark":
        """This mark, turned about the origin so that a line that sloped down by `angle` radians is level."""
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return Mark(self.pixels @ rotation, self.outline @ rotation)

    def distance(self, other: "Mark") -> float:
        """The width of the paper between the two, from a sample of each outline."""
        mine, theirs = (mark.outline[:: len(mark.outline) // 150 + 1] @ [1, 1j] for mark in (self, other))
        return float(np.abs(mine[:, None] - theirs).min())


def find_marks(ink: np.ndarray) -> tuple[list[Mark], float]:
    """Return the marks that may belong to letters, and the size of a typical letter in pixels."""
    mask = ink > 0
    if not mask.any():
        return [], 0.0
    labels = label_regions(mask)
    pixels, on_outline, darkness = np.argwhere(mask)[:, ::-1], ~erode(mask)[mask], ink[mask]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    groups = [group for group in groups if len(group) >= 4]
    if len(groups) > MOST_MARKS:
        raise DataError(f"it holds {len(groups):,} separate marks, too many for writing; crop it to the letters")
    marks = [Mark(pixels[group], pixels[group[on_outline[group]]]) for group in groups]
    return _sift(marks, [darkness[group].max() for group in groups], ink.shape)


def _sift(marks: list[Mark], darkest: list[float], frame: tuple[int, ...]) -> tuple[list[Mark], float]:
    """Keep the marks that are like the typical one. Those that the frame cuts off must be more like it."""
    sizes, pens, peaks = traits = np.array([[mark.size for mark in marks], [mark.pen for mark in marks], darkest])
    cut = np.array([min(m.left, m.top, frame[1] - m.right - 1, frame[0] - m.bottom - 1) < 0 for m in marks], bool)
    votes = np.array([m.is_stroke * m.height for m in marks]) * peaks**2 * np.where(cut, 0.1, 1)
    votes[cut & (peaks < 0.3)] = 0  # a dim corner
    if not any(vote and mark.height > SMALLEST_WRITING for mark, vote in zip(marks, votes, strict=True)):
        return [], 0.0
    size, pen, peak = np.quantile(traits, 0.5, axis=1, weights=votes, method="inverted_cdf")
    alike = (peaks > 0.35 * peak) & (sizes < 6 * size)
    much_alike = (peaks > 0.7 * peak) & (sizes < 2.5 * size) & (pens > pen / 2) & (pens < 1.7 * pen)
    return [marks[index] for index in np.flatnonzero(np.where(cut, much_alike, alike))], float(size)


def label_regions(mask: np.ndarray) -> np.ndarray:
    """Number the 8-connected regions from 0, and return the number of each true pixel, in row order."""
    stride = mask.shape[1] + 1
    changes = np.diff(mask, prepend=False, append=False).ravel().nonzero()[0]
    starts, stops = changes[::2], changes[1::2]  # of the runs along each row
    first = np.searchsorted(stops, starts - stride)  # each run touches `counts` runs of the row above, from `first`
    counts = np.searchsorted(starts, stops - stride, side="right") - first
    below = np.repeat(np.arange(len(starts)), counts)
    above = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(len(below))
    roots = np.arange(len(starts))
    while (roots[above] != roots[below]).any():  # union-find, on all the pairs at once
        np.minimum.at(roots, np.maximum(roots[above], roots[below]), np.minimum(roots[above], roots[below]))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.repeat(np.unique(roots, return_inverse=True)[1], stops - starts)


def erode(mask: np.ndarray) -> np.ndarray:
    """The true pixels whose four neighbours are true too. Beyond the edge all is false."""
    padded = np.pad(mask, 1)
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
