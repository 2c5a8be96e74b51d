"""Federated averaging as a plain PyTorch loop, tuned as `peer` is, with fused SGD and no copy of the model made."""

import functools
import time

import numpy as np
import torch

from tests import twins
from tests.benchmarks import peer


@functools.cache
def rounds(name, sampled, batch_size, steps, threads, setup, parts_file):
    x, y = peer.emnist("train")
    parts = [torch.from_numpy(part) for part in np.load(parts_file).values()]
    model = twins.NETWORKS[name](torch.nn).to(memory_format=peer.layout(setup))
    weights = [*model.parameters(), *(each for each in model.buffers() if each.is_floating_point())]
    server, total = ([each.detach().clone() for each in weights] for _ in range(2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, fused=True)

    def loss(images, labels):
        return torch.nn.functional.cross_entropy(model(images), labels)

    if setup == "compiled":
        loss = torch.compile(loss, dynamic=False, recompile_limit=64)

    def one_round():
        chosen = [parts[client] for client in torch.randperm(len(parts))[:sampled]]
        torch._foreach_zero_(total)
        for part in chosen:
            with torch.no_grad():
                torch._foreach_copy_(weights, server)
            for rows in part[torch.randint(len(part), (steps, batch_size))]:
                optimizer.zero_grad()
                loss(x[rows].contiguous(memory_format=peer.layout(setup)), y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                torch._foreach_add_(total, weights, alpha=len(part) / sum(map(len, chosen)))
        torch._foreach_copy_(server, total)

    one_round()
    return one_round


def round_ms(name, sampled, batch_size, steps, threads, setup, parts_file, seconds=2.0, clock=time.perf_counter):
    torch.set_num_threads(threads)
    one_round, done = rounds(name, sampled, batch_size, steps, threads, setup, parts_file), 0
    start = clock()
    while (now := clock()) < start + seconds:
        one_round()
        done += 1
    return 1000 * (now - start) / done


def fastest_setup(*case, parts_file):
    return min(peer.SETUPS, key=lambda setup: round_ms(*case, setup, parts_file, seconds=1.0))
