"""The loop that tutorials teach (zero_grad, backward, step), as it is and under `tl.compile`, beside PyTorch's."""

import statistics
import time
from functools import partial

import numpy as np

import tensorlite as tl
from tensorlite.nn import functional as F
from tests import zoo
from tests.benchmarks.steps import emnist, peer_process
from tests.benchmarks.timing import interleaved
from tests.benchmarks.zoo import chosen

MODELS = "cnn_relu", "preact_resnet", "separable", "mlp", "vit", "gru_rows"


def stepper(name, prepare):
    images, labels = emnist().train.images[:8192] / np.float32(255), emnist().train.labels[:8192].astype(np.int64)
    model, draws = zoo.build(name, tl), np.random.default_rng(0)
    optimizer, loss = tl.optim.Adam(model.parameters()), prepare(lambda x, y: F.cross_entropy(model(x), y))

    def step():
        rows = draws.integers(len(images), size=64)
        optimizer.zero_grad()
        loss(tl.Tensor(images[rows]), tl.as_tensor(labels[rows])).backward()
        optimizer.step()

    return step


def step_ms(step, seconds=1.0):
    for _ in range(3):
        step()
    start, steps = time.perf_counter(), 0
    while (now := time.perf_counter()) < start + seconds:
        step()
        steps += 1
    return 1000 * (now - start) / steps


def run():
    ratios = {"plain": [], "compiled": []}
    with peer_process() as ask:
        for name in chosen(MODELS):
            setup = ask("fastest_setup", name, 64, 2, ("channels-last", "NCHW"))
            measures = {
                "plain": partial(step_ms, stepper(name, lambda function: function)),
                "compiled": partial(step_ms, stepper(name, tl.compile)),
                "peer": partial(ask, "step_ms", name, 64, 2, setup, 1),
            }
            times = interleaved(measures, 3)
            for way, own in ratios.items():
                own.append(times["peer"] / times[way])
            ours = ", ".join(f"{way} {times[way]:6.2f} ms ({own[-1]:.2f}×)" for way, own in ratios.items())
            print(f"{name:<14} PyTorch {times['peer']:6.2f} ms, {ours}", flush=True)
    print("geometric means:", ", ".join(f"{way} {statistics.geometric_mean(own):.2f}×" for way, own in ratios.items()))
