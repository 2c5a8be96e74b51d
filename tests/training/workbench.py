"""Driving the command line in this process, on data that takes no time to learn."""

import contextlib
import gzip
import json
import shlex
import sqlite3
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file

from tensorlite.cli import main
from tensorlite.training.listeners.recording import Logger

MODEL = """
from tensorlite import nn

def build(image_shape, classes, dropout):
    pixels = image_shape[0] * image_shape[1] * image_shape[2]
    return nn.Sequential(
        nn.Flatten(), nn.Linear(pixels, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2 * dropout),
        nn.Linear(16, classes),
    )
"""
SMALL = "--data bars.npz --model small.py --batch-size 32"  # 200 rows: 7 steps an epoch, the last one short


def bars(count, classes=4, side=8, seed=0):
    """Noisy images in which the class is the place of a bright row."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    images = rng.integers(0, 120, (count, side, side), dtype=np.uint8)
    images[np.arange(count), labels * (side // classes)] += 100
    return images, labels


def write_bars(path, classes=4, seed=0, side=8):
    (x_train, y_train), (x_test, y_test) = bars(200, classes, side, seed), bars(60, classes, side, seed + 100)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


def write_emnist(folder):
    """A folder such as hello-dl's `gzip/`, with bars for letters."""
    Path(folder).mkdir()
    for split, count in (("train", 260), ("test", 52)):
        images, labels = bars(count, 26, 28)
        header = struct.pack(">4i", 2051, count, 28, 28), struct.pack(">2i", 2049, count)
        contents = {
            "images-idx3": header[0] + images.tobytes(),
            "labels-idx1": header[1] + bytes((labels + 1).tolist()),
        }
        for name, content in contents.items():
            Path(folder, f"emnist-letters-{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))


def query(sql, out="runs"):
    with contextlib.closing(sqlite3.connect(Path(out, "metrics.sqlite3"), timeout=30)) as connection:
        return connection.execute(sql).fetchall()


def tensors(path):
    return {name: array.tobytes() for name, array in load_file(path).items()}


def history(run_id, out="runs"):
    columns = "step, epoch, loss, accuracy, lr, batch_size"
    return query(f"select {columns} from steps where run_id = {run_id} order by step", out)


@contextlib.contextmanager
def after_step(step, action):
    """Do something in the middle of a run. Without a `step`, `action` is given the run after every one."""

    def log(self, run, log=Logger.__call__):
        log(self, run)
        if step is None:
            action(run)
        elif run.position.step == step:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Logger, "__call__", log)
        yield


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


class Workbench:
    def __init__(self, capsys):
        self.capsys = capsys
        write_bars("bars.npz")
        Path("small.py").write_text(MODEL)

    def run(self, line):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        return Outcome(exit.value.code or 0, *self.capsys.readouterr())

    def json(self, line):
        outcome = self.run(f"{line} --json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out) | {"err": outcome.err}

    def train(self, flags=""):
        return self.json(f"train {SMALL} {flags}")

    def resume(self, state, flags=""):
        return self.json(f"train {state} --model small.py {flags}")

    def refusal(self, line):
        outcome = self.run(line)
        assert (outcome.code, outcome.out) == (2, ""), outcome.err
        return outcome.err
