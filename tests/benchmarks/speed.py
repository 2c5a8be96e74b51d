"""The letter model beside PyTorch: training, evaluating and starting; and our scaling and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import tensorlite as tl
from tests.benchmarks.steps import compare_steps, emnist, peer_process
from tests.benchmarks.timing import interleaved, seconds


def command(out, *flags):
    return [sys.executable, "-m", "tensorlite", "train", "--adam", "--threads", "2", "--out", out, *flags]


def first_step_s(arguments, **environment):
    start = time.perf_counter()
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, env=os.environ | environment, text=True) as process:
        reached = any(line.startswith("step 1") for line in process.stderr)
        elapsed = time.perf_counter() - start
        process.kill()
    assert reached, f"{arguments} took no step"
    return elapsed


def peak_megabytes(arguments):
    """Measured from a small process in between, since a child's peak starts from its parent's size."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def run():
    test = emnist().test
    with tempfile.TemporaryDirectory() as out:
        whole_peer = partial(
            subprocess.run, [sys.executable, "-m", "tests.benchmarks.peer", "30"], capture_output=True, check=True
        )
        cold = {
            "ours": lambda: first_step_s(command(out), NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=out)),
            "peer": partial(seconds, whole_peer),
        }
        report("first step with no kernel cached, against the peer's whole run of 30 steps", interleaved(cold, 1))
        print(f"peak memory over an epoch: {peak_megabytes(command(out, '--epochs', '1')):.0f} MB")
        with peer_process() as ask:
            cases = [("letters", 64, 1), ("letters", 64, 2), ("letters", 256, 2)]
            ours = compare_steps(ask, cases, rounds=5)
            print(f"2 threads against our own 1: {ours[cases[0]] / ours[cases[1]]:.2f}×")
            predictor = tl.load(f"{out}/2", threads=2)
            evaluate = partial(seconds, lambda: (predictor.logits(test.images).argmax(1) == test.labels).mean())
            setup = ask("fastest_evaluation", 2)
            times = interleaved({"ours": evaluate, "peer": partial(ask, "evaluate_s", 2, *setup)})
            report("evaluating the test split", times)
        peer = [sys.executable, "-m", "tests.benchmarks.peer"]
        times = interleaved({"ours": partial(first_step_s, command(out)), "peer": partial(first_step_s, peer)}, 3)
        report("command to first step", times)


def report(what, times):
    print(f"{what}: {times['ours']:.2f} s, PyTorch {times['peer']:.2f} s: {times['peer'] / times['ours']:.2f}×")
