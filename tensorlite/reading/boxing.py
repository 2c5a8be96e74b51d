"""Giving each character of a line its own ink, for its box and its crop."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tensorlite.reading.alphabet import CHARACTERS, STOPS
from tensorlite.reading.spotting import Spot
from tensorlite.segmentation.letters import is_dot
from tensorlite.segmentation.lines import size_of
from tensorlite.segmentation.marks import Mark


def with_ink(spots: list[Spot], line: list[Mark], size: float) -> list[Spot]:
    """A mark that holds several is cut between them, where it has least ink."""
    if not spots:
        return []
    size = min(size, size_of(line))
    middles, owned = np.array([spot.x for spot in spots]), [list[Mark]() for _ in spots]
    holders = _holders(middles, line, [CHARACTERS[spot.chances.argmax()] in STOPS for spot in spots], size)
    for at, mark in enumerate(line):
        own = np.flatnonzero(holders == at)
        if len(own) > 1:
            cuts = np.array([_thinnest(mark, *pair) for pair in pairwise(middles[own])])
            parts = mark.parts(cuts, axis=0)
            for index in own:
                owned[index].append(
                    min(parts, key=lambda part: max(part.left - middles[index], middles[index] - part.right))
                )
        elif len(own):
            owned[own[0]].append(mark)
    bodies = [own[0] for own in owned]
    for at, mark in enumerate(line):
        if at not in holders:
            near = np.argsort(np.abs(middles - mark.x))[:2]
            index = min(near, key=lambda index: abs(middles[index] - mark.x) + mark.distance(bodies[index]))
            aside = max(bodies[index].left - mark.right, mark.left - bodies[index].right)
            if aside < 0.3 * size and mark.distance(bodies[index]) < 0.9 * size and mark.width < 2 * size:
                owned[index].append(mark)
    return [replace(spot, mark=_assembled(own, size)) for spot, own in zip(spots, owned, strict=True)]


def _holders(middles: np.ndarray, line: list[Mark], small: list[bool], size: float) -> np.ndarray:
    """The mark in which each middle lies. A stop or a hyphen would rather be a small mark, and a letter a large one."""
    left, right, x, sizes = np.array([(mark.left, mark.right, mark.x, mark.size) for mark in line]).T
    outside = np.maximum(left - middles[:, None], middles[:, None] - right).clip(0)
    misfit = np.where(np.array(small)[:, None], (sizes - 0.6 * size).clip(0, size) / 3, (0.6 * size - sizes).clip(0))
    return np.asarray((outside + 0.25 * np.abs(x - middles[:, None]).clip(max=size) + misfit).argmin(axis=1))


def _thinnest(mark: Mark, left: float, right: float) -> float:
    ink, edges = np.histogram(
        mark.pixels[:, 0],
        int(np.clip((right - left) / 3, 1, 9)),
        (0.75 * left + 0.25 * right, 0.25 * left + 0.75 * right),
    )
    best = np.argmin((ink + 1) * (1 + np.abs(np.linspace(-0.5, 0.5, len(ink)))))
    return float(edges[best : best + 2].mean())


def _assembled(marks: list[Mark], size: float) -> Mark:
    body, *others = sorted(marks, key=lambda mark: -mark.size)
    dots = tuple(mark for mark in others if is_dot(mark, body, size))
    return replace(sum((mark for mark in others if mark not in dots), body), dots=dots)
