"""Taking rules, squares, boxes and creases off a page, and leaving the letters that cross them whole."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorlite.segmentation.straight_lines import REACH, Straight, find_straights, find_uprights, sample

LONGEST = (2.8, 4.5)  # no letter has a straight stroke this many letters long: across, and down

Lines = tuple[list[Straight], list[Straight]]  # those of the picture, and those of its transpose


class Frame(NamedTuple):
    """A line with the sides of boxes, or a comb's teeth, standing on it."""

    line: Straight
    uprights: list[Straight]

    def holds(self, size: float) -> bool:
        """Whether it is too large to be made of letters. A comb's teeth may be short, but it has no gaps."""
        tall = np.median([each.length for each in self.uprights]) > size
        comb = self.line.unbroken and self.line.length > LONGEST[0] * size
        return self.line.length > 1.1 * size > 5 * self.line.thickness and bool(tall or comb)

    def is_open(self, frames: list["Frame"], size: float) -> bool:
        """Whether it is short, has two sides and no line that faces it; then it is a large H or U, and not a box."""
        ends = self.line.along[[0, -1]]
        facing = (np.abs(each.line.along[[0, -1]] - ends).max() for each in frames if each.line is not self.line)
        short = self.line.length < LONGEST[0] * size
        return len(self.uprights) < 4 and short and min(facing, default=np.inf) > 0.3 * self.line.length


def erase_rules(darkness: np.ndarray, finest: float) -> np.ndarray:
    """Return the darkness without what is printed or folded into the paper. Fine lines are `finest` pixels wide."""
    factor = max(1, round(finest / 4))
    small = np.asarray(Image.fromarray(darkness).reduce(factor))
    erased = _without_rules(small)
    if erased is small or factor == 1:
        return darkness if erased is small else erased
    size, box = darkness.shape[::-1], (0, 0, darkness.shape[1] / factor, len(darkness) / factor)
    changed, left = (
        np.asarray(Image.fromarray(each).resize(size, Image.Resampling.BILINEAR, box))
        for each in (np.abs(small - erased), erased)
    )
    return np.where(changed > 0, left, darkness)


def _without_rules(darkness: np.ndarray) -> np.ndarray:
    """Only its length tells a rule from a stem, and letters that hang on rules cannot be measured. So the longest lines
    are erased on trial, and what is left says how large a letter is.
    """
    views = darkness, darkness.T
    across, down = find_straights(darkness, boxes=True), find_straights(darkness.T, boxes=False)
    long_across, long_down = _longest(across), _longest(down)
    squares = set(long_across if _is_squared(long_across, long_down) else ())
    level = [each for each in across if np.ptp(each.across) < 0.4 * each.length]
    frames = [frame for line in level if line not in squares for frame in _frames(darkness, line)]
    trial = _with_frames(long_across, long_down, frames)
    if not any(trial):
        return darkness
    erased = _erase(darkness, trial)
    size, pen_darkness = _writing(erased)

    def is_rule(line: Straight, axis: int) -> bool:
        if not line.unbroken and line.darkness > 0.6 * pen_darkness:  # the feet of a row of letters
            return False
        ends = int(line.along[0] < 3) + int(line.along[-1] > views[axis].shape[1] - 4)
        if not size:
            return ends == 2 and line.length > 30 * line.thickness
        paler = line.unbroken and line.darkness < 0.5 * pen_darkness
        return line.thickness < 0.35 * size and line.length > size * LONGEST[axis] * (0.65 if paler else 1)

    rules = _with_frames(
        [each for each in across if is_rule(each, 0)],
        [each for each in down if is_rule(each, 1)],
        [each for each in frames if each.holds(size) and not each.is_open(frames, size)],
    )
    return erased if rules == trial else _erase(darkness, rules)


def _longest(lines: list[Straight]) -> list[Straight]:
    longest = max([each.length for each in lines], default=0)
    return [each for each in lines if each.length > max(0.4 * longest, 20 * each.thickness)]


