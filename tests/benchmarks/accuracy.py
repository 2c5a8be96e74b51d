"""The recipes: `speedrun`, then the training time after which `best` has reached 90%, 94% and 95%, here and in PyTorch.

The two take turns of TURN steps. After each, the averaged weights are scored on the whole split, off the clock. PyTorch
is tuned as in `peer`, and borrows our augmentation. It all takes about 35 minutes.
"""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import tensorlite as tl
from tensorlite import datasets
from tensorlite.optim.schedules import Schedule
from tensorlite.training.config import read_recipe
from tensorlite.training.listeners.recording import Evaluator
from tests import twins
from tests.benchmarks import speedrun
from tests.benchmarks.steps import emnist

MILESTONES = (0.90, 0.94, 0.95)
TURN = 125


def peer_turns():
    """The seconds that each turn took, and the accuracy after it."""
    from tests.benchmarks.peer import torch

    torch.set_num_threads(2)
    torch.manual_seed(0)
    data, recipe = emnist(), read_recipe("best")
    model = twins.best(torch.nn).to(memory_format=torch.channels_last)
    average = copy.deepcopy(model).eval()
    kept, live = ([x for x in each.state_dict().values() if x.is_floating_point()] for each in (average, model))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe["weight_decay"], fused=True)
    count, size = len(data.train.labels), recipe["batch_size"]
    orders = (datasets.epoch_order(count, 0, epoch) for epoch in range(recipe["epochs"]))
    batches = [order[first : first + size] for order in orders for first in range(0, count, size)]
    schedule, distorting = Schedule(recipe["schedule"], len(batches)), datasets.Augmentation(recipe["augment"])
    test, start = torch.from_numpy(datasets.prepare(data.test.images)), time.perf_counter()
    for step, rows in enumerate(batches):
        augmentation = distorting if step < recipe["augment_until"] * len(batches) else None
        images = torch.from_numpy(datasets.prepare(data.train.images, rows, augmentation=augmentation, key=step))
        logits, labels = model(images), torch.from_numpy(data.train.labels[rows])
        optimizer.param_groups[0]["lr"] = schedule.rate(recipe["lr"], step)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=recipe["label_smoothing"]).backward()
        optimizer.step()
        torch._foreach_lerp_(kept, live, 1 - min(recipe["average_weights"], (step + 1) / (step + 11)))
        if (step + 1) % TURN == 0:
            seconds = time.perf_counter() - start
            with torch.inference_mode():
                guesses = torch.cat([average(part).argmax(1) for part in test.split(256)]).numpy()
            yield seconds, (guesses == data.test.labels).mean()
            start = time.perf_counter()


_peer_turns = functools.cache(peer_turns)


def peer_turn():
    return next(_peer_turns())


class BothThereError(Exception):
    pass


def run():
    speedrun.run()
    race()


def race():
    turns = {"tensorlite": [], "PyTorch": []}

    def take_turns(evaluator, run):
        """Stands in for our run's validation."""
        nonlocal start
        if run.position.step == 1:
            start = time.perf_counter() - run.progress.elapsed_s
        if run.position.step % TURN:
            return
        seconds = time.perf_counter() - start
        turns["tensorlite"].append((seconds, evaluator.judge.score(run, evaluator.data.validation).accuracy))
        turns["PyTorch"].append(process.submit(peer_turn).result())
        latest = (f"{name} {own[-1][0]:.1f} s, {own[-1][1]:.2%}" for name, own in turns.items())
        print(f"to step {run.position.step}:", "; ".join(latest), flush=True)
        if all(max(accuracy for _, accuracy in own) >= MILESTONES[-1] for own in turns.values()):
            raise BothThereError
        start = time.perf_counter()

    start = 0
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(Evaluator, "__call__", take_turns),
        contextlib.suppress(BothThereError),
    ):
        tl.fit(data=emnist(), config="best", threads=2, out=out, quiet=True)
    for name, own in turns.items():
        clock = list(itertools.accumulate(seconds for seconds, _ in own))
        for mark in MILESTONES:
            reached = next((i for i, (_, accuracy) in enumerate(own) if accuracy >= mark), None)
            when = "never" if reached is None else f"after {clock[reached]:.0f} s, at step {(reached + 1) * TURN}"
            print(f"{name} reaches {mark:.0%} {when}")
        print(f"{name} takes {1000 * clock[-1] / len(own) / TURN:.0f} ms a step")
