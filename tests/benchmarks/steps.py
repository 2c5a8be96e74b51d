"""Whole training steps, ours and the peer's, taking turns."""

import multiprocessing
import os
import sqlite3
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import tensorlite as tl
from tensorlite import datasets
from tests import twins
from tests.benchmarks.timing import interleaved

EPOCH_STEPS = 250  # also the default distance between validations on a sample


def emnist():
    if not os.environ.get("TENSORLITE_DATA"):
        sys.exit("Set TENSORLITE_DATA to the folder that holds the EMNIST Letters files.")
    return datasets.load(os.environ["TENSORLITE_DATA"], notify=lambda message: None)


def _ask(function, *arguments):
    from tests.benchmarks import peer

    return getattr(peer, function)(*arguments)


@contextmanager
def peer_process():
    """Yields `ask(function, *arguments)`, which calls a function of `peer` over there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda *call: process.submit(_ask, *call).result()


def our_step_ms(name, batch_size, threads, **settings):
    """The mean over an epoch of a part of EMNIST, with its validation on a sample, on a test split a sixth as large
    (as EMNIST's is), its logging and a saved state."""
    data, rows = emnist(), EPOCH_STEPS * batch_size
    splits = [
        (data.train.images[:rows], data.train.labels[:rows]),
        (data.train.images[-rows // 6 :], data.train.labels[-rows // 6 :]),
    ]
    if twins.image_shape(name) != (1, 28, 28):
        splits = [(np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1), y) for x, y in splits]
    model = name if name == "letters" else twins.NETWORKS[name](tl.nn)
    settings |= {"adam": True, "batch_size": batch_size, "threads": threads, "save_every": str(EPOCH_STEPS)}
    with tempfile.TemporaryDirectory() as out:
        tl.fit(model, tuple(splits), steps=EPOCH_STEPS + 10, auto=False, out=out, quiet=True, **settings)
        with closing(sqlite3.connect(Path(out, "metrics.sqlite3"))) as database:
            ((seconds,),) = database.execute("select max(elapsed_s) - min(elapsed_s) from steps where step >= 10")
    return 1000 * seconds / EPOCH_STEPS


def compare_steps(ask, cases, rounds):
    """Print a line for each (network, batch size, threads), and return our times."""
    setups, measures = {case: ask("fastest_setup", *case) for case in cases}, {}
    for case in cases:
        measures["ours", case] = partial(our_step_ms, *case)
        measures["peer", case] = partial(ask, "step_ms", *case, setups[case])
    times = interleaved(measures, rounds)
    for case in cases:
        ours, theirs = times["ours", case], times["peer", case]
        print(
            "{:<10} batch {:<3} {} thread(s)".format(*case),
            f"{ours:6.2f} ms, PyTorch {theirs:6.2f} ms: {theirs / ours:.2f}× ({setups[case]})",
        )
    return {case: times["ours", case] for case in cases}
