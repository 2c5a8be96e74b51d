"""A model's score on a test split in detail: by class, by confusion and by file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorlite.datasets import Split
from tensorlite.training.scoring import Score, log_probabilities, score
from tensorlite.training.start.examples import Examples


class ClassScore(NamedTuple):
    name: str
    images: int
    recall: float | None  # the share of its images that were given to it; None if it has none
    precision: float | None  # the share of the images given to it that are its own; None if it was given none


class Confusion(NamedTuple):
    actual: str
    predicted: str
    images: int


class Mistake(NamedTuple):
    file: str  # and, for a table or an array, the image's number in it
    actual: str
    predicted: str | None  # None where no letter, or more than one, was found
    probability: float | None


@dataclass(frozen=True, eq=False)
class Assessment(Score):
    by_class: tuple[ClassScore, ...] = ()
    confusions: tuple[Confusion, ...] = ()  # the commonest first
    mistakes: tuple[Mistake, ...] = ()  # the surest first

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.mean([each.recall for each in self.by_class if each.recall is not None]))


def assess(logits: np.ndarray, test: Split, classes: Sequence[str]) -> Assessment:
    """A picture in which `predict` would not find exactly one letter is wrong, and is in no confusion."""
    size, actual, predicted = logits.shape[1], test.labels, logits.argmax(axis=1)
    names = [*classes, *map(str, range(len(classes), size))]
    answered = test.facts.get("found", np.ones(len(test))) == 1
    confusion = np.bincount((actual * size + predicted)[answered], minlength=size**2).reshape(size, size)
    counts, given, right = np.bincount(actual, minlength=size), confusion.sum(axis=0), confusion.diagonal()
    by_class = [
        ClassScore(names[at], int(counts[at]), _share(right[at], counts[at]), _share(right[at], given[at]))
        for at in range(size)
    ]
    pairs = [Confusion(names[a], names[b], int(confusion[a, b])) for a, b in np.argwhere(confusion) if a != b]
    chances = np.exp(log_probabilities(logits).max(axis=1)) * answered
    wrong = sorted(np.flatnonzero((predicted != actual) | ~answered).tolist(), key=lambda row: -chances[row])
    mistakes = [
        Mistake(test.origin(row), names[actual[row]], names[predicted[row]], float(chances[row]))
        if answered[row]
        else Mistake(test.origin(row), names[actual[row]], None, None)
        for row in wrong
    ]
    loss = score(logits, Examples(test.images, actual), 0).loss
    confusions = tuple(sorted(pairs, key=lambda each: -each.images))
    return Assessment(
        len(test), loss, _share(right.sum(), len(test)), confusion, tuple(by_class), confusions, tuple(mistakes)
    )


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
