"""What a crop throws away: a letter's height and place on its line, its dots, and the case of its neighbours.

The writing is a hidden Markov chain. Its state is the baseline and the height of a capital, which drift, and the case,
which follows one of a few habits. Each class has forms, such as l and L, that reach from one level to another. The
network's probabilities are multiplied by how well each form fits the states that the rest of the writing suggests.
No letter is taken to be likelier than another, after any other or by itself.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorlite.segmentation.marks import Mark

SMALL, MIDDLE, TALL = range(3)  # the levels of a top: the x-height, that of a t, that of a capital
STANDS, HANGS = range(2)  # of a bottom
ZONES = {  # the small letters, and how often they reach from which level to which
    "acemnorsuvwx": {(SMALL, STANDS): 1.0},
    "i": {(SMALL, STANDS): 0.85, (MIDDLE, STANDS): 0.15},
    "z": {(SMALL, STANDS): 0.9, (SMALL, HANGS): 0.1},
    "bdhkl": {(TALL, STANDS): 1.0},
    "t": {(MIDDLE, STANDS): 0.6, (TALL, STANDS): 0.4},
    "fß": {(TALL, STANDS): 0.7, (TALL, HANGS): 0.3},
    "gjpqy": {(SMALL, HANGS): 0.8, (MIDDLE, HANGS): 0.1, (MIDDLE, STANDS): 0.05, (TALL, STANDS): 0.05},
}
CAPITAL, TAILED_CAPITAL = {(TALL, STANDS): 1.0}, {(TALL, STANDS): 0.7, (TALL, HANGS): 0.3}
ANYWHERE = {(top, bottom): 1 / 6 for top in range(3) for bottom in range(2)}
STRAY = 0.02  # the share of letters that are out of place

# A writer's x-height, and how far letters miss their levels, in capitals. The last writes all letters alike.
STYLES = [(x_height, spread) for x_height in (0.45, 0.57, 0.7) for spread in (0.06, 0.11)] + [(1.0, 0.1)]
STYLE_SHARES = np.array([1, 1, 1, 1, 1, 1, 0.02])
PASSAGE = 150  # letters that are taken together
BASELINES, HEIGHTS = np.linspace(-0.4, 1.1, 26), np.geomspace(0.45, 3.0, 24)  # in usual letters
CAPITALS, INITIAL, LOWER, FIRST, SECOND = range(5)  # BLOCK LETTERS; Ordinary words; pairs, as in Aa Bb
IS_UPPER, AT_START = np.array([1, 1, 0, 1, 0]), np.array([0.35, 0.22, 0.33, 0.08, 0.02])


class Forms(NamedTuple):
    """For each class and case, small then capital."""

    zones: np.ndarray  # (classes, 2, tops × bottoms)
    dots: np.ndarray  # (classes, 2, 3): the chances of none, one, and more
    slender: np.ndarray  # (classes, 2): the chance of a plain stroke
    pointed: np.ndarray  # (classes, 2): the chance that only a stem reaches the top


def in_context(lines: list[list[Mark]], breaks: list[str], chances: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """Revise (letters, classes) probabilities. `breaks` has the space or line break before each letter, if any."""
    from scipy import ndimage

    forms, marks = _forms(classes), [mark for line in lines for mark in line]
    weights = np.array([_by_shape(mark, row, forms) for mark, row in zip(marks, chances, strict=True)])
    middles = np.concatenate([ndimage.uniform_filter1d([mark.y for mark in line], 9) for line in lines])  # lines bend
    edges = np.array([(mark.top, mark.bottom) for mark in marks]) - middles[:, None]
    habits = np.ones((len(marks), 5))  # the two of a pair are one letter; without that, MINI would pass for Ml Nl
    habits[1:, SECOND] = (0.01 + 4 * (chances[1:] * chances[:-1]).sum(axis=1)).clip(max=1)
    revised = []
    for part in np.array_split(np.arange(len(marks)), len(marks) // PASSAGE + 1):
        zones = np.einsum("nkc,kcz->ncz", weights[part], forms.zones)
        support = _follow(_fits(edges[part]), zones, habits[part], [breaks[index] for index in part])
        revised.append(np.einsum("nkc,kcz,ncz->nk", weights[part], forms.zones, support))
    return (every := np.concatenate(revised)) / every.sum(axis=1, keepdims=True)


def is_slender(mark: Mark) -> bool:
    """Whether it is little more than one stroke from top to bottom, at any slant."""
    across, down = (mark.outline - mark.outline.mean(axis=0)).T
    slant = (across * down).sum() / max((down * down).sum(), 1)
    return bool(np.ptp(across - slant * down) - mark.pen < 0.2 * mark.height and abs(slant) < 0.8)


def _by_shape(mark: Mark, chances: np.ndarray, forms: Forms) -> np.ndarray:
    """The weight of each form, (classes, 2). The network has seen the shape, so that only tells the cases apart."""
    tip = mark.outline[mark.outline[:, 1] < mark.top + 0.22 * mark.height, 0]
    pointed = np.ptp(tip) - mark.pen < 0.3 * (mark.width - mark.pen)
    case = forms.slender if is_slender(mark) else 1 - forms.slender
    case = case * (forms.pointed if pointed else 1 - forms.pointed) * forms.zones.any(axis=2)
    return (chances[:, None] + 1e-9) * case / case.sum(axis=1, keepdims=True) * forms.dots[..., min(len(mark.dots), 2)]


@cache
def _forms(classes: tuple[str, ...]) -> Forms:
    count = len(classes)
    forms = Forms(np.zeros((count, 2, 6)), np.ones((count, 2, 3)), np.full((count, 2), 0.5), np.full((count, 2), 0.5))
    for index, name in enumerate(classes):
        spelt = unicodedata.normalize("NFD", name.lower()) or " "
        base, accents = spelt[0], spelt[1:]
        small = next((zones for letters, zones in ZONES.items() if base in letters), None) if len(name) == 1 else None
        cases = (small, TAILED_CAPITAL if base in "jq" else CAPITAL) if small else (ANYWHERE, ANYWHERE)
        for upper, zones in enumerate((CAPITAL, CAPITAL) if name.isdigit() else cases):
            if small and upper != name.isupper() and name.swapcase() in classes:
                continue  # the other case is a class of its own
            for (top, bottom), share in zones.items():
                forms.zones[index, upper, 2 * top + bottom] = share
        if small and not accents and base in "ij":
            forms.dots[index] = (0.25, 0.7, 0.05), (0.93, 0.06, 0.01)
        elif small and not accents:
            forms.dots[index] = (0.94, 0.02, 0.04) if base in "aeou" else (0.99, 0.006, 0.004)
        elif name.isdigit():
            forms.dots[index] = 0.99, 0.006, 0.004
        else:  # the network has seen its dots, so they count as they do for a vowel
            forms.dots[index] = 0.94, 0.05, 0.05
        if small:
            forms.slender[index] = {"l": (0.85, 0.01), "i": (0.8, 0.65), "j": (0.4, 0.05)}.get(base, 0.5)
            forms.pointed[index] = (0.8, 0.08) if base in "bdh" else 0.5
    return forms


def _fits(edges: np.ndarray) -> np.ndarray:
    """The density of each letter's top and bottom: (letters, styles, zones, baselines, heights)."""
    edges = edges / np.median(np.diff(edges))
    top, bottom = ((BASELINES[:, None] - edges.T[..., None, None, None, None]) / HEIGHTS).astype(np.float32)
    x_height, spread = np.array(STYLES, np.float32).T[..., None, None, None]
    tops = np.concatenate([x_height, 0.35 * x_height + 0.65, np.ones_like(x_height)], axis=1)
    bottoms = np.concatenate([0 * x_height, -0.36 * (x_height < 1)], axis=1).astype(np.float32)
    above = _bell(top - tops, spread * np.array([1, 1.3, 1.3], np.float32)[:, None, None])
    below = _bell(bottom - bottoms, spread * np.array([0.85, 1.6], np.float32)[:, None, None])
    density = (above[:, :, :, None] * below[:, :, None]).reshape(len(edges), len(STYLES), 6, *top.shape[-2:])
    return (density + STRAY * (above.mean(axis=2) * below.mean(axis=2) + 0.3)[:, :, None]) / np.float32(HEIGHTS**2)


