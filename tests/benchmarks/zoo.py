"""Many kinds of model beside PyTorch: whole training steps. $ZOO may name some of them."""

import os
import sqlite3
import statistics
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

import tensorlite as tl
from tests import zoo
from tests.benchmarks.steps import emnist, peer_process
from tests.benchmarks.timing import interleaved

WARMING, TIMED = 10, 60


def fit(name, steps, **settings):
    images, labels = (array[: 64 * (steps + 1)] for array in (emnist().train.images, emnist().train.labels))
    if name in zoo.RECONSTRUCTING:
        images = labels = images / np.float32(255)
        settings["loss"] = tl.nn.functional.mse_loss
    model = zoo.build(name, tl)
    tl.fit(
        model, ((images, labels), (images[:64], labels[:64])), steps=steps, adam=True, threads=2, quiet=True, **settings
    )


def our_step_ms(name, **settings):
    """Whole steps of 64 through `tl.fit`: feeding, the update and logging are included."""
    with tempfile.TemporaryDirectory() as out:
        fit(name, WARMING + TIMED, out=out, **settings)
        with closing(sqlite3.connect(Path(out, "metrics.sqlite3"))) as database:
            ((span,),) = database.execute(f"select max(elapsed_s) - min(elapsed_s) from steps where step >= {WARMING}")
    return 1000 * span / TIMED


def chosen(models):
    return [name for name in models if name in os.environ.get("ZOO", name).split(",")]


def has_batch_norm(name):
    return any(isinstance(part, tl.nn.BatchNorm1d | tl.nn.BatchNorm2d) for part in zoo.build(name, tl).modules())


def compare(ask, title, names):
    """A batch with batch norm stays whole, so it is also timed as four independent shards."""
    ratios, when_cut = [], []
    for name in names:
        setup = ask("fastest_setup", name, 64, 2, ("channels-last", "NCHW"))
        contenders = {"ours": partial(our_step_ms, name), "peer": partial(ask, "step_ms", name, 64, 2, setup, 1)}
        if has_batch_norm(name):
            contenders["cut"] = partial(our_step_ms, name, shards=4)
        times = interleaved(contenders, 3)
        ratios.append(times["peer"] / times["ours"])
        when_cut.append(times["peer"] / times.get("cut", times["ours"]))
        line = f"{name:<18}{times['ours']:7.2f} ms, PyTorch {times['peer']:7.2f} ms: {ratios[-1]:.2f}× ({setup})"
        print(line + f"; {when_cut[-1]:.2f}× with shards=4" * ("cut" in times), flush=True)
    if ratios:
        mean, cut = map(statistics.geometric_mean, (ratios, when_cut))
        print(f"{title}: geometric mean {mean:.2f}×, least {min(ratios):.2f}×; {cut:.2f}× with shards=4\n")


def run():
    with peer_process() as ask:
        compare(ask, "tuned on", chosen(zoo.MODELS))
        compare(ask, "not tuned on", chosen(zoo.UNSEEN))
        compare(ask, "in PyTorch's idiom", chosen(zoo.PASTED))
