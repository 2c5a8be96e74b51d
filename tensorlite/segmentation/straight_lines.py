"""Finding thin lines that run straight or bend gently: rules, the sides of boxes, creases, and the stems of letters.

Each function looks for lines within 45° of the rows. Give it the transposed picture for the others.
"""

from dataclasses import dataclass

import numpy as np

SLOPES = np.linspace(-1, 1, 9)
REACH = 14  # pixels to either side of a line's middle that may belong to it
MOST_TRACKS = 1200


@dataclass(eq=False)
class Straight:
    """A line through (`along`, `across`), one pixel a step, and its usual darkness at -REACH..REACH pixels across."""

    along: np.ndarray
    across: np.ndarray
    profile: np.ndarray
    unbroken: bool = True

    def __post_init__(self) -> None:
        self.length = len(self.along)
        self.bend = np.ptp(self.across - np.linspace(self.across[0], self.across[-1], self.length))
        self.darkness = max(float(self.profile[REACH - 1 : REACH + 2].max()), 1e-3)
        sides = np.array([self.profile[REACH:], self.profile[REACH::-1]])
        ends = (sides < 0.25 * self.darkness) | ((np.diff(sides, append=9) > 0) & (sides < 0.7 * self.darkness))
        ends[:, -1] = True  # a line ends where it fades, or where another begins
        self.is_ridge = bool(
            (sides.min(axis=1) < 0.7 * self.darkness).all() and sides[:, :3].max() < 1.3 * self.darkness
        )
        self.half = int(ends.argmax(axis=1).max())
        self.thickness = max(1.5, float(self.profile[REACH - self.half : REACH + self.half + 1].sum()) / self.darkness)


