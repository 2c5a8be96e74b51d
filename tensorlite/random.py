"""Randomness as a function of position, so that nothing but the position has to be saved.

A stream is a 63-bit key made from (seed, purpose, step, inner step). Its n-th number is SplitMix64's output for
that key and n, so any thread can draw any part of it, in any order and more than once.
"""

import hashlib
import operator
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tensorlite.errors import UsageError

__all__ = ["Generator", "initial_seed", "manual_seed"]

GOLDEN, FIRST_MIXER, SECOND_MIXER = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
DEFAULT_SEED = 67280421310721  # as in PyTorch, a new Generator is not random
SITE_SHIFT = 44  # each call site owns 2**44 consecutive numbers of a stream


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


class Generator:
    """A stream of its own, for `generator=`."""

    def __init__(self, device: Any = "cpu") -> None:
        if str(device) != "cpu":
            raise UsageError(f'tensorlite runs on the CPU alone, not on {str(device)!r}; use the device "cpu"')
        self.manual_seed(DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        if operator.index(seed) < 0:
            raise UsageError(f"a seed must be 0 or more, not {seed}")
        self.numpy, self._seed = np.random.default_rng(seed), int(seed)
        return self

    def initial_seed(self) -> int:
        return self._seed


_shared = Generator().manual_seed(secrets.randbits(63))  # for threads that never set a seed
_thread = threading.local()


def manual_seed(seed: int) -> Generator:
    """Fix the initial weights of layers made from now on, and dropout's masks outside `fit`.

    A thread that has set a seed keeps its own generator, whatever other threads do. The rest follow the latest seed.
    """
    global _shared
    _thread.generator = _shared = Generator().manual_seed(seed)
    return _shared


def initial_seed() -> int:
    return getattr(_thread, "generator", _shared).initial_seed()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A block in which this thread alone draws from a seed. After it, all goes on as before."""
    before = dict(vars(_thread))
    _thread.generator = Generator().manual_seed(seed)
    try:
        yield
    finally:
        del _thread.generator
        vars(_thread).update(before)


def default_generator() -> np.random.Generator:
    """The generator that `manual_seed` sets."""
    return getattr(_thread, "generator", _shared).numpy


def latest_generator() -> Generator:
    """That of the latest seed, on any thread."""
    return _shared