def _is_squared(across: list[Straight], down: list[Straight]) -> bool:
    """Whether the lines that run down are so long and so many that they need not be sought as the sides of boxes."""
    if not across or not down:
        return False
    middle = np.median([each.along.mean() for each in down])
    through = [each.length for each in down if each.along[0] < middle < each.along[-1]]
    return sum(through) > 5 * max(each.length for each in across)


def _with_frames(across: list[Straight], down: list[Straight], frames: list[Frame]) -> Lines:
    lines = dict.fromkeys(across + [frame.line for frame in frames])
    return [*lines], down + [each for frame in frames for each in frame.uprights]


def _frames(darkness: np.ndarray, line: Straight) -> list[Frame]:
    """Strokes on a line belong to a form if they stand at both of its ends, or at even steps along most of it."""
    frames = []
    for side in (1, -1):
        uprights = find_uprights(darkness, line, side)
        if len(uprights) < 2:
            continue
        feet = np.array([each.across[0 if side == 1 else -1] for each in uprights])
        lengths = np.array([each.length for each in uprights])
        corners = np.abs(feet[:, None] - line.along[[0, -1]]) < 2 * line.thickness + 2
        corners &= lengths[:, None] > 8 * line.thickness
        chosen = corners.any(axis=1) & corners.any(axis=0).all() & line.unbroken
        even = _evenly_spaced(feet, line)
        if even.any():  # a tooth that runs on into a letter is no longer than the others
            usual = int(np.median(lengths[even])) + 2
            for index in np.flatnonzero(even & (lengths > usual)):
                each, part = uprights[index], slice(usual) if side == 1 else slice(-usual, None)
                uprights[index] = Straight(each.along[part], each.across[part], each.profile)
        if (chosen := chosen | even).any():
            frames.append(Frame(line, [uprights[index] for index in np.flatnonzero(chosen)]))
    return frames


def _evenly_spaced(feet: np.ndarray, line: Straight) -> np.ndarray:
    """Which of the places are in a row of equal steps that fills most of the line. Perspective may stretch it."""
    best = np.zeros(len(feet), bool)
    steps = np.unique(np.concatenate([feet[apart:] - feet[:-apart] for apart in (1, 2, 3)]).round())
    for step in steps[steps > 5 * line.thickness]:
        lefts, rights = _links(feet, step, slack := 0.05 * step + 1)
        middle, row = np.intersect1d(lefts, rights), np.zeros(len(feet), bool)
        row[np.r_[middle, rights[np.isin(lefts, middle)], lefts[np.isin(rights, middle)]]] = True
        if row.sum() > max(3, best.sum()) and (len(middle) + 2) * step > 0.6 * line.length:
            # On a long rule, some of the letters' stems are evenly spaced by chance.
            flukes = len(feet) * (2 * slack * len(feet) / line.length) ** (_longest_chain(lefts, rights) - 1)
            best = row if flukes < 0.02 else best
    return best


