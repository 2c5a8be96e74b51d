"""Graphs of tasks with no arithmetic behind them, for testing schedules."""

import numpy as np

from tensorlite.recompute.orders import Graph, Task
from tensorlite.recompute.policies import Scheduler

ACTIVATION = 128 * 16 * 28 * 28 * 4


def schedule(graph, policy, budget=None, two_phase=False):
    return Scheduler(graph, two_phase).schedule(policy, budget).orders


def tanh_chain(length, size=100):
    """Op k turns value k into value k + 1, and its backward reads that output."""
    tasks = [Task("tanh", (k,), (k + 1,), reads=(k + 1,), differentiates=(k,)) for k in range(length)]
    return Graph(tasks, dict.fromkeys(range(length + 1), size), (0,), (length,), (length,), frozenset({0}))


def layered(layers, skip=False):
    """Layers of a convolution and then batch norm with ReLU; with `skip`, every two are a residual block."""
    tasks, sizes, updates = [], {0: ACTIVATION}, []

    def add(name, inputs, reads, cost, output_sizes=(ACTIVATION,), gradient=True):
        outputs = tuple(range(len(sizes), len(sizes) + len(output_sizes)))
        sizes.update(zip(outputs, output_sizes, strict=True))
        tasks.append(Task(name, inputs, outputs, reads + outputs[1:], inputs if gradient else (), cost))
        return outputs

    x = block_input = 0
    for layer in range(layers):
        (x,) = add("conv", (x,), (x,), 10)
        x, statistics = add("norm", (x,), (x,), 2, (ACTIVATION, 128))
        updates += add("running", (statistics,), (), 0, (128,), gradient=False)
        if skip and layer % 2:
            x = block_input = add("add", (x, block_input), (), 1)[0]
    (loss,) = add("loss", (x,), (x,), 1, (4,))
    return Graph(tasks, sizes, (0,), (loss, *updates), (loss,), frozenset({0, *updates}))


def random_graph(seed, length, reach=4, plain=False):
    """Branches and skips. Unless `plain`, also statistics, scratch, sources, and ops that have no backward."""
    random = np.random.default_rng(seed)
    tasks, sizes, primary, varying = [], {0: 50}, [0], {0}
    for op in range(length):
        count = int(random.integers(1, 3)) if plain else int(random.choice(4, p=[0.05, 0.5, 0.35, 0.1]))
        inputs = tuple(random.choice(primary[-reach:], count).tolist())
        outputs = tuple(range(len(sizes), len(sizes) + (1 if plain else int(random.integers(1, 3)))))
        sizes.update({value: int(random.integers(1, 100)) for value in outputs})
        reads = tuple(value for value in inputs + outputs if random.random() < 0.6)
        differentiates = tuple(value for value in inputs if value in varying and (plain or random.random() < 0.9))
        scratch = (0, 0) if plain else random.integers(0, 30, 2).tolist()
        tasks.append(Task(f"op{op}", inputs, outputs, reads, differentiates, int(random.integers(1, 11)), *scratch))
        primary.append(outputs[0])
        varying.update(outputs[:1] if differentiates else ())
    taken = {value for task in tasks for value in task.differentiates}
    outputs = tuple(value for value in primary[1:] if value not in taken)
    return Graph(tasks, sizes, (0,), outputs, tuple(v for v in outputs if v in varying), frozenset({0}))
