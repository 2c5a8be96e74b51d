"""What a second thread gains with four shards and with one; and what the serial share predicts for more cores."""

import statistics
import tempfile
import time
from functools import partial
from unittest import mock

import numpy as np

import tensorlite as tl
from tensorlite.cpu.runtime.kernels import LEAST_SHARE, Place, Program, address_of, run_calls
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.training.listeners.recording import Logger
from tests import twins
from tests.benchmarks.steps import emnist
from tests.benchmarks.timing import interleaved, seconds

CASES = [("letters", 4), ("letters", 1), ("batch_norm", 1)]


def steps(name, shards, threads, count=50):
    """The median milliseconds of a step of 64, and of its phases; and the tables of its shards."""
    spent, marks, tables, pool_run, log = {}, [], {}, Pool.run, Logger.__call__

    def timed_run(pool, jobs, phase):
        spent[phase], tables[phase] = seconds(lambda: pool_run(pool, jobs)), jobs
        if len(marks) == count - 1 and phase == "computing shards" and threads == 1:
            tables["calls"] = call_times(jobs.programs[0], int(jobs.arenas[0]))

    def mark(logger, run):
        marks.append({**spent, "now": time.perf_counter()})
        log(logger, run)

    data = (emnist().train.images[: 64 * 60], emnist().train.labels[: 64 * 60])
    with (
        mock.patch.object(Pool, "run", timed_run),
        mock.patch.object(Logger, "__call__", mark),
        tempfile.TemporaryDirectory() as out,
    ):
        settings = {"adam": True, "steps": count, "shards": shards, "threads": threads, "out": out, "quiet": True}
        tl.fit(twins.NETWORKS[name](tl.nn), data, **settings)
    phases = {phase: 1000 * statistics.median(one[phase] for one in marks) for phase in spent}
    return 1000 * statistics.median(np.diff([one["now"] for one in marks])), phases, tables.get("calls")


def call_times(program, arena, memories=()):
    """(seconds, the most parts that it can be cut into) for each call of a table, and of the tables within it."""

    def start(memory):
        if isinstance(memory, Place):
            return (arena if memory.memory < 0 else memories[memory.memory]) + memory.offset
        return memory if isinstance(memory, int) else address_of(memory)

    found = []
    for call in program.calls:
        if call.words[0] == run_calls.compile():
            inner, starts = call.owners if isinstance(call.owners[0], Program) else call.owners[0]
            found += call_times(inner, arena, [*map(start, starts)])
        else:
            parts = min(call.sharing.units, call.sharing.cycles // LEAST_SHARE) if call.sharing else 1
            found.append((seconds(partial(Program([call]), *memories, arena=arena)), max(1, parts)))
    return found


def run():
    for name, shards in CASES:
        times = interleaved({n: lambda n=n: steps(name, shards, n)[0] for n in (1, 2)}, 3)  # noqa: B023
        print(
            f"{name}, {shards} shard(s): {times[1]:.2f} ms, two threads {times[2]:.2f} ms: {times[1] / times[2]:.2f}×"
        )
        total, phases, calls = steps(name, shards, 1)
        master = total - sum(phases.values())

        def predicted(cores, total=total, phases=phases, calls=calls, master=master, shards=shards):
            share = sum(own / min(parts, max(1, cores // shards)) for own, parts in calls) / sum(
                own for own, _ in calls
            )
            in_shards = phases["computing shards"] * share / min(cores, shards)
            return total / (master + in_shards + (sum(phases.values()) - phases["computing shards"]) / cores)

        whole = sum(own for own, parts in calls if parts == 1) / sum(own for own, _ in calls)
        print(f"  master {master / total:.1%} of a step; calls that cannot be cut {whole:.1%} of a shard")
        print("  predicted: " + ", ".join(f"{predicted(cores):.1f}× on {cores} cores" for cores in (2, 8, 16)))
