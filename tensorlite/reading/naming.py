"""What each character is, from two opinions: the line network's, and a letter model's of the character's crop.

The shipped letter model, and those taught from it, read with the line network, and so in its larger alphabet. Any other
model answers in its own classes, and the line only shares out what a crop cannot tell apart.
"""

from typing import TYPE_CHECKING

import numpy as np

from tensorlite.reading.alphabet import CHARACTERS, alike, base_letter
from tensorlite.reading.judging import is_taught, judge, knows_clutter
from tensorlite.segmentation.marks import Mark

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

# The weight of a crop's opinion; and the least chance that the line leaves to a character, for a crop to overrule it.
SHIPPED, TAUGHT = (0.55, 0.0), (1.0, 0.02)
DOUBT, MISTAKEN = 0.003, 0.3  # the least that a crop leaves to a character; the share that it leaves to a look-alike
TEMPER = 0.7  # the weight of the line's opinion, which is too sure of itself in real hands
NEW_SIGN = 0.1  # the chance that the line leaves to a taught character of which it knows nothing
SAME_FORM, SHORT, TALL = "cosuvwxz", "aemnr", "bdhklABDEFGHKLMNRT23456789"
UNEVEN = 0.13  # how much one writer's heights vary, as a logarithm


def names_of(predictor: "Predictor") -> tuple[str, ...]:
    """All that pages are read as."""
    if not knows_clutter(predictor):
        return tuple(predictor.classes)
    capitals = (name.upper() for name in predictor.classes if len(name.upper()) == len(name))
    return tuple(dict.fromkeys([*CHARACTERS, *predictor.classes, *capitals]))


def suits_lines(predictor: "Predictor") -> bool:
    """Whether the line network knows most of a model's classes. Otherwise it cannot say where their characters end."""
    known = sum(base_letter(name) in CHARACTERS for name in predictor.classes if name)
    return knows_clutter(predictor) or known > 0.7 * len(predictor.classes)


def crop_opinions(predictor: "Predictor", bare: np.ndarray, dotted: np.ndarray, dots: np.ndarray) -> np.ndarray:
    """Each class's probability, from the crops without and with so many dots; the rest is that of clutter."""
    both = np.concatenate([bare, dotted[dots > 0]])
    chances, clutter = judge(predictor, both)
    chances = chances * (1 - clutter[:, None])
    plain, whole = chances[: len(bare)], chances[: len(bare)].copy()
    whole[dots > 0] = chances[len(bare) :]
    marked = np.array([not (name.isascii() and name.isalnum()) for name in predictor.classes])  # dots are part of it
    plain = np.where((dots == 1)[:, None], (plain + whole) / 2, plain)  # one dot may as well be a piece of the letter
    left, had = (1 - each[:, marked].sum(axis=1, keepdims=True) for each in (whole, plain))
    return np.where(marked, whole, plain * left.clip(1e-6) / had.clip(1e-6))


def together(lines: np.ndarray, crops: np.ndarray, predictor: "Predictor") -> np.ndarray:
    """(n, CHARACTERS) and (n, classes) → (n, `names_of`), for a model that reads with the line network."""
    names, (weight, least) = names_of(predictor), TAUGHT if is_taught(predictor) else SHIPPED
    temper, weight = (TEMPER, weight) if len(crops) > 1 else (1, 1)  # one character alone is only its shape
    lower = np.array([name.lower() for name in names])
    own = np.array([name.lower() for name in predictor.classes])[:, None] == lower
    sees = np.maximum(own, alike(predictor.classes, names) * np.where(own.any(axis=0), MISTAKEN, 1))
    known, usual = sees.any(axis=0), np.isin(names, CHARACTERS)
    prior = lines**temper @ (np.array(CHARACTERS)[:, None] == [base_letter(name) for name in names])
    prior += least * own.any(axis=0) * (prior @ known)[:, None]  # a crop can only overrule what its model knows
    prior += NEW_SIGN * np.array([base_letter(name) not in CHARACTERS for name in names])
    unclear = 1 - crops.sum(axis=1, keepdims=True)  # as where letters touch
    likelihood = (crops @ sees + (DOUBT + unclear / 2) * usual) ** weight
    # Of a character that the model lacks, the crop says nothing. So those keep their share.
    neutral = np.average(likelihood[:, known & usual], 1, prior[:, known & usual] + 1e-30, keepdims=True)
    chances = prior * np.where(known, likelihood, neutral)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def by_height(chances: np.ndarray, names: tuple[str, ...], marks: list[Mark]) -> np.ndarray:
    """Share c and C, and their like, by whether a mark is as tall as the short or as the tall letters near it."""
    heights, places = np.log([mark.height for mark in marks]), np.array([mark.x + 4j * mark.y for mark in marks])
    small, capital = ([names.index(each) for each in letters] for letters in (SAME_FORM, SAME_FORM.upper()))
    sizes = np.array([np.isin(names, list(each)) for each in (SHORT, TALL)]) @ chances.T
    revised = chances.copy()
    for at in np.flatnonzero(chances[:, small + capital].sum(axis=1) > 0.1):
        weights = sizes / (1 + np.abs(places - places[at]) / (6 * marks[at].height)) ** 4
        weights[:, at] = 0
        if (votes := weights.sum(axis=1)).min() > 0.02:
            short, tall = weights @ heights / votes
            lead = ((heights[at] - short) ** 2 - (heights[at] - tall) ** 2) / (2 * UNEVEN**2) * min(1, 2 * votes.min())
            raised = chances[at, capital] * np.exp(np.clip(lead, -3, 3) * (tall > short))
            both = chances[at, small] + chances[at, capital]
            revised[at, capital] = both * raised / (raised + chances[at, small] + 1e-300)
            revised[at, small] = (both - revised[at, capital]).clip(0)
    return revised


def shared_out(lines: np.ndarray, crops: np.ndarray, predictor: "Predictor") -> np.ndarray:
    """(n, CHARACTERS) and (n, classes) → (n, classes), for any other model."""
    classes = predictor.classes
    votes = [
        [each == name or (each.swapcase() == name and each not in classes) for name in classes] for each in CHARACTERS
    ]
    same = alike(classes, classes)
    shares = (lines @ np.array(votes) + 1e-3) * (crops + 1e-6) ** 0.3
    return np.asarray(crops @ same * shares / (shares @ same))
