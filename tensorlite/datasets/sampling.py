"""Choosing rows. Every choice is a function of the seed and the position."""

import zlib

import numpy as np

from tensorlite.datasets.dataset import Split
from tensorlite.errors import UsageError
from tensorlite.random import FIRST_MIXER, SECOND_MIXER, generator, stream

TEST_SHARE = 1 / 7  # as in EMNIST and MNIST


def epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    """The order in which one epoch visits `count` rows."""
    return generator(seed, "shuffle", epoch).permutation(count)


def balanced_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows (or all there are) in ascending order, as equally from each class as its size allows."""
    order, ranks = _ranks_in_class(labels, generator(seed, "sample"))
    return np.sort(order[np.argsort(ranks, kind="stable")[:count]])


def content_key(pixels: np.ndarray) -> int:
    """Equal for copies of an image (H, W, C), whatever their names and forms."""
    return zlib.crc32(np.ascontiguousarray(pixels).data)


def keys_of(split: Split) -> np.ndarray:
    if "key" in split.facts:
        return split.facts["key"]
    return np.array([content_key(image) for image in split.images.transpose(0, 2, 3, 1)], np.int64)


def split_by_content(keys: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and about a seventh to test on. A row's side follows from its key and the seed alone.

    Only where that would leave one side empty does a single row cross over.
    """
    bits = keys.astype(np.uint64) + np.uint64(stream(seed, "split"))
    bits = (bits ^ (bits >> 30)) * np.uint64(FIRST_MIXER)
    draws = ((bits ^ (bits >> 27)) * np.uint64(SECOND_MIXER)) / 2.0**64
    aside = draws < TEST_SHARE
    order = np.argsort(draws, kind="stable")
    aside[order[-1]], aside[order[0]] = False, True
    return np.flatnonzero(~aside), np.flatnonzero(aside)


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
