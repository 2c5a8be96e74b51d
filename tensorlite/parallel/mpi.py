"""A team that spans the ranks of an MPI job. Everything travels as raw buffers; nothing is unpickled.

For each task rank 0 sends an order, the batch's rows and the shared arrays. Every rank does a run of consecutive
items, all of them say whether that went well, and rank 0 gathers the rows of the results.
"""

import json
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from tensorlite.cpu.runtime.cores import Allowance, allowance
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import RunError, TensorliteError, UsageError
from tensorlite.parallel.launcher import launched_as, stop_signals
from tensorlite.parallel.team import Team, TeamTask
from tensorlite.version import __version__

DISMISSED = -1  # in place of a task's number
SPIN_SECONDS, LONGEST_NAP_SECONDS = 0.0002, 0.005


class Ranks(Team):
    """One rank's view of the job."""

    def __init__(self, pool: Pool, mpi: Any) -> None:
        super().__init__(pool)
        self.mpi, self.world = mpi, mpi.COMM_WORLD
        self.rank, self.ranks = self.world.rank, self.world.size
        self.order = np.zeros(4, np.int64)  # task, items, step, rows in the batch
        self.own_signal = 0
        self.agreed = self.dismissed = False
        self.talking = False  # an exchange is half done, so the others cannot be told anything

    def agree(self, facts: Mapping[str, object], wishes: Mapping[str, object] | None = None) -> list[str]:
        reports = self._meet({"facts": {"version of tensorlite": __version__, **facts}, "wishes": wishes or {}})
        for rank, report in enumerate(reports):
            if "failure" in report:
                raise UsageError(f"rank {rank} could not start: {report['failure']}")
            for name, wanted in reports[0]["facts"].items():
                if (found := report["facts"].get(name)) != wanted:
                    raise UsageError(
                        f"the ranks differ in their {name}: {_contrast(wanted, found, rank)}; "
                        "give every machine the same files, settings and installation"
                    )
        self.dismissed = False
        differing = {
            name: f"{name}: {_contrast(wanted, found, rank)}"
            for rank, report in reversed(list(enumerate(reports)))
            for name, wanted in reports[0]["wishes"].items()
            if (found := report["wishes"].get(name)) != wanted
        }
        return list(differing.values())

    def run(self, task: TeamTask, count: int, step: int, rows: np.ndarray) -> None:
        self._pass_order(self.tasks.index(task), count, step, len(rows))
        self._work(task, count, step, np.ascontiguousarray(rows, np.int64))

    def serve(self) -> None:
        while self.rank and self._pass_order():
            number, count, step, row_count = self.order.tolist()
            self._work(self.tasks[number], count, step, np.empty(row_count, np.int64))

    def leave(self, error: BaseException | None) -> None:
        """Part with the other ranks, whatever they are waiting for, so that none of them hangs."""
        if self.talking:
            self._abort(error)
        if not self.agreed:
            self._meet({"failure": _describe(error)})
        if not self.dismissed and self._pass_order(DISMISSED, 0, 0, 0):
            self._abort(error)  # rank 0 has work for a rank that cannot do it

    def _meet(self, report: dict[str, Any]) -> list[Any]:
        """The first exchange of a job. Until it is found to have gone well, no rank expects orders."""
        self.talking = True
        texts = self._exchange(json.dumps(report, default=str))
        self.talking, self.agreed, self.dismissed = False, True, True
        return [json.loads(text) for text in texts]

    def _pass_order(self, *order: int) -> bool:
        """Send rank 0's order to everyone, and tell whether it names a task."""
        self.talking = True
        self.order[:] = order or 0
        _wait(self.world.Ibcast(self.order))
        self.dismissed = bool(self.order[0] == DISMISSED)
        self.talking = not self.dismissed
        return self.talking

    def _work(self, task: TeamTask, count: int, step: int, rows: np.ndarray) -> None:
        for array in (rows, *task.shared):
            if array.size:
                self.world.Bcast(array)
        # Rounding down gives rank 0, which has other duties, the smallest share. It is never none, since the state that
        # is saved is that of rank 0's model.
        bounds = np.minimum(np.arange(self.ranks + 1) * max(count, self.ranks) // self.ranks, count)
        error = None
        try:
            task.function(range(bounds[self.rank], bounds[self.rank + 1]), step, rows)
        except Exception as caught:
            error = caught
        failures = self._exchange(_describe(error) if error else "")
        if not any(failures):
            self._gather(task, bounds)
        self.talking = False
        if self.rank == 0 and any(failures):
            rank = next(rank for rank, failure in enumerate(failures) if failure)
            raise error or RunError(f"rank {rank} failed: {failures[rank]}")

    def _gather(self, task: TeamTask, bounds: np.ndarray) -> None:
        for matrix in (matrix for matrix in task.results if matrix.size):
            if self.rank:
                self.world.Gatherv(matrix[bounds[self.rank] : bounds[self.rank + 1]], None)
            else:
                starts = bounds * matrix[0].size
                self.world.Gatherv(self.mpi.IN_PLACE, [matrix, (np.diff(starts), starts[:-1])])

    def _exchange(self, text: str) -> list[str]:
        """Every rank's text. The signals that they received travel with it."""
        own = text.encode(errors="backslashreplace")
        status, statuses = np.array([len(own), self.own_signal], np.int64), np.empty((self.ranks, 2), np.int64)
        _wait(self.world.Iallgather(status, statuses))
        self.stop_signal = int(statuses[:, 1].max())
        lengths = statuses[:, 0].tolist()
        return _gather_texts(self.world, own, lengths) if any(lengths) else [""] * self.ranks

    def _abort(self, error: BaseException | None) -> NoReturn:
        print(f"Rank {self.rank} ends the job: {_describe(error)}", file=sys.stderr, flush=True)
        self.world.Abort(RunError.exit_code)
        raise SystemExit(RunError.exit_code)


@contextmanager
def open_ranks(threads: int | None) -> Iterator[Ranks]:
    """Join the job. Rank 0 reports whatever goes wrong on any rank, and its exit code is the job's."""
    mpi = _start_mpi()
    share = _share_of_cores(mpi)  # every rank takes part, whatever its `threads`
    with Pool(threads or share) as pool:
        team = Ranks(pool, mpi)
        if team.rank:
            for number in stop_signals():  # stay until rank 0 has finished the step and saved
                signal.signal(number, lambda number, _: setattr(team, "own_signal", number))
        try:
            yield team
        except BaseException as error:
            team.leave(error)
            if team.rank:
                raise SystemExit(0) from error
            raise
        team.leave(None)


def _share_of_cores(mpi: Any) -> int:
    """The ranks of a machine compare their affinities and quotas, since they may have one each or share them."""
    machine, own = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED), allowance()
    text, lengths = json.dumps(own).encode(), np.empty(machine.size, np.int64)
    machine.Allgather(np.array([len(text)], np.int64), lengths)
    everyone = [Allowance(*json.loads(each)) for each in _gather_texts(machine, text, lengths.tolist())]
    machine.Free()
    return own.share(everyone)


