"""One block of memory for all of a plan's buffers: two share a place if they never live at the same time."""

import contextlib
import itertools
import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ALIGNMENT = 64
HEAD = ALIGNMENT  # for `run_calls`: where a callback reports a fault, and the worker's mailbox
HUGE_PAGE = 2 << 20
TAIL = 1024  # the sparse kernels read, and ignore, up to 12 registers past the end of a buffer


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False, slots=True)
class Allocation:
    size: int
    first: int = 0  # the first and the last moment at which it is used
    last: int = 0
    offset: int = 0
    home: Any = None  # a Place or an array, if it is the caller's or a constant and so lies in no arena
    serial: int = field(default_factory=itertools.count().__next__)


def pack(buffers: Sequence[Allocation]) -> int:
    """Set each buffer's offset, and return the arena's size.

    The problem is hard, so we place the largest first and, if that wastes room, try the longest-lived first.
    """
    sizes = np.array([aligned(buffer.size) for buffer in buffers], np.int64)
    first, last = np.array([(buffer.first, buffer.last) for buffer in buffers], np.int32).reshape(-1, 2).T.copy()
    offsets = _fit(np.lexsort((first, -last, -sizes)), sizes, first, last)
    changes = np.bincount(np.append(first, last + 1), np.append(sizes, -sizes))
    if (size := (offsets + sizes).max(initial=0)) > changes.cumsum().max(initial=0):
        others = _fit(np.lexsort((-sizes, first - last)), sizes, first, last)
        offsets = others if (others + sizes).max() < size else offsets
    for buffer, offset in zip(buffers, offsets.tolist(), strict=True):
        buffer.offset = HEAD + offset
    return HEAD + int((offsets + sizes).max(initial=0)) + TAIL


def _fit(order: np.ndarray, sizes: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Give each buffer in turn the lowest gap that is free for all its life."""
    offsets, placed = np.zeros_like(sizes), np.zeros(sizes.size, bool)
    for i in order:
        rivals = np.flatnonzero(placed & (first <= last[i]) & (last >= first[i]))
        rivals = rivals[offsets[rivals].argsort()]
        ends = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        offsets[i], placed[i] = ends[np.append(offsets[rivals] - ends[:-1] >= sizes[i], True).argmax()], True
    return offsets


def allocate(size: int, huge: bool = True) -> np.ndarray:
    """`size` bytes of zeros that start on a cache line. The system hands out their pages on first use.

    Large blocks may ask for `huge` pages, since walking page tables is dear, above all in a virtual machine.
    """
    if not huge or size < HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]
    pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % HUGE_PAGE :][:size]


def floats(*shape: int) -> np.ndarray:
    """float32 zeros, allocated like an arena."""
    return allocate(4 * math.prod(shape)).view(np.float32).reshape(shape)
