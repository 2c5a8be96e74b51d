"""Worker threads, fed through queues: Python functions through their own, and bound kernel calls through a board."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from tensorlite.cpu.runtime import dispatch
from tensorlite.cpu.runtime.cores import serial_accelerate, serial_blas, usable_cores
from tensorlite.cpu.runtime.kernels import Call, Program, address_of
from tensorlite.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")
GLANCES = 2_000  # a few milliseconds
FEW_GLANCES = 20  # with more workers than cores, watching would take a core from one that has work
WAKE = object()


class Channel:
    """A queue to one worker. While it is empty, the worker takes jobs from the board, and at last goes to sleep."""

    def __init__(self, board: np.ndarray, worker: int, glances: int) -> None:
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._put, self._taken = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._watch = Program([dispatch.watch.bind(board, worker, self._put, self._taken, glances)])
        self.watching = self.wanted = False

    def put(self, item: Any) -> None:
        self._items.put(item)
        self._put[0] += 1

    def get(self) -> Any:
        self.wanted = True
        while self.wanted and self._items.empty():  # it may be wanted again while it waits for the GIL
            self.watching, self.wanted = True, False
            self._watch()
        self.watching = False
        self._taken[0] += 1
        return self._items.get()


class Jobs:
    """Lists of kernel calls, bound once, that any worker of a pool may run. `arenas` has each worker's address."""

    def __init__(self, pool: "Pool", jobs: Iterable[Iterable[Call]], arenas: np.ndarray | None = None) -> None:
        self.programs = [Program(calls) for calls in jobs]
        self.with_arenas = arenas is not None  # only then can idle workers share their calls
        self.arenas = np.zeros(pool.size, np.int64) if arenas is None else arenas
        self._calls = [program.bind() for program in reversed(self.programs)]
        self._table = np.array([call.words for call in self._calls], np.int64)
        lead = dispatch.lead.bind(pool.board, address_of(self._table), len(self._calls), address_of(self.arenas))
        self.lead = Program([lead])


class Pool:
    """`size` workers: the calling thread, which is worker 0, and threads of the pool's own."""

    entered: ClassVar[list["Pool"]] = []  # those that are in a `with` block, and so have the cores

    def __init__(self, threads: int, name: str = "worker") -> None:
        self.size = threads
        dispatch.watch.compile()  # also for one worker, so that a later run with more has nothing to compile
        glances = GLANCES if 1 < threads <= usable_cores() else FEW_GLANCES
        self.board = dispatch.new_board(threads, usable_cores())
        self._inboxes = [Channel(self.board, worker, glances) for worker in range(1, threads)]
        self._outboxes = [Channel(self.board, 0, glances) for _ in range(1, threads)]
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), name=f"{name}-{worker}", daemon=True)
            for worker in range(1, threads)
        ]

    def __enter__(self) -> Self:
        self.start()
        self.entered.append(self)
        self._blas_limit = contextlib.ExitStack()
        self._blas_limit.enter_context(serial_blas())
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self.entered.remove(self)
        self._blas_limit.close()

    def start(self) -> None:
        for started, thread in enumerate(self._threads):
            try:
                thread.start()
            except RuntimeError:
                del self._threads[started:]
                self.stop()
                raise RunError(
                    f"the system allowed only {started + 1} of {self.size} threads; give fewer --threads, "
                    "or raise the limits on processes and memory (ulimit -u, ulimit -v)"
                ) from None

    def stop(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            thread.join()

    def run(self, jobs: Jobs, name: str = "") -> None:
        """Run each of the jobs once. No worker needs the GIL for it, unless it has gone to sleep."""
        self.wake(self.size if jobs.with_arenas else len(jobs.programs))
        jobs.lead()

    def wake(self, workers: int) -> None:
        for inbox in self._inboxes[: max(0, workers - 1)]:
            inbox.wanted = True
            if not inbox.watching:
                inbox.watching = True  # once is enough
                inbox.put(WAKE)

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

    @serial_accelerate()
    def _serve(self, worker: int) -> None:
        while work := self._inboxes[worker - 1].get():
            if work is not WAKE:
                work(worker)
                self._outboxes[worker - 1].put(None)
