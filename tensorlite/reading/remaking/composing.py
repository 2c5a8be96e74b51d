"""Practice strips: texts in made-up hands, with what a page leaves around them, and where each character stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from tensorlite.nn.losses import IGNORED
from tensorlite.reading.alphabet import CLASSES
from tensorlite.reading.remaking.glyphs import DESCENT, POINTS, X_HEIGHT, Hand
from tensorlite.reading.remaking.texts import Author
from tensorlite.segmentation.strips import SPREAD, STRIDE, paint, straightened

Item = TypeVar("Item")

COLUMNS, LONGEST = 320, 56  # of a strip; the most characters in it
LABELS = {name: label for label, name in enumerate(CLASSES)}
SOURCES = {"printed": 0.38, "scanned": 0.28, "drawn": 0.19, "joined": 0.09, "capitals": 0.02, "typeset": 0.04}
LEAST_RADIUS = 0.3  # pixels


class Phrase(NamedTuple):
    """Ink in a strip's pixels, from x = 0."""

    points: np.ndarray
    radii: np.ndarray
    owners: np.ndarray  # for each point, its character's place in the text
    text: str


@dataclass
class Composer:
    hands: dict[str, list[Hand]]  # by source
    accents: list[np.ndarray]
    author: Author

    def strip(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The image, each frame's label, the text's labels, and their number."""
        left, ink, places = rng.uniform(2, 14), list[tuple[np.ndarray, np.ndarray]](), list[tuple[str, float]]()
        while left < COLUMNS - 30 or not ink:
            if rng.random() < 0.07:
                points, radii = _scrawl(rng)
                ink.append((points + np.array([left, 0]), radii))
                left += points[:, 0].max() + rng.uniform(8, 30)
                continue
            length = int(rng.integers(1, 6) if rng.random() < 0.3 else rng.integers(6, 50))
            points, radii, owners, text = self._phrase(
                self.author.text(min(length, int(COLUMNS - left) // 9), rng), rng
            )
            x, end, gap = points[:, 0] + left, left, bool(places)
            for at, character in enumerate(text):
                if character == " ":
                    gap = True
                    continue
                own = x[owners == at]
                if own.max() > COLUMNS - 2 or len(places) > LONGEST - 2:
                    kept, end = np.where(owners < 0, x < own.min(), owners < at), COLUMNS
                    points, radii = points[kept], radii[kept]
                    break
                places += [(" ", (own.min() + (end if at else left - 12)) / 2)] * gap
                places.append((character, (own.min() + own.max()) / 2))
                end, gap = own.max(), False
            ink.append((points + np.array([left, 0]), radii))
            left = max(end, x.max()) + rng.uniform(22, 40)
        image = paint(np.concatenate([each[0] for each in ink]), np.concatenate([each[1] for each in ink]), COLUMNS)
        return image[None], *_targets(places)

    def _phrase(self, text: str, rng: np.random.Generator) -> Phrase:
        source = rng.choice(list(SOURCES), p=list(SOURCES.values()))
        places = np.array([at for at, character in enumerate(text) if character != " "])
        names = [text[at] for at in places]
        glyphs = self._glyphs(names, source, rng)
        owners = np.repeat(np.arange(len(names)), [len(glyph) for glyph in glyphs])
        mess = rng.uniform(0.3, 1.3) * (0.6 if source in ("typeset", "scanned") else 1)
        points = _written(np.concatenate(glyphs), owners, names, mess, rng)
        radius = np.exp(rng.uniform(np.log(LEAST_RADIUS), np.log(0.9 if rng.random() < 0.6 else 1.8)))
        close = 1.0 if source == "joined" else 0.2 if sum(map(str.islower, names)) > len(names) / 2 else 0.04
        advances = _advances(points, owners, np.diff(places) > 1, close, rng) + np.arange(len(names)) * radius / 14
        points[:, 0] += advances[owners]
        extras = [*_joins(points, owners, names, places, rng), *self._litter(points, owners, names, rng)]
        points = np.concatenate([points, *extras])
        owners = np.pad(places[owners], (0, len(points) - len(owners)), constant_values=-1)

        x, y = points.T
        swell = np.exp(_wave(x, 0.25, rng) * rng.uniform(0, 0.12))  # the writing grows and shrinks
        x, y = (
            x - y * rng.normal(0.06, 0.17),
            (y + 0.3) * swell + _wave(x, 0.6, rng) * 0.05 * mess + x * rng.normal(0, 0.08 / len(names) ** 0.5),
        )
        below, spread = straightened(np.column_stack([x, y]))
        spread = spread if any(map(str.isalnum, text)) else 0.22
        scale = SPREAD / max(spread, 0.11) * np.exp(rng.normal(0, 0.11 + 0.15 / len(names)))
        x = (x - x.min()) * scale * np.exp(np.clip(rng.normal(0, 0.19), -0.35, 0.45))
        points = np.column_stack([x, below * scale + rng.normal(0, 0.8)])
        radii, inked = _pen(points, radius, rng)
        inked[np.unique(owners, return_index=True)[1]] = True
        return Phrase(points[inked], radii[inked], owners[inked], text)

    def _glyphs(self, names: list[str], source: str, rng: np.random.Generator) -> list[np.ndarray]:
        """Most are of one hand, and the rest of any."""

        def any_of(options: Sequence[Item]) -> Item:
            return options[int(rng.random() * len(options))]

        own, mixing, glyphs = any_of(self.hands[source]), rng.choice([0, 0.2, 0.6]), []
        for name in names:
            hand = (
                own if rng.random() > mixing else any_of(self.hands[any_of(["printed", "printed", "scanned", "drawn"])])
            )
            while not hand.get(name):
                hand = any_of(self.hands["printed"])
            glyph = any_of(hand[name])
            if name in "ij" and (dot := glyph[:, 1] < -1.2 * X_HEIGHT).sum() < 0.3 * len(glyph) and dot.any():
                moved = glyph + dot[:, None] * rng.normal([0.04, -0.04], [0.13, 0.08])
                worn = (
                    np.where(dot[:, None], 1, [rng.uniform(0.5, 1), rng.uniform(0.6, 1)]) if rng.random() < 0.3 else 1
                )
                glyph = (moved * worn)[~dot | (rng.random() > 0.1)]
            elif name in "+-=" and rng.random() < 0.5:
                glyph = (glyph - glyph.mean(axis=0)) * rng.uniform(1, 1.9) + [0, rng.uniform(-0.6, -0.35)]
            glyphs.append(glyph)
        return glyphs

    def _litter(self, points: np.ndarray, owners: np.ndarray, names: list[str], rng: np.random.Generator) -> list:
        """Accents, which leave a letter as it is; specks; what is left of rules and boxes; tips from the next lines."""
        found, right = [], points[:, 0].max()
        for at in np.flatnonzero(rng.random(len(names)) < rng.choice([0.004, 0.15], p=[0.88, 0.12])):
            if names[at].lower() in "aeouaouncs":
                own, accent = points[owners == at], self.accents[rng.integers(len(self.accents))]
                accent = (accent - [accent[:, 0].mean(), accent[:, 1].max()]) * rng.uniform(0.035, 0.065)
                found.append(accent + np.array([own[:, 0].mean(), own[:, 1].min() - rng.uniform(0.12, 0.3)]))
        kind, many = rng.random(), rng.poisson(0.3 * right + 0.5)
        for x in rng.uniform(-0.3, right + 0.3, many * (kind < 0.34)):
            if kind < 0.1:  # too far from the baseline to be full stops
                start = np.array([x, rng.uniform(*[(-1.6, -1.1), (0.3, 0.7), (-0.8, -0.25)][rng.integers(3)])])
                found.append(_stroke(start, start + rng.normal(0, 0.025, 2), 0, rng))
            elif kind < 0.2:
                start = np.array([x, 0.12 if kind < 0.17 else -1.2]) + rng.normal(0, 0.05)
                found.append(_stroke(start, start + np.array([rng.uniform(0.1, 1), 0]), 0, rng))
            elif kind < 0.23:
                found.append(_stroke(np.array([x, 0.3]), np.array([x, rng.uniform(-0.1, 0.2)]), 0, rng))
            else:
                side = rng.choice([-1, 1])
                start = np.array([x, -0.4 + side * rng.uniform(0.5, 0.9)])
                found.append(_stroke(start, start + np.r_[rng.normal(0, 0.2), side * rng.uniform(0.1, 0.5)], 0.15, rng))
        if kind > 0.97:
            ends = np.array([[rng.uniform(-0.5, right / 2), 0], [rng.uniform(right / 2, right + 0.5), 0]])
            ends[:, 1] = rng.uniform(0, 0.3, 2)
            found.append(_stroke(ends[0], ends[1], 0.05, rng))
        return found


def _written(
    points: np.ndarray, owners: np.ndarray, names: list[str], mess: float, rng: np.random.Generator
) -> np.ndarray:
    """With the writer's proportions, and each glyph bent, turned and sized a little differently."""
    count, (x, y) = len(names), points.T
    x_height, descent, ascent = rng.uniform(0.34, 0.76), rng.uniform(0.22, 0.65), rng.uniform(0.92, 1.15)
    levels = [-2 * ascent, -ascent, -x_height, 0, descent, 3 * descent]
    small = np.array([name.islower() for name in names])[owners]
    y = np.where(small, np.interp(y, [-2, -1, -X_HEIGHT, 0, DESCENT, 3 * DESCENT], levels), y)
    points = np.column_stack([x * np.where(small, (x_height / X_HEIGHT) ** 0.8, 1), y])
    for frequency, strength in ((3, 0.05), (7, 0.016)):
        across, down = rng.normal(0, frequency, (2, count)).take(owners, 1)
        phases = points[:, 0] * across + points[:, 1] * down + rng.uniform(0, 7, count)[owners]
        points += np.sin(phases, dtype=np.float32)[:, None] * rng.normal(0, strength * mess, (count, 2)).take(owners, 0)
    cut = (
        points
        - points[np.searchsorted(owners, range(count)) + (rng.random(count) * np.bincount(owners)).astype(int)][owners]
    )
    beyond = (
        np.einsum("ni,ni->n", cut, rng.normal(0, 1, (count, 2)).take(owners, 0)) > 0
    )  # strokes that miss each other
    points += beyond[:, None] * (rng.normal(0, 0.04 * mess, (count, 2)) * (rng.random((count, 1)) < 0.15)).take(
        owners, 0
    )
    changes = np.eye(2) + mess * rng.normal(0, [[0.11, 0.09], [0.07, 0.05]], (count, 2, 2))
    changes *= np.exp(rng.normal(0, 0.07 * mess, (count, 1, 1)))
    changes[[name.isupper() for name in names]] *= rng.uniform(0.95, 1.25)
    changes[:, 0] *= np.where(rng.random((count, 1)) < 0.08 * mess, 0.68, 1)  # loops that have nearly closed
    changes[[name.isdigit() for name in names]] *= rng.uniform(0.82, 1.05)
    points = np.einsum("nij,nj->ni", changes.take(owners, 0), points)
    points[:, 1] += rng.normal(0, 0.04 * mess, count)[owners]
    if rng.random() < 0.15:  # tails that hardly hang
        points[:, 1] -= (np.array([name in "gjpqy" for name in names]) * rng.uniform(0, 0.8 * descent))[owners]
    points[:, 1] += (np.array([name in "fJ" for name in names]) * (rng.random() < 0.25) * rng.uniform(0, 0.35))[owners]
    return points


def _advances(
    points: np.ndarray, owners: np.ndarray, spaces: np.ndarray, close: float, rng: np.random.Generator
) -> np.ndarray:
    """How far to move each glyph. Gaps count more from the bodies than from what overhangs, so letters may overlap.

    `close` is the chance that they are written without gaps.
    """
    starts, (x, y) = np.flatnonzero(np.diff(owners, prepend=-1)), points.T
    body, tuck = (y > -0.6) & (y < 0.05), rng.uniform(close, 0.5 + close / 2) if close < 0.1 else rng.uniform(close, 1)
    edges = []
    for side in (-1, 1):
        whole, inner = (np.maximum.reduceat(np.where(part, side * x, -np.inf), starts) for part in (True, body))
        edges.append(side * (whole - tuck * np.where(inner > -np.inf, whole - inner, 0).clip(max=0.35)))
    usual = rng.uniform(-0.03, 0.06) if rng.random() < close else rng.uniform(0.06, 0.5) * rng.uniform(0.5, 1.2)
    gaps = (usual + rng.normal(0, 0.035 + 0.25 * abs(usual), len(spaces))).clip(-0.06)
    narrow = edges[1] - edges[0] < 0.18
    gaps = np.where(narrow[1:] | narrow[:-1], gaps.clip(rng.uniform(0.08, 0.16)), gaps)  # or they would be hidden
    gaps += spaces * (0.22 + 0.7 * max(usual, 0) + rng.uniform(0, 0.6) * rng.uniform(0.5, 1.5, len(spaces)))
    return np.cumsum([0, *(edges[1][:-1] + gaps - edges[0][1:])])


def _joins(
    points: np.ndarray, owners: np.ndarray, names: list[str], places: np.ndarray, rng: np.random.Generator
) -> list:
    """Strokes from one small letter to the next, where the pen was not lifted; and crossbars that run on."""
    found = []
    for at in range(len(names) - 1):
        if names[at] in "tf" and names[at + 1].islower() and places[at + 1] == places[at] + 1 and rng.random() < 0.2:
            first, second = points[owners == at], points[owners == at + 1]
            start = first[(first[:, 0] - 2 * abs(first[:, 1] + 0.55)).argmax()]
            reach = second[:, 0].max() if names[at + 1] in "tf" else second[:, 0].min() + rng.uniform(0, 0.15)
            found += [_stroke(start, np.array([reach, start[1] + rng.normal(0, 0.05)]), 0.02, rng)] * bool(
                reach > start[0]
            )
    share = rng.choice([0, 0.25, 0.7], p=[0.66, 0.22, 0.12])
    for at in np.flatnonzero(rng.random(len(names) - 1) < share).tolist():
        if (names[at] + names[at + 1]).islower() and names[at].isalpha() and places[at + 1] == places[at] + 1:
            first, second = points[owners == at], points[owners == at + 1]
            start = first[(first[:, 0] - abs(first[:, 1] + (0.5 if names[at] in "forvwt" else 0.05))).argmax()]
            end = second[(second[:, 0] + abs(second[:, 1] + rng.uniform(0.25, 0.55))).argmin()]
            found += [_stroke(start, end, 0.04, rng)] * bool(0 < end[0] - start[0] < 0.45)
    return found


def _stroke(start: np.ndarray, end: np.ndarray, bend: float, rng: np.random.Generator) -> np.ndarray:
    along = np.linspace(0, 1, 2 + int(POINTS * np.hypot(*(end - start))))[:, None]
    return np.asarray(start + along * (end - start) + 4 * along * (1 - along) * rng.normal(0, bend, 2))


def _wave(x: np.ndarray, frequency: float, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(np.sin(x * frequency * rng.uniform(0.5, 1.5) + rng.uniform(0, 7), dtype=np.float32))


def _pen(points: np.ndarray, radius: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The radius at each point, and whether the pen left any ink there."""
    x, y = points.T
    pressure = np.sum([_wave(x * rng.normal() + y * rng.normal(), 0.5, rng) for _ in range(3)], axis=0) / 1.2
    radii = radius * np.exp(pressure * rng.uniform(0, 0.3) + rng.normal(0, rng.uniform(0, 0.15), len(x)))
    return radii.clip(max=2.4), pressure > (-rng.uniform(1.2, 2.2) if rng.random() < 0.3 and radius < 0.9 else -9)


def _scrawl(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """No writing: something struck out, a blot, or the scraps that texture and outlines leave."""
    kind, width = rng.random(), rng.uniform(12, 70)
    if kind < 0.3:
        count = int(width * rng.uniform(0.4, 1.2)) + 6
        corners = np.column_stack([np.linspace(0, width, count), (-1) ** np.arange(count) * rng.uniform(4, 11)])
        corners += rng.normal(0, [rng.uniform(1, 6), 2], (count, 2))
        strokes = [_stroke(start, end, 0.05, rng) * 20 for start, end in pairwise(corners / 20)]
    else:
        strokes, step = [], rng.uniform(0.3, 0.7)
        for _ in range(rng.integers(3, 5 + int(width) // 4)):
            turns = np.cumsum(rng.normal(0, rng.uniform(0.02, 0.5), int(rng.exponential(25)) + 2)) + rng.uniform(0, 7)
            track = step * np.cumsum([np.cos(turns), np.sin(turns)], axis=1).T
            strokes.append(track + rng.normal(0, 0.3, track.shape) + rng.uniform([0, -12], [width, 12]))
    points = np.concatenate(strokes)
    points[:, 0] -= points[:, 0].min()
    swelling = np.exp(rng.uniform(0, 0.9) * _wave(points @ rng.normal(0, 1, 2), 0.3, rng))
    return points, (rng.uniform(0.3, 1.3) * swelling).clip(max=2.4)


def _targets(places: list[tuple[str, float]]) -> tuple[np.ndarray, np.ndarray, int]:
    """A character's label is due at the frame of its middle, and may spill to the next ones."""
    frames, text = np.zeros(COLUMNS // STRIDE, np.int64), np.zeros(LONGEST, np.int64)
    text[: len(places)] = labels = [LABELS[name] for name, _ in places]
    middles = (np.array([x for _, x in places]) / STRIDE).astype(int).clip(0, len(frames) - 1)
    for reach, which in ((1, slice(None)), (3, np.equal(labels, LABELS[" "]))):
        frames[(middles[which, None] + np.arange(-reach, reach + 1)).clip(0, len(frames) - 1)] = IGNORED
    frames[middles] = np.where(np.equal(labels, LABELS[" "]), IGNORED, labels)
    return frames, text, len(places)
