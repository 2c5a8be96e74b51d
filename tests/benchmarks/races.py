"""The options in docs/strategies.md: the fitness of the pass, and the batch test on samples, each beside its default.

One epoch of the letter model on 12,480 rows of EMNIST Letters, on one thread, scored on a holdout of 5,200.
"""

import contextlib
import sqlite3
import tempfile
import time
from pathlib import Path

import tensorlite as tl

COMMON = {"genetic": True, "limit": 12_480, "holdout": 5200, "epochs": 1, "eval_every": 0, "threads": 1, "quiet": True}
FITNESS = [{"fitness": fitness, "inner_steps": 4, "lr": rate} for rate in (0.1, 3.0) for fitness in ("other", "pass")]
GROWTH = [
    {"batch_test": test, "batch_theta": theta, "adaptive_batch": True, "batch_patience": 0, "batch_size": 32, "lr": 0.1}
    for theta in (0.9, 1.2)
    for test in ("shards", "samples")
]


def outcome(**settings):
    """The holdout's accuracy, the largest batch, and the run's CPU time."""
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        result = tl.fit(out=out, **COMMON | settings)
        seconds = time.process_time() - start
        if result.synthetic:
            raise SystemExit("This needs EMNIST Letters: run `tensorlite data download`, or set TENSORLITE_DATA.")
        with contextlib.closing(sqlite3.connect(Path(out, "metrics.sqlite3"))) as database:
            (largest,) = database.execute("select max(batch_size) from steps").fetchone()
    return f"{result.accuracy:.1%} (batch {largest}, {seconds:.1f} s)"


def run(cases=(*FITNESS, *GROWTH), seeds=(0, 1)) -> None:
    print("By seed: the holdout's accuracy, the largest batch and the CPU time. A first run also compiles kernels.")
    for settings in cases:
        print(settings, *(outcome(seed=seed, **settings) for seed in seeds), sep="  ", flush=True)
