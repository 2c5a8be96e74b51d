"""Where a run's time goes: `--profile` sums it by op and by phase, and `--trace` writes each worker's spans."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.compiler.plan import describe_slow
from tensorlite.cpu.runtime.pool import Jobs
from tensorlite.errors import UsageError
from tensorlite.training.run import Run

Listener = Callable[[Run], None]
MOST_SPANS = 500_000  # a trace stops here, at about 50 MB
LISTENER_PHASES = {
    "Logger": "logging",
    "Evaluator": "validating",
    "Saver": "saving",
    "Meter": "progress",
    "Callbacks": "callbacks",
}


class Profile:
    """Stands in for the pool's `map` and `run` and for the listeners, and times what passes through."""

    def __init__(self, run: Run) -> None:
        self.run, self.pool = run, run.job.team.pool
        self.map = self.pool.map
        self.began, self.first_step = time.perf_counter(), run.position.step
        self.listening = ""  # the phase of the listener that is running, if one is
        self.thread = threading.local()
        self.spans: list[tuple[int, str, float, float]] = []
        # One counter for each worker, so that none needs a lock.
        self.op_s, self.op_work, self.phase_s = ([Counter[str]() for _ in range(self.pool.size)] for _ in range(3))

    def span(self, worker: int, name: str, start: float, end: float) -> None:
        if self.run.config.trace and len(self.spans) < MOST_SPANS:
            self.spans.append((worker, name, start, end))

    def op(self, name: str, multiply_adds: int, start: float, end: float) -> None:
        self.span(worker := getattr(self.thread, "worker", 0), name, start, end)
        if not self.listening:
            self.op_s[worker].update({name: end - start})
            self.op_work[worker][name] += multiply_adds

    def phase(self, worker: int, name: str, start: float) -> None:
        self.span(worker, name, start, end := time.perf_counter())
        self.phase_s[worker].update({name: end - start})

    def timed_map(self, function: Callable[[int, Any], Any], items: Any, name: str = "") -> list[Any]:
        def timed(worker: int, item: Any) -> Any:
            self.thread.worker = worker
            start, result = time.perf_counter(), function(worker, item)
            if worker or not self.listening:  # worker 0 is the master, whose listener is being timed as a whole
                self.phase(worker, name, start)
            return result

        return self.map(timed, items)

    def timed_run(self, jobs: Jobs, name: str = "") -> None:
        self.timed_map(lambda worker, program: program(arena=jobs.arenas[worker]), jobs.programs, name)

    def listen(self, listener: Listener, run: Run) -> None:
        start, self.listening = time.perf_counter(), LISTENER_PHASES.get(type(listener).__name__, "averaging")
        listener(run)
        self.phase(0, self.listening, start)
        self.listening = ""

    def report(self) -> str:
        steps = max(1, self.run.position.step - self.first_step)
        total_s = (time.perf_counter() - self.began) * self.pool.size
        op_s, work, phase_s = (sum(parts, Counter[str]()) for parts in (self.op_s, self.op_work, self.phase_s))
        phase_s.update({"waiting, and the master's own work": total_s - phase_s.total()})
        width = max(map(len, [*op_s, *phase_s]))

        def line(name: str, seconds: float) -> str:
            rate = f"{2 * work[name] / seconds / 1e9:9.0f}" if work[name] else ""
            return f"{name:<{width}} {1000 * seconds / steps:8.3f} {seconds / total_s:6.1%}{rate}"

        return "\n".join(
            [
                f"Time a step, summed over {self.pool.size} worker(s) and averaged over {steps:,} steps:",
                f"{'phase':<{width}} {'ms':>8} {'share':>6}",
                *(line(*entry) for entry in phase_s.most_common()),
                "",
                f"{'op, within the shards':<{width}} {'ms':>8} {'share':>6}  GFLOP/s",
                *(line(*entry) for entry in op_s.most_common()),
                f"This machine's sgemm reaches {sgemm_gflops():.0f} GFLOP/s a core. Ops are credited with their dense "
                "arithmetic, so those that skip some can pass that.",
                describe_slow(self.run.job.network.slow_ops),
            ]
        )

    def trace(self) -> str:
        """The Chrome trace format, which Perfetto and chrome://tracing open. Times are in microseconds."""
        events = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": worker, "args": {"name": f"worker {worker}"}}
            for worker in range(self.pool.size)
        ]
        for worker, name, start, end in self.spans:
            times = {"ts": round(1e6 * (start - self.began), 1), "dur": round(1e6 * (end - start), 1)}
            events.append({"ph": "X", "name": name, "pid": 0, "tid": worker, **times})
        return json.dumps({"traceEvents": events})


def sgemm_gflops(size: int = 768) -> float:
    """BLAS's best of five products of square float32 matrices, on the one thread that a pool leaves it."""
    matrix, product, times = np.ones((size, size), np.float32), np.empty((size, size), np.float32), []
    for _ in range(5):
        start = time.perf_counter()
        np.matmul(matrix, matrix, out=product)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times) / 1e9


@contextmanager
def profiling(run: Run, listeners: Sequence[Listener], notify: Callable[[str], None]) -> Iterator[Sequence[Listener]]:
    """The listeners to train with. If the settings ask for it, all is timed, and reported after the block."""
    config, network, pool = run.config, run.job.network, run.job.team.pool
    if not config.profile and not config.trace:
        yield listeners
        return
    if config.trace:
        try:
            Path(config.trace).touch()
        except OSError as error:
            raise UsageError(f"--trace cannot write {config.trace}: {error.strerror}; name another file") from None
    profile = Profile(run)
    network.timer = profile.op
    pool.map, pool.run = profile.timed_map, profile.timed_run  # type: ignore[method-assign]
    try:
        yield [partial(profile.listen, listener) for listener in listeners]
    finally:
        del pool.map, pool.run
        network.timer = None
        if config.profile:
            notify(profile.report())
        if config.trace:
            Path(config.trace).write_text(profile.trace())
            notify(f"Wrote {len(profile.spans):,} spans to {config.trace}; open it at ui.perfetto.dev.")
