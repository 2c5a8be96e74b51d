"""Cutting a batch into shards, and having the team compute a gradient and a report for each."""

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.graph.arena import floats
from tensorlite.parallel.attacks import Attack
from tensorlite.parallel.matrix import Matrix
from tensorlite.random import stream
from tensorlite.training.strategy import Job

LOSS, ACCURACY, BUFFERS = 0, 1, slice(2, None)  # the columns of a shard's report


class Shards:
    """After `compute`, `sizes`, `shares` and `reports` describe the batch's shards; a short batch may have fewer.

    The last `attackers` of a full batch's shards train and report as `attack` says.
    """

    def __init__(self, job: Job, attack: Attack | None = None, attackers: int = 0) -> None:
        config, network = job.config, job.network
        self.job, self.attack = job, attack or Attack()
        self.count, self.honest = config.shard_count, config.shard_count - attackers
        if config.batch_size < (least := self.count * network.least_shard):
            reason = ", as batch norm needs 2 samples in a shard" if least > self.count else ""
            raise UsageError(
                f"a batch of {config.batch_size} cannot be cut in {self.count}{reason}; "
                f"give --batch-size {least} or more{', or fewer --shards' * (self.count > 1)}"
            )
        self.gradient = floats(network.parameters.size)  # what the matrices reduce to
        self._gradients = floats(self.count, self.gradient.size)
        self._reports = np.zeros((self.count, 2 + network.buffers.size), np.float32)
        self._matrices: dict[int, Matrix] = {}
        self._task = job.team.register(
            self._compute_one, shared=[network.parameters, network.buffers], results=[self._gradients, self._reports]
        )

    def compute(self, rows: np.ndarray, step: int) -> Matrix:
        """The shards' gradients at the network's parameters. The network is left as it is."""
        count = self._count(rows)
        self.sizes = [(index + 1) * len(rows) // count - index * len(rows) // count for index in range(count)]
        self.shares, self.reports = np.array(self.sizes) / len(rows), self._reports[:count]
        self.job.team.run(self._task, count, step, rows)
        if count not in self._matrices:
            self._matrices[count] = Matrix(self._gradients[:count], self.gradient, self.job.team.pool)
        return self._matrices[count]

    def mean_report(self) -> np.ndarray:
        """The batch's loss, accuracy and new buffers: the shards', weighted by their sizes."""
        return np.einsum("i,ij", self.shares, self.reports)

    def finite_report(self) -> np.ndarray:
        """The same from the finite entries alone; NaN where there are none."""
        weights = np.isfinite(self.reports) * self.shares[:, None]
        with np.errstate(invalid="ignore"):
            return np.nansum(weights * self.reports, axis=0) / weights.sum(axis=0)

    def median_report(self) -> np.ndarray:
        """The same as medians, which a minority of shards cannot move outside the others' range."""
        ordered = np.sort(self.reports, axis=0)  # NaN goes last
        return ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(axis=0, dtype=np.float64)

    def _count(self, rows: np.ndarray) -> int:
        return min(self.count, len(rows) // self.job.network.least_shard)

    def _compute_one(self, worker: int, index: int, step: int, rows: np.ndarray) -> None:
        job, count, report = self.job, self._count(rows), self._reports[index]
        first, stop = index * len(rows) // count, (index + 1) * len(rows) // count
        inputs, targets = job.inputs(rows[first:stop], step, first)
        if index >= self.honest and self.attack.corrupt:
            inputs, targets = self.attack.corrupt(inputs, targets, job.classes)
        key = stream(job.config.seed, "dropout", step)
        loss, correct = job.network.gradient(
            worker, inputs, targets, self._gradients[index], report[BUFFERS], key=key, first_row=first
        )
        report[LOSS], report[ACCURACY] = loss, correct / (stop - first)
        if index >= self.honest and self.attack.report is not None:
            report.fill(self.attack.report)
