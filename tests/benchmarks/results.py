"""`runs` and `report` on a database with a million step rows, and `runs --group` on 1,000 runs."""

import functools
import os
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tensorlite.store.metrics import Metrics
from tensorlite.training.config import Config
from tests.benchmarks.timing import interleaved, seconds

LAYERS = [f"{layer}.{part}" for layer in ("c1", "c2", "c3", "fc1", "fc2", "fc3") for part in ("weight", "bias")]


def fill(out, steps, **settings):
    """Made-up rows at the trainer's default intervals, for one run on data the size of EMNIST Letters."""
    random = np.random.default_rng(0)
    with Metrics(out) as metrics:
        metrics.start(
            Config.of(**settings).as_json(), model="letters", dataset="made-up", classes=string.ascii_lowercase
        )
        for step, noise in enumerate(random.random(steps).tolist(), 1):
            scores = {"step": step, "loss": (3 + noise) / step**0.3, "accuracy": 1 - step**-0.2}
            timing = {"step_ms": 4 + noise, "elapsed_s": step / 200, "cpu_s": step / 100}
            metrics.log("steps", [{"epoch": step // 1950, "lr": 0.01, "batch_size": 64, **scores, **timing}])
            if step % 200 == 0:
                metrics.log("evaluations", [{"split": "test-sample", "count": 1040, **scores}])
                arrays = {name: random.random(4) for name in LAYERS}
                metrics.log_layers(step, arrays, arrays)
            if step % 1950 == 0 or step == steps:
                metrics.log("evaluations", [{"split": "test", "count": 20800, **scores}])
                metrics.log_confusion(step, "test", random.poisson(1 + 750 * np.eye(26)), string.ascii_lowercase)


def grouping(runs: int = 1000, steps: int = 400, rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as out:
        for index in range(runs):
            fill(out, steps, lr=0.001 * (1 + index // 5), seed=index % 5)
        line = [sys.executable, "-m", "tensorlite", "runs", "--group", "--out", out]
        taken = []
        for _ in range(rounds):
            before = sum(os.times()[2:4])
            subprocess.run(line, check=True, capture_output=True)
            taken.append(sum(os.times()[2:4]) - before)
        print(f"{runs:,} runs of {steps} steps: tensorlite runs --group takes {np.median(taken):.2f} s of CPU")


def run(steps: int = 1_000_000, rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as out:
        fill(out, steps)

        def command(words):
            line = [sys.executable, "-m", "tensorlite", *words.split(), "--out", out]
            return seconds(lambda: subprocess.run(line, check=True, capture_output=True))

        times = interleaved(
            {words: functools.partial(command, words) for words in ("runs", "runs 1", "report")}, rounds
        )
        print(f"{steps:,} step rows; the report has no state to draw mistakes from")
        for words, taken in times.items():
            print(f"  tensorlite {words:8} {taken:5.2f} s")
        print(f"  the page has {Path(out, 'report.html').stat().st_size / 1e6:.2f} MB")
    grouping(rounds=rounds)
