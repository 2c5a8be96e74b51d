"""A round of federated averaging on EMNIST Letters, among 100 unlike clients, beside a PyTorch loop."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import tensorlite as tl
from tensorlite.datasets.partitions import Samples, partition
from tests import twins
from tests.benchmarks.steps import emnist
from tests.benchmarks.timing import interleaved
from tests.training.workbench import query

PARTITION, CLIENTS, SAMPLES = "dirichlet:alpha=0.3", 100, 32_000  # the last are timed in each of our runs
CASES = [  # network, clients in a round, a client's batch, local steps, threads
    ("letters", 10, 16, 5, 1),
    ("letters", 10, 16, 5, 2),
    ("letters", 10, 50, 10, 1),
    ("letters", 10, 50, 10, 2),
    ("batch_norm", 10, 16, 5, 1),
    ("batch_norm", 10, 16, 5, 2),
]


def our_round_ms(data, name, sampled, batch_size, steps, threads, clock="elapsed_s"):
    """With the drawing and normalising of its images, and its logging."""
    rounds = SAMPLES // (sampled * batch_size * steps)
    settings = {"shards": sampled, "batch_size": sampled * batch_size, "local_steps": steps, "threads": threads}
    settings |= {"partition": PARTITION, "clients": CLIENTS, "steps": rounds + 1, "defer_validation": True}
    splits = (data.train.images, data.train.labels), (data.test.images[:64], data.test.labels[:64])
    with tempfile.TemporaryDirectory() as out:
        tl.fit(name if name == "letters" else twins.NETWORKS[name](tl.nn), splits, out=out, quiet=True, **settings)
        ((seconds,),) = query(f"select max({clock}) - min({clock}) from steps", out)
    return 1000 * seconds / rounds


def _ask(function, *arguments, **options):
    from tests.benchmarks import federated_peer

    return getattr(federated_peer, function)(*arguments, **options)


def run():
    data = emnist()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:

        def ask(*call):
            return peer.submit(_ask, *call, parts_file=Path(folder, "parts.npz")).result()

        np.savez(Path(folder, "parts.npz"), *partition(PARTITION, Samples(data.train.labels), CLIENTS, 0, 0).parts)
        setups, measures = {case: ask("fastest_setup", *case) for case in CASES}, {}
        for case in CASES:
            measures["ours", case] = partial(our_round_ms, data, *case)
            measures["peer", case] = partial(ask, "round_ms", *case, setups[case])
        times = interleaved(measures, rounds=3)
    for case in CASES:
        ours, theirs = times["ours", case], times["peer", case]
        line = "{:<8} {} clients × batch {} × {:>2} steps, {} thread(s)".format(*case)
        line += f" {ours:6.1f} ms, PyTorch {theirs:6.1f} ms: {theirs / ours:.2f}× ({setups[case]})"
        if (threads := case[-1]) > 1:  # at best, what a process for each core would reach
            line += f"; against its one-thread time ÷ {threads}: {times['peer', (*case[:-1], 1)] / threads / ours:.2f}×"
        print(line)
