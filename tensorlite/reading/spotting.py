"""The characters that the line network finds: where each stands, and what it may be."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import resources
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from tensorlite.reading.alphabet import CHARACTERS, SHAPES
from tensorlite.segmentation.lines import is_body, size_of
from tensorlite.segmentation.marks import Mark
from tensorlite.segmentation.strips import HEIGHT, SPREAD, STRIDE, Strip, draw_strips

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

WINDOW = 192  # frames that the network takes at once; one size needs one plan
STRETCHES = (1.0, 0.8, 1.2)
SLENDER = "1Iil!"
FAINT, PRESENT, CERTAIN = 0.05, 0.5, 0.999  # a presence that is worth considering; likely; beyond doubt


@dataclass(frozen=True, eq=False)
class Spot:
    """A place where there may be a character."""

    x: float
    chances: np.ndarray  # of each of CHARACTERS, if it is one
    presence: float  # the probability that it is one
    space: float = 0.0  # the probability of a space before it
    mark: Mark | None = None
    forced: bool = False  # the ink is plainly a character, whatever the network makes of it

    @property
    def ink(self) -> Mark:
        assert self.mark
        return self.mark


@functools.cache
def line_reader() -> "Predictor":
    from tensorlite.inference.predictor import load  # late: it imports Numba
    from tensorlite.reading.network import LineNetwork

    return load(str(resources.files("tensorlite.models") / "lines.safetensors"), LineNetwork())


def spot_lines(lines: list[list[Mark]], size: float) -> list[list[Spot]]:
    """The spots of each line, from left to right. Hands are narrow or wide, so each is read at its clearest."""
    strips = [strip.stretched(factor) for strip in draw_strips(lines) for factor in STRETCHES] if lines else []
    tried, found = zip(strips, _frames(strips), strict=True), []
    for line in lines:
        options = [(list(_spots(frames, strip)), frames, strip) for strip, frames in islice(tried, len(STRETCHES))]
        doubts = [sum(_doubt(spot) for spot in spots) for spots, _, _ in options]
        spots, frames, strip = options[np.argmin(doubts)]
        found.append(_with_unclaimed(spots, line, frames, strip, min(size, size_of(line))))
    return found


def _doubt(spot: Spot) -> float:
    return float(1 - max(spot.presence * (SHAPES @ spot.chances).max(), 1 - spot.presence))


def spot_one(mark: Mark) -> Spot:
    """For ink that is known to be one character."""
    (frames,) = _frames(draw_strips([[mark.with_dots()]]))
    chances = frames[:, 2:].sum(axis=0)
    return Spot(mark.x, chances / chances.sum(), min(1.0, float(chances.sum())), mark=mark)


def _frames(strips: list[Strip]) -> list[np.ndarray]:
    """Each strip's probabilities, (frames, classes). They are read end to end, too far apart to affect each other."""
    from tensorlite.reading.network import REACH

    lengths = [-(-strip.image.shape[1] // STRIDE) for strip in strips]
    starts, step = np.cumsum([0, *lengths]) + REACH * np.arange(len(strips) + 1), WINDOW - 2 * REACH
    ribbon = np.zeros((1, 1, HEIGHT, STRIDE * (starts[-1] + WINDOW)), np.uint8)
    for strip, start in zip(strips, starts, strict=False):
        ribbon[..., STRIDE * (start + REACH) :][..., : strip.image.shape[1]] = strip.image
    windows = (ribbon[..., STRIDE * at : STRIDE * (at + WINDOW)] for at in range(0, starts[-1], step))
    logits = [line_reader().logits(window)[0, REACH:-REACH] for window in windows]
    every = np.concatenate(logits).astype(float) if strips else np.zeros((0, 1))
    every = np.exp(every - np.logaddexp.reduce(every, axis=1, keepdims=True))
    return [every[start : start + length] for start, length in zip(starts, lengths, strict=False)]


def _spots(frames: np.ndarray, strip: Strip) -> Iterator[Spot]:
    """A run of frames is one character until its likelihood dips, or it turns into another."""
    spaces, chances = frames[:, 1], frames[:, 2:]
    mass = np.pad(chances.sum(axis=1), 1)
    now, shares = mass[1:-1], chances / chances.sum(axis=1, keepdims=True)
    dips = now < 0.95 * np.minimum(mass[:-2], mass[2:])
    active = (now > FAINT) & ~dips
    goes_on = np.r_[False, active[:-1] & (np.minimum(shares[1:], shares[:-1]).sum(axis=1) > 0.25)]
    numbers, last = np.cumsum(active & ~goes_on) * active, 0
    for number in range(1, numbers.max() + 1):
        own = np.flatnonzero(numbers == number)
        middle, presence = np.average(own, weights=now[own]), 1 - np.prod(1 - now[own].clip(max=1))
        if own[0] > 1 and dips[own[0] - 1]:  # without a blank between them, two of a kind are one
            presence *= 1 - now[own[0] - 1] * np.minimum(shares[own[0]], shares[own[0] - 2]).sum()
        space = 1 - np.prod(1 - spaces[last : own[0] + 1])
        found = np.average(shares[own], 0, now[own] ** 2)
        yield Spot(strip.x(STRIDE * (middle + 0.5)), found, float(presence), float(space))
        last = own[0] + 1


def _with_unclaimed(spots: list[Spot], line: list[Mark], frames: np.ndarray, strip: Strip, size: float) -> list[Spot]:
    """Ink of a letter's size that stands by itself is a character, even if it is none that the network knows."""
    unit = SPREAD / strip.scale
    for mark in sorted(line, key=lambda mark: -mark.size):
        near = [spot for spot in spots if mark.left - unit < spot.x < mark.right + unit]
        near = [spot for spot in near if not _is_anothers(spot, mark, line)]
        beside = sorted(
            (other for other in line if other.height > mark.height), key=lambda other: abs(other.x - mark.x)
        )
        level = any(other.top < mark.y < other.bottom - 0.15 * other.height for other in beside[:2])  # unlike a comma
        sized = (
            is_body(mark, min(size, 3 * unit), 0.45 if level else 0.65)
            and mark.size < 8 * unit
            and mark.width < 2 * mark.height
        )
        claimed = any(spot.presence > CERTAIN or spot.forced for spot in near)
        if not sized or claimed or any(other.size > mark.size and _overlap(mark, other) for other in line):
            continue
        if (presence := sum(spot.presence for spot in near)) > 1.25:  # several, of which one at least is there
            best = max(near, key=lambda spot: spot.presence)
            spots = [replace(spot, forced=True) if spot is best else spot for spot in spots]
            continue
        first, last = (np.interp([mark.left - unit / 2, mark.right + unit / 2], *strip.knots) // STRIDE).astype(int)
        gap = np.diff(strip.knots[1], prepend=0)[np.abs(strip.knots[0] - mark.left).argmin()]
        space = max([spot.space for spot in near], default=float(gap > 2.5 * SPREAD))
        chances = frames[first : last + 1, 2:].sum(axis=0)
        spots = [spot for spot in spots if spot not in near]
        spots.append(Spot(mark.x, chances / chances.sum(), float(np.clip(presence, FAINT, 1)), space, forced=True))
    return sorted(spots, key=lambda spot: spot.x)


def _is_anothers(spot: Spot, mark: Mark, line: list[Mark]) -> bool:
    """Whether it is one plain stroke, which a nearer mark explains."""
    beside = (each for each in line if each.is_stroke and each.height > mark.height / 2 and not _overlap(mark, each))
    return CHARACTERS[spot.chances.argmax()] in SLENDER and any(
        abs(each.x - spot.x) < abs(mark.x - spot.x) for each in beside
    )


def _overlap(one: Mark, other: Mark) -> bool:
    return bool(min(one.right, other.right) - max(one.left, other.left) > -0.1 * one.height)
