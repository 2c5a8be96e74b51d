"""What each rule adds to a training step of 11 shards, and `tl.aggregate` against ByzFL.

tests/benchmarks/byzfl.py says how to install it.
"""

import statistics
from functools import partial

import numpy as np

from tensorlite import nn
from tensorlite.parallel.opening import open_team
from tensorlite.robust.aggregation import RULES, Aggregator, aggregate
from tensorlite.robust.matrix import Matrix
from tensorlite.training.steps.data_parallel import DataParallel
from tests.benchmarks.byzfl import byzfl_aggregators
from tests.benchmarks.timing import interleaved, seconds
from tests.training.jobs import make_job

SHARDS, BATCH, FAULTY, THREADS = 11, 176, 2, 2
STAGES = {"mixing": {"mixing": True}, "ARC": {"arc": True}, "buckets": {"bucketing": 2}}
TARGETS = {"multi-krum": "at most 10%", "bulyan": "at most 20%"}


def letters_strategy(team, **settings):
    """The letter model on noise, which costs as much to train on as letters do."""
    random, model = np.random.default_rng(0), nn.build_model("letters", (1, 28, 28), 26, False)
    images = random.normal(0.17, 0.25, (BATCH, 1, 28, 28)).astype(np.float32)
    return DataParallel(make_job(model, images, np.arange(BATCH) % 26, team, adam=True, **settings))


def median_seconds(function, calls=5):
    """The first call is not counted: it meets cold caches, and the threads of whoever ran before."""
    function()
    return statistics.median(seconds(function) for _ in range(calls))


def time_steps(rounds):
    settings = {"shards": SHARDS, "batch_size": BATCH, "faulty": FAULTY, "attack": "ipm", "attack_strength": 10}
    with open_team(THREADS) as team:
        strategies = {rule: letters_strategy(team, aggregator=rule, **settings) for rule in RULES}
        steps = {rule: partial(strategy.step, np.arange(BATCH), 0) for rule, strategy in strategies.items()}
        figures = interleaved({rule: partial(median_seconds, step, 3) for rule, step in steps.items()}, rounds)
    print(f"A step of {SHARDS} shards with {FAULTY} ipm attackers, on {THREADS} threads")
    for rule, figure in figures.items():
        added = figure / figures["average"] - 1
        print(f"  {rule:18} {figure * 1e3:6.2f} ms {added:+7.1%}  {TARGETS.get(rule, '')}")


def byzfl_rules():
    """ByzFL's rules by our names, or None."""
    if not (theirs := byzfl_aggregators()):
        return None
    return {
        "average": theirs.Average(),
        "median": theirs.Median(),
        "trimmed-mean": theirs.TrMean(FAULTY),
        "averaged-median": theirs.Meamed(FAULTY),
        "krum": theirs.Krum(FAULTY),
        "multi-krum": theirs.MultiKrum(FAULTY),
        "mda": theirs.MDA(FAULTY),
        "caf": theirs.CAF(FAULTY),
        "geometric-median": theirs.GeometricMedian(nu=1e-6, T=8),
        "centered-clipping:tau=100": lambda rows: theirs.CenteredClipping(tau=100.0)(rows),
        "average, after mixing": lambda rows: theirs.Average()(theirs.NNM(FAULTY)(rows)),
        "average, after ARC": lambda rows: theirs.Average()(theirs.ARC(FAULTY)(rows)),
        "average, after buckets": lambda rows: theirs.Average()(theirs.Bucketing(2)(rows)),
    }


def time_against_byzfl(rounds, width):
    if not (peers := byzfl_rules()):
        return print("ByzFL is not installed; see tests/benchmarks/byzfl.py")
    import torch

    torch.set_num_threads(THREADS)
    rows = np.random.default_rng(0).normal(size=(SHARDS, width)).astype(np.float32)
    print(f"Rules on {rows.shape} float32, and ByzFL's time as a multiple, on NumPy / on PyTorch (the aim is 3)")
    for name, peer in peers.items():
        rule, _, stage = name.partition(", after ")
        before = STAGES.get(stage, {})
        with open_team(THREADS) as team:
            in_training = partial(Aggregator(rule, FAULTY, **before), Matrix(rows, np.zeros_like(rows[0]), team.pool))
            alone = partial(aggregate, rule, rows, FAULTY, **before)
            calls = [in_training, alone, partial(peer, rows.copy()), partial(peer, torch.tensor(rows))]
            figures = list(interleaved({call: partial(median_seconds, call, 3) for call in calls}, rounds).values())
        bound, once = (f"{t * 1e3:5.2f} ms {figures[2] / t:5.1f}× /{figures[3] / t:5.1f}×" for t in figures[:2])
        note = "" if np.allclose(alone(), peer(rows.copy()), atol=1e-4) else "  (defined differently)"
        print(f"  {name:26} in training {bound}   tl.aggregate {once}{note}")


def run() -> None:
    time_steps(rounds=20)
    time_against_byzfl(rounds=5, width=137_178)
