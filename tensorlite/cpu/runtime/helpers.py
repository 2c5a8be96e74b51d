"""For loops written by hand: the process's own idle workers, and memory that is used again without page faults."""

import atexit
import bisect
import contextlib
import functools
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tensorlite.cpu.runtime import dispatch
from tensorlite.cpu.runtime.arena import allocate
from tensorlite.cpu.runtime.callbacks import raise_fault
from tensorlite.cpu.runtime.cores import threads_for_ops
from tensorlite.cpu.runtime.kernels import Program, address_of
from tensorlite.cpu.runtime.pool import Pool

LEAST_RECYCLED, MOST_IDLE = 1 << 16, 1 << 28  # bytes

_helped = threading.Lock()  # one thread at a time has the helpers; any other works alone
_idle: dict[int, list[np.ndarray]] = defaultdict(list)
_arenas: list[np.ndarray] = []  # the idle ones, by size


@functools.cache
def _pool(process: int, threads: int) -> Pool:
    """A forked process has none of its parent's threads."""
    pool = Pool(threads, "helper")
    pool.start()
    atexit.register(pool.stop)  # before the kernels that they watch in are unloaded
    return pool


def run(program: Program, memories: Sequence[np.ndarray], arena: np.ndarray) -> None:
    """Run a table on this thread, while the other cores take parts of its larger calls, unless a trainer has them."""
    head, helped = (
        arena[:16].view(np.int64),
        program.is_shareable and not Pool.entered and _helped.acquire(blocking=False),
    )
    try:
        if helped:
            (pool := _pool(os.getpid(), threads_for_ops())).wake(pool.size)
            head[1] = address_of(pool.board) + 8 * dispatch.LINE
        program(*map(address_of, memories), arena=address_of(arena))
    finally:
        head[1] = 0
        if helped:
            _helped.release()
    raise_fault(arena)


def empty(size: int) -> np.ndarray:
    """`size` bytes. Once no view of a large block is left, it serves the next call for that size."""
    if size < LEAST_RECYCLED:
        return np.empty(size, np.uint8)
    try:
        block = _idle[size].pop()
    except IndexError:
        if sum(own * len(blocks) for own, blocks in _idle.copy().items()) > MOST_IDLE:
            _idle.clear()
        block = allocate(size)
    lent = np.frombuffer(block.data, np.uint8)  # views keep this alive, where they would skip a plain slice
    weakref.finalize(lent, _idle[size].append, block).atexit = False
    return lent


def borrow_arena(size: int) -> np.ndarray:
    """The smallest idle arena that is large enough; or a new one, which replaces the largest."""
    with contextlib.suppress(IndexError):
        arena = _arenas.pop(min(bisect.bisect_left(_arenas, size, key=len), len(_arenas) - 1))
        if len(arena) >= size:
            return arena
        del arena
    return allocate(size)


def return_arena(arena: np.ndarray) -> None:
    with contextlib.suppress(IndexError):  # another thread has just shortened the list
        bisect.insort(_arenas, arena, key=len)


def free_arenas() -> None:
    _arenas.clear()