def _profile(darkness: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    some = slice(None, None, len(along) // 50 + 1)
    band = sample(darkness, along[some, None], across[some, None] + np.arange(-REACH, REACH + 1))
    return np.sort(band, axis=0)[len(band) * 2 // 5]


def sample(darkness: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The darkness at points between pixels. Beyond the picture it is 0."""
    from scipy import ndimage

    return ndimage.map_coordinates(darkness, np.broadcast_arrays(across, along), order=1)


def find_straights(darkness: np.ndarray, boxes: bool) -> list[Straight]:
    """The unbroken stretches of every long line and, for a line with gaps, the whole of it too.

    With `boxes`, short lines count too if they are about level.
    """
    strip = int(np.clip(max(darkness.shape) // 130, 6, 12))
    if darkness.shape[1] < 5 * strip or len(darkness) < 8:
        return []
    ridges, seeds = _ridges(darkness, strip, boxes)
    taken, found, tracks = np.zeros(ridges.shape, bool), [], 0
    for index, row, slope in seeds:
        if taken[index, row]:
            continue
        strips, rows = _track(ridges, index, row, slope * strip)
        near = (rows.round().astype(int)[:, None] + np.arange(-3, 4)).clip(0, len(darkness) - 1)
        known = taken[strips, near[:, 3]].mean() > 0.8
        taken[strips[:, None], near] = True
        if not known and len(strips) > 2:
            along = np.arange(max(0, (strips[0] - 1) * strip), min(darkness.shape[1], (strips[-1] + 2) * strip))
            middles = np.r_[strips[0] - 2, strips, strips[-1] + 2] * strip + (strip - 1) / 2
            rows = np.r_[3 * rows[0] - 2 * rows[1], rows, 3 * rows[-1] - 2 * rows[-2]]
            found += _stretches(darkness, along, np.interp(along, middles, rows), 3 * strip)
        if (tracks := tracks + 1) == MOST_TRACKS:
            break
    return [each for each in found if each.is_ridge and each.length > max(9 * each.thickness, 18 * each.bend)]


def _ridges(darkness: np.ndarray, strip: int, boxes: bool) -> tuple[np.ndarray, list[tuple[int, int, float]]]:
    """Cut the picture into upright strips. Return how dark a line is that crosses all of a strip at each row, as
    (strips, rows), and the strip, row and slope of places where one goes on through its neighbours, longest first."""
    count, height, pad = darkness.shape[1] // strip, len(darkness), 8 * strip + 1
    levels = np.pad((255 * darkness[:, : count * strip].clip(0, 1)).astype(np.uint8).T, ((0, 0), (pad, pad)))
    levels[:, 1:-1] = np.maximum(np.maximum(levels[:, :-2], levels[:, 2:]), levels[:, 1:-1])
    best, slopes = np.zeros((count, height), np.uint8), np.zeros((count, height), np.int8)
    for number in np.argsort(np.abs(SLOPES), kind="stable"):
        starts = pad + np.round(SLOPES[number] * (np.arange(strip) - (strip - 1) / 2)).astype(int)
        crossing = np.minimum.reduce([levels[at::strip, start : start + height] for at, start in enumerate(starts)])
        slopes[crossing > best], best = number, np.maximum(best, crossing)
    ridges = np.pad(best / np.float32(255), ((0, 0), (1, 1)))
    ridges = (ridges[:, :-2] + ridges[:, 1:-1] + ridges[:, 2:]) / 3
    peaks = (ridges[:, 1:-1] > np.maximum(ridges[:, :-2], 0.07)) & (ridges[:, 1:-1] >= ridges[:, 2:])
    strips, rows = np.nonzero(np.pad(peaks, ((0, 0), (1, 1))))
    dark, steps = np.pad(best, ((8, 8), (2 * pad, 2 * pad))), np.arange(-6, 7)
    tried = SLOPES[slopes[strips, rows]][:, None] + np.array([0, -0.07, 0.07, -0.14, 0.14])
    ahead = rows[:, None, None] + 2 * pad + np.round(tried[..., None] * strip * steps).astype(int)
    on = dark[strips[:, None, None] + 8 + steps, ahead] > 100 * ridges[strips, rows, None, None]
    runs = on[..., 6:].cumprod(axis=2).sum(axis=2) + on[..., 5::-1].cumprod(axis=2).sum(axis=2)
    slope, run = tried[np.arange(len(runs)), runs.argmax(axis=1)], runs.max(axis=1)
    beside = [dark[strips + 8, rows + 2 * pad + side * (3 + run * strip // 12)] for side in (-1, 1)]
    thin = np.minimum(*beside) < 130 * ridges[strips, rows]
    order = np.flatnonzero(thin & (run >= np.where(boxes & (np.abs(slope) < 0.35), 4, 11)))
    order = order[np.argsort(-run[order], kind="stable")]
    return ridges, list(zip(strips[order].tolist(), rows[order].tolist(), slope[order].tolist(), strict=True))


def _track(ridges: np.ndarray, index: int, row: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Follow a ridge both ways, fitting a curve to what is found so far. Return its strips and its row in each."""
    from scipy import ndimage

    strips = np.arange(len(ridges))
    powers = ((strips - index) / 50)[:, None] ** np.arange(4)
    curve, first, last = row + step * (strips - index), index, index
    while True:
        more = 3 + (last - first) // 2
        part = strips[max(0, first - more) : last + more + 1]
        rows = curve[part, None].round().astype(int) + np.arange(-4, 5)
        window = ridges[part[:, None], rows % ridges.shape[1]] * (rows >= 0) * (rows < ridges.shape[1])
        window *= [0.6, 0.8, 1, 1, 1, 1, 1, 0.8, 0.6]  # or a line close by would draw it off
        top = window.max(axis=1)
        weights = np.maximum(window - 0.7 * top[:, None], 1e-9)
        seen = (weights * rows).sum(axis=1) / weights.sum(axis=1)
        errors = np.abs(seen - curve[part])
        good = (top > max(0.04, 0.3 * ridges[index, row])) & (errors < 2)
        part, seen, trust = part[good], seen[good], 1 / (1 + errors[good]) ** 2
        if len(part) < 3:
            return np.array([index]), np.array([float(row)])
        terms = powers[:, : 2 + (len(part) > 20) + (len(part) > 60)]
        weighted = terms[part].T * trust
        curve = terms @ np.linalg.solve(weighted @ terms[part], weighted @ seen)
        before, beyond = part[part < first], part[part > last]  # it grows only where it is seen most of the way
        before = before[np.arange(len(before), 0, -1) > 0.55 * (first - before)]
        beyond = beyond[np.arange(1, len(beyond) + 1) > 0.55 * (beyond - last)]
        if not len(before) + len(beyond):
            break
        first, last = before.min(initial=first), beyond.max(initial=last)
    inside = strips[first : last + 1]
    return inside, curve[inside] + ndimage.median_filter(np.interp(inside, part, seen - curve[part]), 9, mode="mirror")


def _stretches(darkness: np.ndarray, along: np.ndarray, across: np.ndarray, shortest: int) -> list[Straight]:
    middle = sample(darkness, along[:, None], across[:, None] + np.arange(-1, 2)).max(axis=1)
    on = np.flatnonzero(middle > max(0.04, 0.35 * np.sort(middle)[len(middle) * 2 // 3]))
    if len(on) < shortest:
        return []
    runs = np.split(on, np.flatnonzero(np.diff(on) > 2) + 1)
    parts = [run for run in runs if len(run) >= shortest] + [on] * int(len(runs) > 1 and len(on) > 0.72 * np.ptp(on))
    found = []
    for part in parts:
        span, profile = slice(part[0], part[-1] + 1), _profile(darkness, along[part], across[part])
        unbroken = part is not on or len(on) > 0.96 * int(np.ptp(on))
        found.append(Straight(along[span], across[span], profile, unbroken))
    return found


def find_uprights(darkness: np.ndarray, line: Straight, side: int) -> list[Straight]:
    """The straight strokes that leave a line about squarely, downwards or (`side` -1) upwards, and are printed like it.

    They are lines of the transposed picture.
    """
    from scipy import ndimage

    slope = (line.across[-1] - line.across[0]) / line.length
    along = np.arange(line.along[0] - 2, line.along[-1] + 3)
    across, steps = np.interp(along, line.along, line.across), side * (line.half + np.arange(1, 6))
    stubs = sample(darkness, along[:, None] - slope * steps, across[:, None] + steps)
    strength = stubs.mean(axis=1) * (stubs.min(axis=1) > 0.4 * line.darkness)
    feet = np.flatnonzero((strength > 0) & (strength == ndimage.maximum_filter1d(strength, 2 * line.half + 3)))
    steps, leans = side * np.arange(min(line.length * 2, 300)), np.linspace(-0.15, 0.15, 13)[:, None] - slope
    found = []
    for foot in feet[np.diff(feet, prepend=-99) > line.half + 1]:
        rows, columns = round(across[foot]) + steps, along[foot] + leans * steps
        rays = sample(darkness, columns, rows)
        on = ((rays > 0.35 * line.darkness) | (np.abs(steps) <= line.half)).cumprod(axis=1)
        best = (rays.clip(max=1.2 * line.darkness) * on).sum(axis=1).argmax()
        run = np.flatnonzero(on[best] * (rows >= 0) * (rows < len(darkness)))[::side]
        if len(run) > line.half + 4:
            path = rows[run], columns[best, run]
            found.append(Straight(*path, _profile(darkness.T, *path)))
    return [
        each for each in found if 0.55 < each.darkness / line.darkness < 1.5 and each.thickness < 1.6 * line.thickness
    ]
