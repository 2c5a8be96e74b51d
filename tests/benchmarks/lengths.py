"""A small transformer's first epoch in a plain loop, on batches of 50 lengths, each padded to its longest row."""

import importlib
import itertools
import multiprocessing
import statistics
import time

import numpy as np

from tests.benchmarks.lifesize import peak_mb

LENGTHS = np.random.default_rng(0).integers(70, 120, 400).tolist()
TURN = 10  # steps


def contend(name, pipe):
    torch = importlib.import_module(name)
    if name == "torch":
        importlib.import_module("tests.benchmarks.peer")  # whose malloc keeps its pages
    layer = torch.nn.TransformerEncoderLayer(128, 2, 512, 0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    optimizer, lengths = torch.optim.Adam(model.parameters(), fused=True), iter(LENGTHS)
    while pipe.recv():
        times = []
        for x in (torch.rand(32, length, 128) for length in itertools.islice(lengths, TURN)):
            start = time.perf_counter()
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            times.append(1000 * (time.perf_counter() - start))
        pipe.send((times, peak_mb()))


def run():
    context, pipes, turns = multiprocessing.get_context("spawn"), {}, {"tensorlite": [], "torch": []}
    for name in turns:
        pipes[name], theirs = context.Pipe()
        context.Process(target=contend, args=(name, theirs), daemon=True).start()
    for _, (name, pipe) in itertools.product(range(0, len(LENGTHS), TURN), pipes.items()):
        pipe.send(True)
        turns[name].append(pipe.recv())
    for name, own in turns.items():
        pipes[name].send(False)
        times, half = [step for steps, _ in own for step in steps], len(LENGTHS) // 2
        new = statistics.median(times[LENGTHS.index(length)] for length in set(LENGTHS))
        halves = f"{statistics.fmean(times[:half]):.0f} ms a step, then {statistics.fmean(times[half:]):.0f} ms"
        print(f"{name:<10} {halves}; a new length {new:.0f} ms; {own[len(own) // 2][1]} MB, then {own[-1][1]} MB")
