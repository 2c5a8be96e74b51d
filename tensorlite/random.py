"""Randomness as a function of position, so that nothing but the position has to be saved.

A stream is a 63-bit key made from (seed, purpose, step, inner step). Its n-th number is SplitMix64's output for
that key and n, so any thread can draw any part of it, in any order and more than once.
"""

import hashlib
import operator
import threading
from typing import Any

import numpy as np

from tensorlite.errors import UsageError

__all__ = ["manual_seed"]

GOLDEN, FIRST_MIXER, SECOND_MIXER = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
SITE_SHIFT = 44  # each call site owns 2**44 consecutive numbers of a stream

_shared = np.random.default_rng()  # for threads that never set a seed
_thread = threading.local()


def stream(seed: int, purpose: str, step: int = 0, inner_step: int = 0) -> int:
    """The key of the stream for one purpose ("dropout", "shuffle", ...) at one position."""
    digest = hashlib.blake2b(f"{seed}/{purpose}/{step}/{inner_step}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, purpose: str, step: int = 0, inner_step: int = 0) -> np.random.Generator:
    """A NumPy generator that depends on the position alone."""
    return np.random.default_rng(stream(seed, purpose, step, inner_step))


def uniform(key: Any, site: int, first: Any, count: int) -> np.ndarray:
    """Numbers `first` to `first + count` of a call site in a stream: float32, multiples of 2**-24 in [0, 1)."""
    key, first = (np.uint64(x) if isinstance(x, int) else x.astype(np.uint64) for x in (key, first))
    bits = (np.arange(count, dtype=np.uint64) + (first + ((site << SITE_SHIFT) + 1))) * np.uint64(GOLDEN) + key
    bits = (bits ^ (bits >> 30)) * np.uint64(FIRST_MIXER)
    bits = (bits ^ (bits >> 27)) * np.uint64(SECOND_MIXER)
    return (bits >> 40).astype(np.int32).astype(np.float32) * np.float32(2.0**-24)


def manual_seed(seed: int) -> None:
    """Fix the initial weights of layers made from now on, and dropout's masks outside `fit`.

    A thread that has set a seed keeps its own generator, whatever other threads do. The rest follow the latest seed.
    """
    global _shared
    if operator.index(seed) < 0:
        raise UsageError(f"a seed must be 0 or more, not {seed}")
    _thread.generator = _shared = np.random.default_rng(seed)


def default_generator() -> np.random.Generator:
    """The generator that `manual_seed` sets."""
    return getattr(_thread, "generator", _shared)
