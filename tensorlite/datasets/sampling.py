"""Choosing rows. Every choice is a function of the seed and the position."""

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.random import generator


def epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    """The order in which one epoch visits `count` rows."""
    return generator(seed, "shuffle", epoch).permutation(count)


def balanced_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows (or all there are) in ascending order, as equally from each class as its size allows."""
    order, ranks = _ranks_in_class(labels, generator(seed, "sample"))
    return np.sort(order[np.argsort(ranks, kind="stable")[:count]])


def stratified_split(labels: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept and `count` rows set aside, both ascending. Each class gives in proportion to its size."""
    order, ranks = _ranks_in_class(labels, generator(seed, "split"))
    sizes = np.bincount(labels)[labels[order]]
    turns = np.where(ranks == sizes - 1, 1.0, (ranks + 0.5) / sizes)  # a class's last row goes last of all
    chosen = order[np.argsort(turns, kind="stable")]
    return np.sort(chosen[count:]), np.sort(chosen[:count])


def hold_out(labels: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and `count` rows to validate on: the last, if they are a fair sample of the classes."""
    if not 0 < count < len(labels):
        raise UsageError(f"--holdout must leave some of the {len(labels):,} training images, so it cannot be {count:,}")
    expected = np.bincount(labels) * count / len(labels)
    found = np.bincount(labels[-count:], minlength=len(expected))
    if (np.abs(found - expected) > 4 * np.sqrt(expected) + 1).any() or (np.diff(labels) >= 0).all():
        return stratified_split(labels, count, seed)
    return np.arange(len(labels) - count), np.arange(len(labels) - count, len(labels))


def _ranks_in_class(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows shuffled, and how many of its own class come before each."""
    order = rng.permutation(len(labels))
    by_class = np.argsort(labels[order], kind="stable")
    grouped = labels[order[by_class]]
    ranks = np.empty(len(labels), np.int64)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return order, ranks