def _bell(offset: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Student's density with five degrees of freedom."""
    base = 1 + (offset / spread) ** 2 / 5
    return 0.38 / (spread * base * base * base)


def _drift(count: int, steps: float) -> np.ndarray:
    """From each place on a grid to each other, mostly within so many steps."""
    return _bell(np.arange(count)[:, None] - np.arange(count), np.array(steps)) * 0.995 + 0.005 / count


def _next_case(starts_word: bool) -> np.ndarray:
    habits = np.zeros((5, 5))
    habits[CAPITALS, CAPITALS] = habits[FIRST, SECOND] = habits[SECOND, FIRST] = 1
    habits[[INITIAL, LOWER], INITIAL], habits[[INITIAL, LOWER], LOWER] = (0.25, 0.75) if starts_word else (0.01, 0.99)
    change = 0.05 if starts_word else 0.005
    return (1 - change) * habits + change * AT_START


def _follow(fits: np.ndarray, zones: np.ndarray, habits: np.ndarray, breaks: list[str]) -> np.ndarray:
    """The support that the other letters give to each letter's forms, (letters, 2, zones), by forward-backward."""
    count, styles = fits.shape[:2]
    flat = fits.reshape(count, styles, 6, -1)
    seen = (zones[:, None, IS_UPPER] @ flat).reshape(count, styles, 5, *fits.shape[-2:])
    along_line = _drift(len(BASELINES), 0.8), _drift(len(HEIGHTS), 0.45)
    to_next_line = _drift(len(BASELINES), 20), _drift(len(HEIGHTS), 1.5)
    cases = {False: _next_case(False), True: _next_case(True)}

    def step(belief: np.ndarray, gap: str, forwards: bool) -> np.ndarray:
        (down, taller), case = to_next_line if gap == "\n" else along_line, cases[bool(gap)]
        moved = (case.T if forwards else case) @ (down @ belief @ taller).reshape(styles, 5, -1)
        return moved.reshape(belief.shape) / belief.sum(axis=(1, 2, 3), keepdims=True)

    before, after = np.ones((2, *seen.shape))
    habits = habits[:, None, :, None, None]
    before[0] = AT_START[:, None, None]
    for index in range(1, count):
        before[index] = step(before[index - 1] * seen[index - 1], breaks[index], forwards=True) * habits[index]
        after[-index - 1] = step(after[-index] * seen[-index] * habits[-index], breaks[-index], forwards=False)
    support = np.eye(2)[IS_UPPER].T @ (before * after).reshape(count, styles, 5, -1) @ flat.swapaxes(2, 3)
    support /= np.einsum("nscz,ncz->ns", support, zones)[..., None, None]
    evidence = np.log((before * seen).sum(axis=(2, 3, 4))).sum(axis=0)
    return np.einsum("nscz,s->ncz", support, STYLE_SHARES * np.exp(evidence - evidence.max()))
