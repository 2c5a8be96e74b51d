"""The workers of a run: the threads of this process and, under `mpiexec`, those of the other ranks.

Every rank registers the same tasks in the same order. Rank 0 then runs them, while the others `serve`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensorlite.cpu.runtime.pool import Pool

Work = Callable[[range, int, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class TeamTask:
    """Work that comes in numbered items, each of which may run on any thread of any rank.

    `function(items, step, rows)` does one rank's items. It may read the `shared` arrays, which rank 0 sends to the
    others first, and fills those rows of each of the `results`, which rank 0 gathers afterwards. All are C-contiguous.
    """

    function: Work
    shared: Sequence[np.ndarray]
    results: Sequence[np.ndarray]


class Team:
    """The threads of one process. `mpi.Ranks` is the same over several processes."""

    rank = 0
    ranks = 1
    stop_signal = 0  # a signal that another rank received, for rank 0 to act on

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.tasks: list[TeamTask] = []

    def register(
        self, function: Work, shared: Sequence[np.ndarray] = (), results: Sequence[np.ndarray] = ()
    ) -> TeamTask:
        """Make a task known, on every rank, before rank 0 runs it."""
        self.tasks.append(TeamTask(function, shared, results))
        return self.tasks[-1]

    def run(self, task: TeamTask, count: int, step: int, rows: np.ndarray) -> None:
        """Do items 0 to `count` - 1 of a task. `step` and the batch's int64 `rows` are handed to each."""
        task.function(range(count), step, rows)

    def agree(self, facts: Mapping[str, object], wishes: Mapping[str, object] | None = None) -> list[str]:
        """Raise on every rank unless all were given the same facts (by name: "data", "model", ...).

        Return a clause for each of the `wishes` in which they differ.
        """
        return []

    def serve(self) -> None:
        """On the ranks other than 0: do their share of each task, until rank 0 leaves the team."""
