"""The serial share of a step and the time that the GIL is held, on one thread, and the scaling that they predict."""

import math
import statistics
import tempfile
import time
from collections import Counter
from unittest import mock

import tensorlite as tl
from tensorlite.cpu.runtime import kernels as compiler
from tensorlite.parallel.threads import Pool
from tensorlite.training.listeners.recording import Logger
from tests.benchmarks.steps import emnist


def step_parts(batch_size, steps):
    """Median milliseconds a step: in all, in the two phases that workers share, and in kernels, without the GIL."""
    spent, marks, entry, pool_run, log = Counter(), [], compiler.ENTRY, Pool.run, Logger.__call__

    def timed(name, function, *arguments):
        start, result = time.perf_counter(), function(*arguments)
        spent[name] += time.perf_counter() - start
        return result

    def timed_entry(address):
        function = entry(address)
        return lambda *arguments: timed("kernels", function, *arguments)

    def mark(logger, run):
        marks.append({**spent, "all": time.perf_counter()})
        log(logger, run)

    with (
        mock.patch.object(compiler, "ENTRY", timed_entry),
        mock.patch.object(Pool, "run", lambda *given: timed(given[2], pool_run, *given)),
        mock.patch.object(Logger, "__call__", mark),
        tempfile.TemporaryDirectory() as out,
    ):
        tl.fit("letters", emnist(), adam=True, batch_size=batch_size, steps=steps, threads=1, out=out, quiet=True)
    ms = [{name: 1000 * (after[name] - before[name]) for name in before} for before, after in zip(marks, marks[1:])]  # noqa: B905, RUF007
    shards, update = (
        statistics.median(step[name] for step in ms) for name in ("computing shards", "reducing and updating")
    )
    serial = statistics.median(step["all"] - step["computing shards"] - step["reducing and updating"] for step in ms)
    return shards, update, serial, statistics.median(step["all"] - step["kernels"] for step in ms)


def run():
    for batch_size, steps in ((64, 200), (512, 40), (2048, 12)):
        shards_ms, update_ms, serial_ms, gil_ms = step_parts(batch_size, steps)
        total, shards = shards_ms + update_ms + serial_ms, min(32, batch_size // 16)
        print(
            f"batch {batch_size}, {shards} shards: {total:.1f} ms a step; serial {serial_ms:.2f} ms "
            f"({serial_ms / total:.1%}), GIL held {gil_ms:.2f} ms ({gil_ms / total:.1%})"
        )
        for cores in (4, 8, 16, 32):
            if cores <= shards:  # as if no work under the GIL ever overlapped with another worker's kernels
                in_kernels = (total - gil_ms) * math.ceil(shards / cores) / shards
                print(f"  predicted on {cores} cores: {total / (gil_ms + in_kernels):.1f}×")
