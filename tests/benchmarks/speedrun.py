"""The recipes `quick` and `record` as whole commands on two threads: test accuracy, and time in PyTorch's epochs.

The unit is 1,950 steps of the letter model in the tuned peer. Its step is timed before and after each command.
All of it takes about 45 minutes.
"""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.steps import emnist

UNIT_STEPS = 1950
SHORTER = ["quick --epochs 1", "quick --epochs 2"]  # for the curve of accuracy against time
RUNS = [*SHORTER, *(f"{recipe} --seed {seed}" for recipe in ("quick", "record") for seed in range(3))]


def peer_step_ms():
    from tests.benchmarks import peer

    return peer.step_ms("letters", 64, 2, "channels-last", seconds=8)


def train(flags):
    """The command's seconds, and its accuracy."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tensorlite", "train", "--threads", "2", "--out", out, "--json", "--config"]
        start = time.perf_counter()
        printed = subprocess.run([*command, *flags.split()], check=True, capture_output=True).stdout
        return time.perf_counter() - start, json.loads(printed)["accuracy"]


def run(runs=RUNS):
    emnist()
    for recipe in {flags.split()[0] for flags in runs}:
        train(f"{recipe} --steps 2")  # fills the caches
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        steps_ms = [peer.submit(peer_step_ms).result()]
        for flags in runs:
            seconds, accuracy = train(flags)
            steps_ms.append(peer.submit(peer_step_ms).result())
            unit = statistics.mean(steps_ms[-2:]) * UNIT_STEPS / 1000
            print(
                f"{flags:<20} {accuracy:.2%} in {seconds:.0f} s: {seconds / unit:.2f} units of {unit:.1f} s", flush=True
            )