def _gather_texts(communicator: Any, own: bytes, lengths: list[int]) -> list[str]:
    joined = np.empty(sum(lengths), np.uint8)
    communicator.Allgatherv(np.frombuffer(own, np.uint8), [joined, lengths])
    return [piece.tobytes().decode() for piece in np.split(joined, np.cumsum(lengths[:-1], dtype=int))]


def _start_mpi() -> Any:
    ranks = launched_as()[1]
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second where it finds no MPI library
        raise UsageError(
            f"this is one of {ranks} MPI ranks, but mpi4py cannot be loaded ({str(error).splitlines()[0]}); "
            'run `pip install ".[mpi]"` in the clone, or start one process without mpiexec'
        ) from None
    if MPI.COMM_WORLD.size != ranks:
        raise UsageError(
            f"the launcher started {ranks} ranks but MPI sees {MPI.COMM_WORLD.size}; "
            f"use the mpiexec that belongs to {MPI.get_vendor()[0]}, which mpi4py loaded"
        )
    return MPI


def _wait(request: Any) -> None:
    """MPI's own wait spins, taking a core from whoever is being waited for. Nap for a 20th of the time so far."""
    start = time.perf_counter()
    while not request.Test():
        if (waited := time.perf_counter() - start) > SPIN_SECONDS:
            time.sleep(min(waited / 20, LONGEST_NAP_SECONDS))


def _describe(error: BaseException | None) -> str:
    if error is None:
        return "it left early"
    return str(error) if isinstance(error, TensorliteError) else f"{type(error).__name__}: {error}"


def _contrast(wanted: object, found: object, rank: int) -> str:
    """What rank 0 has against what `rank` has; of two dicts, only the entries that differ."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        keys = [key for key in wanted | found if wanted.get(key) != found.get(key)]
        wanted, found = ({key: side.get(key) for key in keys} for side in (wanted, found))
    return f"rank 0 has {wanted} and rank {rank} has {found}"
