"""Loading: the training split as CSV beside numpy.loadtxt, and a data set ten times EMNIST's size."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np

from tensorlite import datasets
from tests.benchmarks.endurance import resident_mb
from tests.benchmarks.timing import interleaved, seconds
from tests.datasets.forms import idx

ROWS = int(os.environ.get("TENSORLITE_TEST_ROWS", 124_800))
STEPS = int(os.environ.get("TENSORLITE_TEST_STEPS", 400))


def write_csv(path, images, labels):
    cells = np.array([f"{value},".encode() for value in range(256)], "S4")
    with path.open("wb") as file:
        for image, label in zip(images, labels, strict=True):
            file.write(cells[np.append(label, image)].tobytes().replace(b"\0", b"")[:-1] + b"\n")


def write_copies(folder, images, labels, copies):
    folder.mkdir()
    for name, array, times in [
        ("train-images", images, copies),
        ("train-labels", labels, copies),
        ("test-images", images[:260], 1),
        ("test-labels", labels[:260], 1),
    ]:
        content, start = idx(array), 4 + 4 * array.ndim
        with (folder / name).open("wb") as file:
            file.write(content[:4] + (times * len(array)).to_bytes(4, "big") + content[8:start])
            file.writelines([content[start:]] * times)


def first_load(source, cache):
    shutil.rmtree(cache, ignore_errors=True)
    return seconds(lambda: datasets.load(source, training=False))


def train(source, out):
    """A short run's median step in milliseconds, and its peak memory apart from mapped files."""
    command = [sys.executable, "-m", "tensorlite", "train", "--data", source, "--out", out, "--steps", str(STEPS)]
    command.append("--no-auto")
    peak_mb = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_mb = max(peak_mb, resident_mb(process.pid) or 0)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"the run failed: {' '.join(map(str, command))}")
    with closing(sqlite3.connect(out / "metrics.sqlite3")) as database:
        step_ms = np.median(database.execute("select step_ms from steps").fetchall())
    shutil.rmtree(out)
    return step_ms, peak_mb


def compare_csv(scratch, images, labels):
    table, cache = scratch / "test.csv", scratch / "cache"
    write_csv(table, images, labels)
    assert np.array_equal(datasets.load(table, training=False).test.images[:, 0], images)
    times = interleaved(
        {
            "ours": lambda: first_load(table, cache),
            "again": lambda: seconds(lambda: datasets.load(table, training=False)),
            "loadtxt": lambda: seconds(lambda: np.loadtxt(table, np.uint8, delimiter=",")),
        },
        rounds=3,
    )
    print(f"{len(images):,} rows of CSV: {times['ours']:.2f} s the first time, then {times['again'] * 1000:.0f} ms")
    print(f"numpy.loadtxt as uint8: {times['loadtxt']:.2f} s, {times['loadtxt'] / times['ours']:.2f} times as long")


def compare_sizes(scratch, images, labels):
    small, large, cache = scratch / "small", scratch / "large", scratch / "cache"
    write_copies(small, images, labels, 1)
    write_copies(large, images, labels, 10)
    loads = interleaved({1: lambda: first_load(small, cache), 10: lambda: first_load(large, cache)}, rounds=2)
    print(f"first load: {loads[1]:.2f} s, and {loads[10]:.2f} s at ten times the size ({loads[10] / loads[1]:.1f}×)")
    shutil.rmtree(cache, ignore_errors=True)  # so that the peak includes converting
    runs = np.array([[train(source, scratch / "runs") for source in (small, large)] for _ in range(2)])
    steps, peaks = runs[..., 0].min(axis=0), runs[..., 1].max(axis=0)
    print(f"step: {steps[0]:.2f} ms, and {steps[1]:.2f} ms at ten times the size ({steps[1] / steps[0]:.2f}×)")
    print(f"peak memory apart from mapped files: {peaks[0]:.0f} MB, and {peaks[1]:.0f} MB at ten times the size")


def run() -> None:
    letters = datasets.load("emnist-letters").train
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, TENSORLITE_CACHE=f"{scratch}/cache"):
        for compare in (compare_csv, compare_sizes):
            compare(Path(scratch), letters.images[:ROWS, 0], letters.labels[:ROWS])
