"""Growing the batch while its gradient is mostly noise: the norm test of Byrd, Chin, Nocedal and Wu (2012)."""

import math
from collections.abc import Sequence

import numpy as np

from tensorlite.cpu.lengths import norm
from tensorlite.cpu.tuned.rows import in_doubles, point_distances, weighted_sum
from tensorlite.errors import UsageError
from tensorlite.parallel import cutting
from tensorlite.random import stream
from tensorlite.training.steps.shards import Shards


def grown_batch_size(gradients: np.ndarray, sizes: Sequence[int] | np.ndarray, theta: float, cap: int) -> int:
    """The batch size at which the gradient's error is at most `theta` times its norm: never less than the present one.

    `gradients` is (shards, d), each row the mean over its shard. The variance V of one sample's gradient is estimated
    as Σnₛ‖gₛ − g‖²/(shards − 1), and the size wanted is V/(θ²‖g‖²), up to `cap`.
    """
    counts = np.asarray(sizes, np.float64)
    present = int(counts.sum())
    if len(counts) < 2 or present >= cap:
        return present
    rows = np.ascontiguousarray(gradients, np.float32 if gradients.dtype == np.float32 else np.float64)
    mean, squares, width = np.empty_like(rows[0]), np.empty(len(rows)), rows.shape[1]
    for kernel, *given in (
        (weighted_sum, (counts / present).astype(rows.dtype), mean),
        (point_distances, mean, squares),
    ):
        (kernel if rows.dtype == np.float32 else in_doubles(kernel))(rows, len(rows), width, 0, width, *given)
    return _norm_test(float((counts * squares).sum()) / (len(counts) - 1), norm([mean]), present, theta, cap)


def _norm_test(variance: float, length: float, present: int, theta: float, cap: int) -> int:
    tolerated = theta * theta * length * length
    if not math.isfinite(variance) or variance <= present * tolerated:
        return present
    return cap if variance >= cap * tolerated else math.ceil(variance / tolerated)


class SampleTest:
    """The same test on every sample's own gradient, at the network's weights.

    The gradients are not kept. Each shard sums them and their squared norms, as Σ‖gᵢ − g‖² = Σ‖gᵢ‖² − B‖g‖².
    """

    def __init__(self, shards: Shards) -> None:
        self.job = job = shards.job
        network = job.network
        refusal = "--batch-test samples needs each sample's own gradient, but {}; give --batch-test shards"
        if network.least_shard > 1:
            raise UsageError(refusal.format("batch norm cannot train on one sample"))
        reason = network.finding(cutting.why_whole, *shards.examples, *cutting.SIZES)
        if reason and (reason != cutting.UNCAPTURED.reason or not cutting.is_mean(network.eager, *shards.examples)):
            raise UsageError(refusal.format(f"{reason}, so the loss is not a mean over samples"))
        self._sums = np.zeros((shards.count, network.parameters.size), np.float32)
        self._squares = np.zeros(shards.count)
        shared = [network.parameters, network.buffers, network.exact.vector]
        self._task = job.team.register(self._run, shared, [self._sums, self._squares])

    def prepare(self) -> None:
        self.job.network.prepare(*self.job.feed.take(np.arange(1), 0, 0))

    def grown_batch_size(self, rows: np.ndarray, step: int) -> int:
        config, present = self.job.config, len(rows)
        if not 1 < present < config.max_batch_size:
            return present
        self.job.team.run(self._task, count := min(len(self._sums), present), step, rows)
        with np.errstate(all="ignore"):
            length = norm([self._sums[:count].sum(axis=0)]) / present
        variance = (sum(self._squares[:count].tolist()) - present * length * length) / (present - 1)
        return _norm_test(variance, length, present, config.batch_theta, config.max_batch_size)

    def _run(self, shards: range, step: int, rows: np.ndarray) -> None:
        self.job.team.pool.map(lambda worker, one: self._sum(worker, one, step, rows), shards, "testing the batch")

    def _sum(self, worker: int, shard: int, step: int, rows: np.ndarray) -> None:
        job, count = self.job, min(len(self._sums), len(rows))
        first, stop = shard * len(rows) // count, (shard + 1) * len(rows) // count
        inputs, targets = job.feed.take(rows[first:stop], step, first)
        gradient = np.empty_like(job.network.parameters)
        key = stream(job.config.seed, "dropout", step)
        self._sums[shard], self._squares[shard] = 0, 0
        for at in range(stop - first):
            sample = inputs[at : at + 1], targets[at : at + 1]
            job.network.gradient(worker, *sample, gradient, key=key, first_row=first + at)
            with np.errstate(all="ignore"):  # what is not finite leaves the batch as it is
                self._sums[shard] += gradient
                self._squares[shard] += np.square(norm([gradient]))
