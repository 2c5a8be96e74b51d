"""Recomputation: memory and time on a deep stack, the residual model beside PyTorch's checkpoints, and planning time.

Memory is the rise in a fresh process's resident peak, which is read from Linux's /proc. Keeping everything in the deep
stack takes 2.6 GB.
"""

import contextlib
import importlib.util
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tensorlite import nn
from tensorlite.parallel.network import Network
from tensorlite.recompute.budgets import BudgetError
from tensorlite.recompute.policies import POLICIES
from tests.benchmarks.timing import interleaved, seconds


def batch(rows, channels):
    random = np.random.default_rng(0)
    images = random.standard_normal((rows, 28, 28, channels), np.float32).transpose(0, 3, 1, 2)
    return images, random.integers(16, size=rows)


def stack(layers):
    """Layers of convolution, batch norm and ReLU on 16×28×28, and their mean as the logits."""

    class Mean(nn.Module):
        def forward(self, x):
            return x.mean(axis=(2, 3))

    triples = ((nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(layers))
    return nn.Sequential(*(layer for triple in triples for layer in triple), Mean())


def ours(layers, rows, **options):
    """A training step on the stack or, with no `layers`, on the residual model; and its predicted peak."""
    network = Network(stack(layers) if layers else nn.build_model("residual", (1, 28, 28), 26), **options)
    data = batch(rows, 16 if layers else 1)
    predicted = network.plan(*data).arena_bytes
    network.prepare(*data)
    return partial(network.gradient, 0, *data, np.ones_like(network.parameters), key=0, first_row=0), predicted


def pytorch(rows, segments):
    """The same residual model, channels-last, with `checkpoint_sequential`."""
    import torch
    from torch.utils.checkpoint import checkpoint_sequential

    def convolution(inputs, outputs, size, stride=1):
        conv = torch.nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return torch.nn.Sequential(conv, torch.nn.BatchNorm2d(outputs))

    class Block(torch.nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
            self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else torch.nn.Identity()

        def forward(self, x):
            return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()

    torch.set_num_threads(1)
    stages = [(16, 16, 1), (16, 32, 2), (32, 64, 2)]
    blocks = [Block(*shape) for stage in stages for shape in [stage] + [(stage[1], stage[1], 1)] * 8]
    stem, head = torch.nn.Sequential(convolution(1, 16, 3), torch.nn.ReLU(inplace=True)), torch.nn.Linear(64, 26)
    body = torch.nn.Sequential(stem, *blocks).to(memory_format=torch.channels_last)
    images, labels = map(torch.from_numpy, batch(rows, 1))

    def step(rows=rows):
        features = checkpoint_sequential(body, segments, images[:rows], use_reentrant=False)
        torch.nn.functional.cross_entropy(head(features.mean((2, 3))), labels[:rows]).backward()

    step(2)  # so that loading libraries and making gradients is not counted
    return step, None


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def gained(build):
    """The bytes by which a first step lifts this process's resident memory, at its highest."""
    step, _ = build()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    step()
    return resident("VmHWM") - before


def compare(builders, rounds):
    """Print each contender's memory and, if there are any `rounds`, its time as a ratio to the first one's."""
    gains = dict.fromkeys(builders, float("nan"))
    if Path("/proc/self/clear_refs").exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            gains = dict(zip(builders, pool.map(gained, builders.values()), strict=True))
    built = {name: build() for name, build in builders.items()}
    times = interleaved({name: partial(seconds, step) for name, (step, _) in built.items()}, rounds)
    for name, (_, predicted) in built.items():
        memory = f"{gains[name] / 1e6:7.1f} MB gained" + (f", {predicted / 1e6:7.1f} predicted" if predicted else "")
        print(f"  {name:22} {memory:38} {times[name]:6.2f} s, {times[name] / next(iter(times.values())):.2f}x")


def planning(ops):
    model, data = stack(ops // 2), batch(128, 16)

    def plan(policy, budget):
        with contextlib.suppress(BudgetError):
            Network(model, recompute=policy, memory_budget=budget).plan(*data)

    cases = [(policy, None) for policy in POLICIES[:-1]] + [("gt-time", "1GB"), ("auto", "1GB"), ("auto", "150MB")]
    for policy, budget in [*cases, ("auto", "1MB")]:
        print(f"  {policy:13} {budget or '':6} {seconds(partial(plan, policy, budget)):5.2f} s")


def run(layers=200, rows=128, ops=1000, rounds=3) -> None:
    threadpool_limits(1)
    print(f"{layers} layers of conv + batch norm + ReLU, one shard of {rows}x16x28x28, one thread")
    policies = {"none": {}, "chen": {"recompute": "chen"}, "budget of 150MB": {"memory_budget": "150MB"}}
    compare({name: partial(ours, layers, rows, **options) for name, options in policies.items()}, rounds)

    print(f"The residual model, one shard of {rows}, one thread")
    policies = {"none": {}, "chen": {"recompute": "chen"}, "budget of 60MB": {"memory_budget": "60MB"}}
    segments = (7, 14) if importlib.util.find_spec("torch") else ()
    peers = {f"PyTorch, {count} segments": partial(pytorch, rows, count) for count in segments}
    compare(peers | {name: partial(ours, 0, rows, **options) for name, options in policies.items()}, rounds)

    print(f"Capturing, scheduling and packing {ops:,} ops (a budget of 1MB is refused)")
    planning(ops)
