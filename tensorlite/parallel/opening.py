"""Starting a team: of threads or, under a launcher, of MPI ranks."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorlite.cpu.runtime.cores import usable_cores
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.parallel.launcher import launched_as
from tensorlite.parallel.team import Team


@contextmanager
def open_team(threads: int | None = None) -> Iterator[Team]:
    """Start the workers: `threads` in each rank, by default its share of the machine's usable cores."""
    if launched_as()[1] > 1:
        from tensorlite.parallel.mpi import open_ranks

        with open_ranks(threads) as ranks:
            yield ranks
    else:
        with Pool(threads or usable_cores()) as pool:
            yield Team(pool)


@contextmanager
def failing_together() -> Iterator[None]:
    """For what comes before `open_team`: a rank that just left would keep the others waiting for ever."""
    try:
        yield
    except Exception:
        with open_team(1):
            raise
