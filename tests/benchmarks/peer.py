"""The peer: PyTorch, set up as fast as we can make it on a CPU, in a process of its own.

It has fused Adam and a malloc that keeps its pages, and takes the fastest of three set-ups: channels-last, NCHW, and
channels-last under torch.compile. Its images are normalised beforehand and it neither validates, logs nor saves, so
its timed step holds less work than ours.
"""

import contextlib
import ctypes
import functools
import gzip
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch

from tests import twins, zoo

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
SETUPS = tuple(os.environ.get("PEER_SETUPS", "channels-last,NCHW,compiled").split(","))

with contextlib.suppress(OSError):
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(M_MMAP_MAX, 0)


@functools.cache
def emnist(split, rows=None):
    def read(kind, header, size):
        with gzip.open(Path(os.environ["TENSORLITE_DATA"], f"emnist-letters-{split}-{kind}-ubyte.gz")) as file:
            return np.frombuffer(file.read(-1 if rows is None else header + rows * size), np.uint8, offset=header)

    x = read("images-idx3", 16, 784).reshape(-1, 1, 28, 28).swapaxes(2, 3).astype(np.float32, order="C")
    x -= x.mean((2, 3), keepdims=True)
    x *= 0.25 / x.std((2, 3), keepdims=True)
    x += 0.172575
    return torch.from_numpy(x), torch.from_numpy(read("labels-idx1", 8, 1).astype(np.int64) - 1)


def layout(setup):
    return torch.contiguous_format if setup == "NCHW" else torch.channels_last


@functools.cache
def stepper(name, batch_size, threads, setup, rows=None):
    x, y = emnist("train", rows)
    if twins.image_shape(name) != x.shape[1:]:
        x = torch.nn.functional.pad(x[:16000], (2, 2, 2, 2)).repeat(1, 3, 1, 1)
    torch.manual_seed(0)
    model = (twins.NETWORKS[name](torch.nn) if name in twins.NETWORKS else zoo.build(name, torch)).to(
        memory_format=layout(setup)
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def loss(images, labels):
        if name in zoo.RECONSTRUCTING:
            return torch.nn.functional.mse_loss(model(images), images)
        return torch.nn.functional.cross_entropy(model(images), labels)

    if setup == "compiled":
        loss = torch.compile(loss, dynamic=False, recompile_limit=64)

    def step():
        rows = torch.randint(len(x), (batch_size,))
        optimizer.zero_grad()
        loss(x[rows].contiguous(memory_format=layout(setup)), y[rows]).backward()
        optimizer.step()

    return step


def step_ms(name, batch_size, threads, setup, seconds=2.0):
    torch.set_num_threads(threads)
    step, steps = stepper(name, batch_size, threads, setup), 0
    for _ in range(5):
        step()
    start = time.perf_counter()
    while (now := time.perf_counter()) < start + seconds:
        step()
        steps += 1
    return 1000 * (now - start) / steps


def fastest_setup(name, batch_size, threads, setups=SETUPS):
    return min(setups, key=lambda setup: step_ms(name, batch_size, threads, setup, seconds=0.8))


@functools.cache
def evaluator(frozen):
    model = twins.letters(torch.nn).to(memory_format=torch.channels_last).eval()
    return torch.jit.freeze(torch.jit.script(model)) if frozen else model


@torch.inference_mode()
def evaluate_s(threads, piece, frozen):
    torch.set_num_threads(threads)
    (x, y), model = emnist("test"), evaluator(frozen)
    for _ in range(3):
        model(x[:piece])
    start = time.perf_counter()
    (torch.cat([model(part).argmax(1) for part in x.split(piece)]) == y).float().mean().item()
    return time.perf_counter() - start


def fastest_evaluation(threads):
    setups = [(piece, frozen) for piece in (64, 256) for frozen in (False, True)]
    return min(setups, key=lambda setup: evaluate_s(threads, *setup))


if __name__ == "__main__":  # from the command to the first step, or to as many as it is given
    for number in range(1, 1 + int([*sys.argv, 1][1])):
        stepper("letters", 64, 2, "channels-last")()
        print(f"step {number}", file=sys.stderr, flush=True)
