"""Whole Adam steps of life-size jobs on two threads: through `tl.fit` and in a plain loop, beside tuned PyTorch.

Each contender is a process of its own, and they take turns. $JOBS and $WAYS may name some of them.
"""

import contextlib
import importlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks import jobs
from tests.benchmarks.timing import interleaved

ROUNDS, ROUND_S, THREADS = 7, 0.25, 2


def peak_mb():
    """Not `ru_maxrss`, which a process inherits."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10


def taking_turns(pipe):
    """Call it after each step. It waits for a round, times the steps but the first, and is True when told to end."""
    times = []

    def after_step():
        times.append(time.perf_counter())
        if len(times) < 3 or times[-1] - times[0] < ROUND_S:
            return False
        pipe.send((1000 * float(np.median(np.diff(times))), peak_mb()))
        times.clear()
        return not pipe.recv()

    return after_step


def loop(torch, net, x, y, loss, done):
    x, y, options = torch.from_numpy(x), torch.from_numpy(y), {}
    if torch.__name__ == "torch":
        importlib.import_module("tests.benchmarks.peer")  # whose malloc keeps its pages
        options = {"fused": True}
        if x.ndim == 4:
            net, x = net.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), **options)
    while True:
        optimizer.zero_grad()
        (value := loss(net(x), y)).backward()
        optimizer.step()
        value.item()
        if done():
            return


def fit(tl, net, x, y, loss, done):
    """The clock is a callback, so the model is also traced at every step."""
    rows = tuple(np.concatenate([part] * min(200, max(8, 2**22 // x.size))) for part in (x, y))
    with tempfile.TemporaryDirectory() as out:
        tl.fit(
            net, (rows, (x, y)), loss=loss, adam=True, batch_size=len(x), epochs=0, eval_every=0, defer_validation=True,
            threads=THREADS, callbacks=[lambda at: done() and at.stop()], out=out, quiet=True,
        )  # fmt: skip


def contend(name, way, pipe):
    library = importlib.import_module("torch" if way == "torch" else "tensorlite")
    library.set_num_threads(THREADS)
    parts = (jobs.JOBS | jobs.UNSEEN)[name](library, library.nn, library.nn.functional)
    (fit if way == "fit" else loop)(library, *parts, taking_turns(pipe))


def race(contender, name, ways):
    """Each way's median milliseconds a step, and its peak memory in MB."""
    context, peaks, measures = multiprocessing.get_context("spawn"), {}, {}
    with contextlib.ExitStack() as stack:
        for way in ways:
            pipe, theirs = context.Pipe()
            (process := context.Process(target=contender, args=(name, way, theirs))).start()
            stack.callback(process.join)
            theirs.close()
            pipe.recv()
            stack.callback(pipe.send, False)

            def one_round(way=way, pipe=pipe):
                time.sleep(0.03)  # for the last one's threads to fall asleep
                pipe.send(True)
                step_ms, peaks[way] = pipe.recv()
                return step_ms

            measures[way] = one_round
        return interleaved(measures, ROUNDS), peaks


def gigaflop(name):
    """The arithmetic of a step's products, by their definitions."""
    import tensorlite as tl
    from tensorlite.parallel.network import Network

    net, x, y, loss = (jobs.JOBS | jobs.UNSEEN)[name](tl, tl.nn, tl.nn.functional)
    return 2e-9 * sum(row.multiply_adds for row in Network(net, loss).plan(x, y).rows)


def peak_rate():
    """GFLOP/s: the best that BLAS reaches on both cores."""
    a, times = np.ones((2048, 2048), np.float32), []
    for _ in range(20):
        start = time.perf_counter()
        a @ a
        times.append(time.perf_counter() - start)
    return 2e-9 * 2048**3 / min(times)


def named(variable, names):
    return [name for name in names if name in os.environ.get(variable, name).split(",")]


def run():
    ways, peak = named("WAYS", ["fit", "loop"]), peak_rate()
    print(f"the CPU's measured peak: {peak:.0f} GFLOP/s")
    for title, names in (("tuned on", named("JOBS", jobs.JOBS)), ("written afterwards", named("JOBS", jobs.UNSEEN))):
        ratios = {way: [] for way in ways}
        for name in names:
            (times, peaks), line = race(contend, name, ["torch", *ways]), ""
            for way in ways:
                ratios[way].append(times["torch"] / times[way])
                line += f"; {way} {ratios[way][-1]:.2f}× {peaks[way]:4} MB"
            share = 1000 * gigaflop(name) / times[ways[0]] / peak
            print(
                f"{name:<17} PyTorch {times['torch']:7.2f} ms {peaks['torch']:4} MB{line}; {share:.0%} of peak",
                flush=True,
            )
        for way, own in ratios.items() if names else ():
            print(f"{title}, {way}: geometric mean {statistics.geometric_mean(own):.2f}×, least {min(own):.2f}×")
