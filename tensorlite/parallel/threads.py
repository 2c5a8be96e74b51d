"""Worker threads, fed through a queue."""

import functools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from tensorlite.kernels.compiler import Program
from tensorlite.kernels.waiting import watch

Item = TypeVar("Item")
Result = TypeVar("Result")
GLANCES = 2_000  # a few milliseconds
CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in files).split())
        except (OSError, ValueError):  # no such controller, or a quota of "max"
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Looking for the libraries takes milliseconds. NumPy's BLAS, the one that matters, is loaded by now."""
    return ThreadpoolController().select(user_api="blas")


class Channel:
    """A queue from one thread to another. The reader watches it for a while before it goes to sleep."""

    def __init__(self, glances: int) -> None:
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._put, self._taken = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._watch = Program([watch.bind(self._put, self._taken, glances)])

    def put(self, item: Any) -> None:
        self._items.put(item)
        self._put[0] += 1

    def get(self) -> Any:
        if self._items.empty():
            self._watch()
        self._taken[0] += 1
        return self._items.get()


class Pool:
    """`size` workers: the calling thread, which is worker 0, and threads of the pool's own."""

    def __init__(self, threads: int) -> None:
        self.size = threads
        watch.compile()  # also for one worker, so that a later run with more has nothing to compile
        glances = GLANCES if 1 < threads <= usable_cores() else 0  # watching must not take a core from a worker
        self._inboxes = [Channel(glances) for _ in range(threads - 1)]
        self._outboxes = [Channel(glances) for _ in range(threads - 1)]
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), name=f"worker-{worker}", daemon=True)
            for worker in range(1, threads)
        ]

    def __enter__(self) -> Self:
        self._blas_limit = _thread_pools().limit(limits=1)  # BLAS sums in another order on more threads
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            thread.join()
        self._blas_limit.restore_original_limits()

    def map(self, function: Callable[[int, Item], Result], items: Iterable[Item], name: str = "") -> list[Result]:
        """`function(worker, item)` for each item, in the items' order. The first exception is raised here.

        `name` is what a profile calls this work.
        """
        waiting = list(enumerate(items))[::-1]
        results: list[Any] = [None] * len(waiting)
        errors: list[BaseException] = []

        def work(worker: int) -> None:
            while not errors:
                try:
                    index, item = waiting.pop()
                except IndexError:
                    return
                try:
                    results[index] = function(worker, item)
                except BaseException as error:
                    errors.append(error)

        helpers = self._inboxes[: max(0, len(waiting) - 1)]
        for inbox in helpers:
            inbox.put(work)
        work(0)
        for outbox in self._outboxes[: len(helpers)]:
            outbox.get()
        if errors:
            raise errors[0]
        return results

    def _serve(self, worker: int) -> None:
        while work := self._inboxes[worker - 1].get():
            work(worker)
            self._outboxes[worker - 1].put(None)
