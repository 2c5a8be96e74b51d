"""What ranks exchange in a step of the letter model, how long it takes, and the batch at which machines would pay.

Two ranks on this machine are timed, through shared memory and through TCP on the loopback. The rest is a prediction.
"""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from tensorlite.parallel.opening import open_team
from tensorlite.robust.matrix import Matrix
from tests.benchmarks.aggregation import letters_strategy, median_seconds
from tests.parallel.test_mpi import LOOPBACK, find_mpiexec

PARAMETERS, SHARDS, BATCH, CORES = 137_178, 4, 64, 2
ROW_BYTES = 4 * PARAMETERS
STEP_BYTES = 32 + 8 * BATCH + ROW_BYTES + 2 * 16 + SHARDS // 2 * (ROW_BYTES + 8)  # order, rows, weights, status, shards
LATENCY_SECONDS = 50e-6  # assumed for one message between machines


def exchange(calls):
    """On every rank: a step's messages with no work between them."""
    with open_team(1) as team:
        results = [np.ones((SHARDS, PARAMETERS), np.float32), np.ones((SHARDS, 2), np.float32)]
        task = team.register(lambda *_: None, [np.ones(PARAMETERS, np.float32)], results)
        team.agree({})
        if team.rank:
            return team.serve()
        print(median_seconds(partial(team.run, task, SHARDS, 0, np.arange(BATCH)), calls))


def exchange_seconds(calls, **variables):
    command = [find_mpiexec(), "-n", "2", sys.executable, "-m", __name__, str(calls)]
    environment = os.environ | LOOPBACK | variables
    return float(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2], timeout=120))


def work_seconds(calls):
    """One core's time for an image's gradient, and for adding a shard's row into the mean."""
    with open_team(1) as team:
        shards = letters_strategy(team).shards
        image = median_seconds(partial(shards.compute, np.arange(BATCH), 0), calls) / BATCH
        matrix = Matrix(np.ones((128, PARAMETERS), np.float32), shards.gradient, team.pool)
        return image, median_seconds(partial(matrix.mean_of, np.arange(128)), calls) / 128


def break_even(machines, bytes_per_second, image_seconds, row_seconds):
    """The batch that `machines` finish as soon as one does, each of their cores taking one shard."""
    hops, remote_shards = math.log2(machines), CORES * (machines - 1)
    talking = (hops + remote_shards) * ROW_BYTES / bytes_per_second + 6 * hops * LATENCY_SECONDS
    overhead = talking + remote_shards * row_seconds / CORES
    return max(CORES * machines, math.ceil(overhead / (image_seconds / CORES * (1 - 1 / machines))))


def run(calls=200) -> None:
    if not find_mpiexec():
        return print("MPI is not installed: pip install mpi4py mpich")
    shared, tcp = exchange_seconds(calls), exchange_seconds(calls, MPIR_CVAR_NOLOCAL="1")
    image, row = work_seconds(calls // 10)
    print(f"2 ranks, {SHARDS} shards: {STEP_BYTES:,} bytes a step")
    print(f"  {shared * 1e3:.2f} ms through shared memory, {tcp * 1e3:.2f} ms through TCP on the loopback")
    print(f"  one core takes {image * 1e6:.0f} µs for an image's gradient, and {row * 1e6:.0f} µs to add a row")
    print(f"Predicted batch size above which machines of {CORES} such cores beat one")
    links = {
        "1 Gb/s": 1e9 / 8,
        "10 Gb/s": 1e10 / 8,
        f"the loopback's {8 * STEP_BYTES / tcp / 1e9:.0f} Gb/s": STEP_BYTES / tcp,
    }
    for link, speed in links.items():
        sizes = [f"{machines} machines: {break_even(machines, speed, image, row):6,}" for machines in (8, 64)]
        print(f"  {link:24} {'   '.join(sizes)}")


if __name__ == "__main__":
    exchange(int(sys.argv[1]))
