"""Run under mpiexec by test_mpi.py: square some numbers as a team, with the mishap that the argument names."""

import os
import signal
import sys

import numpy as np

from tensorlite.errors import TensorliteError
from tensorlite.parallel.opening import open_team


def main(mishap):
    with open_team(2) as team:

        def strike(name):
            if mishap == name and team.rank == team.ranks - 1:
                raise OSError("the disk is on fire")

        def square(index, step, rows):
            strike("in-task")
            if mishap.startswith("SIG") and team.rank == team.ranks - 1:
                os.kill(os.getpid(), getattr(signal, mishap))
            squares[index], owners[index] = (rows[index] * scale) ** 2 + step, team.rank

        def squaring(items, step, rows):
            team.pool.map(lambda worker, index: square(index, step, rows), items)

        scale, squares, owners = np.zeros(2), np.zeros((5, 2)), np.zeros((5, 1), np.int64)
        task = team.register(squaring, shared=[scale, np.zeros(0)], results=[squares, owners, np.zeros((5, 0))])
        strike("before-agreeing")
        facts = {"data": "letters", "settings": {"lr": 0.1, "seed": team.rank if mishap == "differ" else 0}}
        unlike = team.agree(facts, {"NumPy": f"2.{team.rank}", "Numba": "0.62"})
        assert unlike == ["NumPy: rank 0 has 2.0 and rank 1 has 2.1"] * (team.ranks > 1), unlike
        strike("after-agreeing")
        if team.rank:
            return team.serve()
        scale[:] = 1, 10
        for count in (5, 1):
            team.run(task, count, count * 1000, np.arange(1, count + 1))
            print(squares[:count].tolist(), owners[:count, 0].tolist(), team.stop_signal, flush=True)


try:
    main(sys.argv[1])
except TensorliteError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