def _links(feet: np.ndarray, step: float, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of ascending places that lie a step apart, as two arrays of indices. A long comb has thousands."""
    first, last = np.searchsorted(feet, [feet + step - slack - 1, feet + step + slack + 1])
    near = first[:, None] + np.arange((last - first).max())
    lefts, columns = np.nonzero(near < last[:, None])
    rights = near[lefts, columns]
    linked = np.abs(feet[rights] - feet[lefts] - step) < slack
    return lefts[linked], rights[linked]


def _longest_chain(lefts: np.ndarray, rights: np.ndarray) -> int:
    """The most links that can be followed one after another."""
    links: dict[int, int] = {}  # of the longest chain that ends at each place
    for left, right in zip(lefts.tolist(), rights.tolist(), strict=True):
        links[right] = max(links.get(right, 0), links.get(left, 0) + 1)
    return max(links.values(), default=0)


def _pen_darkness(darkness: np.ndarray) -> float:
    """How dark a stroke usually is in its middle. A blot counts for no more than a stroke of its height."""
    flat = darkness[::2].ravel()
    starts = np.flatnonzero(np.diff(flat > 0.1, prepend=False))[::2]
    if not starts.size:
        return 1.0
    peaks = np.maximum.reduceat(flat, starts)
    return float(np.quantile(peaks, 0.6, weights=peaks**3, method="inverted_cdf"))


def _writing(darkness: np.ndarray) -> tuple[float, float]:
    """The usual height of the marks that can only be letters, or 0 if there are none; and the pen's darkness."""
    from scipy import ndimage

    pen = _pen_darkness(darkness)
    labels, _ = ndimage.label(darkness > max(0.1, 0.4 * pen), np.ones((3, 3)))
    heights = []
    for number, place in enumerate(ndimage.find_objects(labels), 1):
        height, width = labels[place].shape
        if height > 11 and 0.35 < width / height < 3 and (labels[place] == number).mean() < 0.75:
            heights.append(height)
    votes = np.minimum(heights, 100)
    return float(np.quantile(heights, 0.6, weights=votes, method="inverted_cdf")) if heights else 0.0, pen


def _erase(darkness: np.ndarray, lines: Lines) -> np.ndarray:
    """Keep what is darker than the lines explain. Where a line is too dark to show that, keep it where it is wider."""
    from scipy import ndimage

    if not any(lines):
        return darkness
    bands, flat = [], darkness.ravel()
    expected, most = np.zeros((2, 2, flat.size), np.float32)  # for each direction; `most` allows for wavering
    for axis, line in [(0, each) for each in lines[0]] + [(1, each) for each in lines[1]]:
        place, values = _band(darkness.T if axis else darkness, line)
        at = place[axis] * darkness.shape[1] + place[1 - axis]
        expected[axis][at] = np.maximum(expected[axis][at], values)
        most[axis][at] = np.maximum(most[axis][at], ndimage.maximum_filter1d(values, 3) + 0.001)
        bands.append((line, at))
    printed, limit = (each[0] + each[1] - each[0] * each[1] for each in (expected, most))
    ruled = limit > 0
    left = np.where(ruled, (flat - printed) * (flat > 1.15 * limit + 0.05), flat)
    pen = _pen_darkness(left.reshape(darkness.shape))
    for line, at in bands:
        if line.darkness > 0.4 * pen:
            kept = at[(flat[at] - printed[at]).sum(axis=1) > 0.2 * line.darkness * line.thickness + 0.3 * pen]
            left[kept] = np.maximum(flat[kept].clip(max=pen) * (printed[kept] > 0.4 * line.darkness), left[kept])
    labels, count = ndimage.label(left.reshape(darkness.shape) > 0.35 * pen, np.ones((3, 3)))
    stands_out = np.bincount(labels.ravel()[flat > limit + 0.2 * pen], minlength=count + 1) > 3
    stands_out[0] = False
    return (left * (~ruled | stands_out[labels.ravel()])).reshape(darkness.shape)


def _band(darkness: np.ndarray, line: Straight) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The rows and columns of the pixels on a line, and how dark it makes them: each (length, width)."""
    from scipy import ndimage

    along = np.arange(max(0, line.along[0] - 2), min(darkness.shape[1], line.along[-1] + 3))
    across = np.interp(along, line.along, line.across)
    rows = across.round().astype(int)[:, None] + np.arange(-line.half - 1, line.half + 2)
    values = np.interp(rows - across[:, None], np.arange(-REACH, REACH + 1), line.profile.clip(0))
    middle = sample(darkness, along, across)
    strength = ndimage.median_filter(middle, min(len(middle), 25 * round(line.thickness)), mode="mirror")
    values *= (strength / line.darkness).clip(0.7, 1.4)[:, None]
    return (rows.clip(0, len(darkness) - 1), np.broadcast_to(along[:, None], rows.shape)), values.clip(0, 1)
