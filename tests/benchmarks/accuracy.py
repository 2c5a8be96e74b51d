"""The time that the best recipe takes to reach 90%, 94% and 95% on the test split, here and in PyTorch.

Both are scored after each epoch. Ours trains to the end; PyTorch, which borrows our augmentation, stops at 95%.
Together they take about half an hour.
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import tensorlite as tl
from tensorlite import datasets
from tensorlite.optim.schedules import Schedule
from tensorlite.training.config import read_recipe
from tests.benchmarks.steps import emnist

MILESTONES = (0.90, 0.94, 0.95)
EPOCHS = "select elapsed_s, evaluations.accuracy from evaluations join steps using (run_id, step) where split = 'test'"


def our_epochs():
    with tempfile.TemporaryDirectory() as out:
        tl.fit(data=emnist(), config="best", threads=2, out=out, quiet=True)
        with closing(sqlite3.connect(Path(out, "metrics.sqlite3"))) as database:
            return database.execute(EPOCHS + " order by step").fetchall()


def twin(nn):
    def block(inputs, outputs, size=3, padding=1, pool=False):
        convolution = nn.Conv2d(inputs, outputs, size, padding=padding, bias=False)
        return convolution, *[nn.MaxPool2d(2)] * pool, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)

    return nn.Sequential(
        *(*block(1, 32, 5, 0, True), *block(32, 64), *block(64, 96, pool=True), *block(96, 128)),
        *(*block(128, 128, pool=True), nn.Flatten(), nn.Linear(1152, 256, bias=False), nn.BatchNorm1d(256)),
        *(nn.ReLU(inplace=True), nn.Linear(256, 26)),
    )


def peer_epochs():
    from tests.benchmarks.peer import torch

    torch.set_num_threads(2)
    torch.manual_seed(0)
    data, recipe, model = emnist(), read_recipe("best"), twin(torch.nn).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe["weight_decay"], fused=True)
    count, size, augmentation = len(data.train.labels), recipe["batch_size"], datasets.Augmentation(recipe["augment"])
    schedule = Schedule(recipe["schedule"], recipe["epochs"] * -(-count // size))
    test, step, start = torch.from_numpy(datasets.prepare(data.test.images)), 0, time.perf_counter()
    for epoch in range(recipe["epochs"]):
        model.train()
        order = datasets.epoch_order(count, 0, epoch)
        for rows in (order[first : first + size] for first in range(0, count, size)):
            images = torch.from_numpy(datasets.prepare(data.train.images, rows, augmentation=augmentation, key=step))
            logits, labels = model(images), torch.from_numpy(data.train.labels[rows])
            optimizer.param_groups[0]["lr"], step = schedule.rate(recipe["lr"], step), step + 1
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels, label_smoothing=recipe["label_smoothing"]).backward()
            optimizer.step()
        elapsed = time.perf_counter() - start
        with torch.inference_mode():
            guesses = torch.cat([model.eval()(part).argmax(1) for part in test.split(256)]).numpy()
        yield elapsed, (accuracy := (guesses == data.test.labels).mean())
        if accuracy >= MILESTONES[-1]:
            return


def report(name, epochs):
    waiting = list(MILESTONES)
    for epoch, (seconds, accuracy) in enumerate(epochs, 1):
        reached, waiting = [mark for mark in waiting if mark <= accuracy], [mark for mark in waiting if mark > accuracy]
        marks = "".join(f", reaches {mark:.0%}" for mark in reached)
        print(f"{name}, epoch {epoch}: {seconds:.0f} s, {accuracy:.2%}{marks}", flush=True)


def run():
    report("tensorlite", our_epochs())
    report("PyTorch", peer_epochs())
