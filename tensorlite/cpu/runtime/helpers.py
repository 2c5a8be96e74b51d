"""For loops written by hand: the process's own idle workers, and memory that is used again without page faults."""

import atexit
import bisect
import functools
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tensorlite.cpu.runtime import dispatch
from tensorlite.cpu.runtime.arena import HUGE_PAGE, allocate
from tensorlite.cpu.runtime.callbacks import raise_fault
from tensorlite.cpu.runtime.cores import threads_for_ops
from tensorlite.cpu.runtime.kernels import Program, address_of
from tensorlite.cpu.runtime.pool import Pool

LEAST_RECYCLED, MOST_IDLE = 1 << 16, 1 << 26  # bytes

_helped = threading.Lock()  # one thread at a time has the helpers; any other works alone
_lending = threading.RLock()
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
    pool = _pool(os.getpid(), threads_for_ops()) if program.is_shareable and not Pool.entered else None
    if not pool or not _helped.acquire(blocking=False):
        program(*map(address_of, memories), arena=address_of(arena))
        return raise_fault(arena)
    head = arena[:16].view(np.int64)
    try:
        pool.wake(pool.size)
        head[1], pool.board[dispatch.UNDONE] = address_of(pool.board) + 8 * dispatch.LINE, 1
        program(*map(address_of, memories), arena=address_of(arena))
    finally:
        head[1] = pool.board[dispatch.UNDONE] = 0
        _helped.release()
    raise_fault(arena)


class Recycled(np.ndarray):
    """Memory that goes back to be used again once no view of it is left."""

    recycled = True


def empty(size: int) -> np.ndarray:
    """`size` bytes. Large blocks come in a few sizes, so that one serves batches of several lengths."""
    if size < LEAST_RECYCLED:
        return np.empty(size, np.uint8)
    rounded = size + -size % (1 << size.bit_length() - 4)
    try:
        block = _idle[rounded].pop()
    except IndexError:
        if sum(own * len(blocks) for own, blocks in _idle.copy().items()) > MOST_IDLE:
            _idle.clear()
        block = allocate(rounded, huge=rounded >= 4 * HUGE_PAGE).view(Recycled)
    lent = np.frombuffer(block.data, np.uint8, size)  # views keep this alive, where they would skip a plain slice
    weakref.finalize(lent, _idle[rounded].append, block).atexit = False
    return lent


def borrow_arena(size: int) -> np.ndarray:
    """The smallest idle arena that is large enough, if it is not far too large; or a new one, in place of a smaller."""
    with _lending:
        at = bisect.bisect_left(_arenas, size, key=len)
        if at < len(_arenas) and len(_arenas[at]) <= 8 * max(size, LEAST_RECYCLED):
            return _arenas.pop(at)
        if at and 8 * len(_arenas[at - 1]) > size:
            del _arenas[at - 1]
    return allocate(size + size // 8)


def return_arena(arena: np.ndarray) -> None:
    with _lending:
        bisect.insort(_arenas, arena, key=len)


def free_arenas() -> None:
    _arenas.clear()
