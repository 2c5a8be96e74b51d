"""Each convolution of the letter model and of `best`, on one shard of 16 and one core, as a share of sgemm's rate."""

import math
import statistics
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from tensorlite import nn
from tensorlite.compiler.conv.bundles import Bundle
from tensorlite.cpu.runtime.kernels import Program, address_of
from tensorlite.parallel.network import Network
from tensorlite.training.listeners.profiling import sgemm_gflops
from tests import twins
from tests.benchmarks.timing import seconds


def winograd_products(row):
    """The multiply-adds that a row really does, if it is Winograd's."""
    function = getattr(row.instruction, "function", None)
    loops = [inner.function.loop for inner in function.rows] if isinstance(function, Bundle) else []
    return sum(math.prod(loop.shape) for loop in loops if loop.stores[0].how == "product")


def convolutions(name):
    """(name, seconds, multiply-adds by definition, those of Winograd's products) for each forward and backward."""
    network, images = Network(twins.NETWORKS[name](nn)), np.random.default_rng(0).random((16, 1, 28, 28), np.float32)
    labels, report = np.arange(16), np.zeros(network.report_width, np.float32)
    given = np.zeros(2, np.int64), np.zeros_like(network.parameters), report, np.zeros(0, np.uint8)
    *_, call, _ = network.bind_gradient(images, labels, *given)
    program, memories = call.owners
    addresses, arena = [*map(address_of, memories)], int(network.arena_addresses[0])
    runs = [partial(Program([own]), *addresses, arena=arena) for own in program.calls]
    times = zip(*([seconds(run) for run in runs] for _ in range(41)), strict=True)
    found = []
    for row, own in zip(network.plan(images, labels).rows, times, strict=True):
        if row.names and row.names[-1].startswith("conv2d") and row.multiply_adds:
            found.append([row.names[-1], 0, row.multiply_adds, 0])
        if found and set(row.names) == {found[-1][0]}:
            found[-1][1] += statistics.median(own)
            found[-1][3] += winograd_products(row)
    return found


def run():
    threadpool_limits(1)
    for name in ("letters", "best"):
        found, peak = convolutions(name), sgemm_gflops() * 1e9 / 2
        print(f"{name}: sgemm reaches {2 * peak / 1e9:.0f} GFLOP/s")
        for label, time, defined, done in found:
            really = f", {done / time / peak:4.0%} by Winograd's own products" if done else ""
            print(f"  {label:<34}{1e6 * time:6.0f} µs, {defined / time / peak:4.0%} by definition{really}")
