"""The comparison in docs/strategies.md: one epoch on EMNIST Letters, three seeds, and the plot of the rate's path.

It takes several minutes, and draws docs/genetic-rates.png anew. The data is found as `tensorlite train` finds it.
"""

import contextlib
import sqlite3
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

import tensorlite as tl

SEEDS = (0, 1, 2)
PLAIN = {"SGD at 0.01": {"lr": 0.01}, "SGD at 0.03": {"lr": 0.03}}
GENETIC = {"Genetic from 3e-5": {"genetic": True, "lr": 3e-5}, "Genetic from 3": {"genetic": True, "lr": 3.0}}
METHODS = PLAIN | GENETIC | {"Adam at 0.001": {"adam": True}}
PLOT = Path(__file__).parents[2] / "docs" / "genetic-rates.png"


class Outcome(NamedTuple):
    accuracy: float
    seconds: float  # in steps
    centres: list[float]


def outcome(**settings):
    with tempfile.TemporaryDirectory() as out:
        result = tl.fit(out=out, quiet=True, epochs=1, eval_every=0, **settings)
        if result.synthetic:
            raise SystemExit("This needs EMNIST Letters: run `tensorlite data download`, or set TENSORLITE_DATA.")
        with contextlib.closing(sqlite3.connect(Path(out, "metrics.sqlite3"))) as database:
            (seconds,) = database.execute("select sum(step_ms) / 1000 from steps").fetchone()
            centres = [
                rate for (rate,) in database.execute("select rate from candidates where candidate = 0 order by step")
            ]
    return Outcome(result.accuracy, seconds, centres)


def plot(outcomes):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(0.1, 0.3, color="0.88", label="Plain SGD's 0.01 to 0.03, in these units")
    for name, colour in zip(GENETIC, ("tab:blue", "tab:orange"), strict=True):
        for index, each in enumerate(outcomes[name]):
            axes.semilogy(each.centres, color=colour, linewidth=0.7, alpha=0.7, label=None if index else name)
    axes.set(xlabel="Step", ylabel="Centre rate", title="One epoch on EMNIST Letters, a line for each seed")
    axes.legend(loc="lower right")
    figure.savefig(PLOT, dpi=110)


def report(outcomes):
    means = {name: statistics.mean(each.accuracy for each in runs) for name, runs in outcomes.items()}
    seconds = {name: statistics.median(each.seconds for each in runs) for name, runs in outcomes.items()}
    best = max(PLAIN, key=means.get)
    print(f"| Method | Test accuracy by seed | Mean | Points against {best} | Time against it |\n|---|---|--:|--:|--:|")
    for name, runs in outcomes.items():
        accuracies = ", ".join(f"{each.accuracy:.2%}" for each in runs)
        against = f"{100 * (means[name] - means[best]):+.2f} | {seconds[name] / seconds[best]:.2f}×"
        print(f"| {name} | {accuracies} | {means[name]:.2%} | {against} |")


def run() -> None:
    for settings in METHODS.values():  # so that no timed step compiles a kernel
        outcome(steps=2, **settings)
    outcomes = {name: [] for name in METHODS}
    for seed in SEEDS:  # the methods take turns, so that a drifting machine slows them alike
        for name, settings in METHODS.items():
            outcomes[name].append(outcome(seed=seed, **settings))
    report(outcomes)
    plot(outcomes)
