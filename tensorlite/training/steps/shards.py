"""Cutting a batch into shards, and having the team compute a gradient and a report for each."""

from typing import Any

import numpy as np

from tensorlite.cpu.runtime.arena import floats
from tensorlite.cpu.runtime.kernels import Program
from tensorlite.cpu.tuned.rows import weighted_sum
from tensorlite.errors import UsageError
from tensorlite.parallel.network import Network
from tensorlite.parallel.threads import Jobs
from tensorlite.random import stream
from tensorlite.robust.attacks import Attack
from tensorlite.robust.matrix import Factored, Matrix, Sequel
from tensorlite.training.steps.feeding import Batch
from tensorlite.training.steps.strategy import Job

LOSS, ACCURACY, BUFFERS = 0, 1, slice(2, None)  # the columns of a shard's report
PROBE_ROWS = 8  # on which a loss of the user's is tried


class Cut:
    """How a batch of one size is cut, and what is bound for it."""

    def __init__(self, size: int, reports: np.ndarray) -> None:
        count, width = reports.shape
        self.bounds = [index * size // count for index in range(count + 1)]
        self.sizes, self.shares = np.diff(self.bounds).tolist(), (np.diff(self.bounds) / size).astype(np.float32)
        self.reports, self.report = reports, np.zeros(width, np.float32)
        self.merge = Program([weighted_sum.bind(reports, count, width, 0, width, self.shares, self.report)])
        self.positions = np.array([(0, first) for first in self.bounds[:-1]], np.int64)  # dropout's key, the first row
        self.as_factors = False
        self.factored: Factored = ()
        self.batch: Batch | None = None
        self.jobs: Jobs | None = None


class Shards:
    """After `compute`, `sizes` and `reports` describe the batch's shards; a short batch may have fewer.

    The last `attackers` of a full batch's shards train and report as `attack` says. If the rows are `only_summed`, by
    `average`, they may hold factors.

    If the loss is no mean over samples, a first round collects the shards' outputs. The loss is differentiated on all
    of them, and each shard then goes back from its part of that gradient.
    """

    def __init__(self, job: Job, attack: Attack | None = None, attackers: int = 0, *, only_summed: bool) -> None:
        config, network = job.config, job.network
        self.job, self.attack = job, attack or Attack()
        self.count, self.honest = config.shard_count, config.shard_count - attackers
        if config.batch_size < (least := self.count * network.least_shard):
            reason = ", as batch norm needs 2 samples in a shard" if least > self.count else ""
            raise UsageError(
                f"a batch of {config.batch_size} cannot be cut in {self.count}{reason}; "
                f"give --batch-size {least} or more{', or fewer --shards' * (self.count > 1)}"
            )
        network.hold()
        self.gradient = floats(network.parameters.size)  # what the matrices reduce to
        self._gradients = floats(self.count, self.gradient.size)
        self._reports = np.zeros((self.count, 2 + network.buffers.size), np.float32)
        self._matrices: dict[int, Matrix] = {}
        self._cuts: dict[int, Cut] = {}
        self._exact = np.zeros((self.count, network.exact.vector.size), np.uint8)
        self.coupled = None  # the outputs of one sample, if the loss must see the whole batch
        if self.count > 1:
            spread = np.linspace(0, job.train_count - 1, PROBE_ROWS, dtype=np.int64)
            self.coupled = network.eager.coupled_outputs(*job.feed.take(spread, 0, 0))
        self._only_summed = only_summed and not attackers and not self.coupled
        self._room = 0
        self._register(config.batch_size)

    def _register(self, batch_size: int) -> None:
        """Make the tasks known, with room for the outputs of batches up to this size."""
        network, team = self.job.network, self.job.team
        shared = [network.parameters, network.buffers, network.exact.vector]
        results = [self._gradients, self._reports, self._exact]
        if not self.coupled:
            self._task = team.register(self._compute_one, shared, results, self._compute_natively)
            return
        self._room = batch_size + network.least_shard
        rows, (shape, dtype) = max(-(-self._room // self.count), 2 * network.least_shard), self.coupled
        self._outputs = np.zeros((self.count, rows * shape[0], *shape[1:]), dtype)  # and then their cotangents
        self._first_round = team.register(self._output_one, shared, [self._outputs])
        self._task = team.register(self._compute_one, [self._outputs], results)

    def prepare(self, batch_size: int) -> None:
        network, size = self.job.network, max(-(-batch_size // self.count), self.job.network.least_shard)
        network.prepare(
            *self.job.feed.take(np.arange(size), 0, 0), self._cut(batch_size).as_factors, bool(self.coupled)
        )
        if self.coupled and batch_size > self._room:
            self._register(batch_size)

    def compute(self, rows: np.ndarray, step: int) -> Matrix:
        """The shards' gradients at the network's parameters. The network is left as it is."""
        self._last = cut = self._cut(len(rows))
        count = len(cut.sizes)
        self.sizes, self.reports = cut.sizes, cut.reports
        if self.coupled:
            self._compute_coupled(cut, step, rows)
        else:
            self.job.team.run(self._task, count, step, rows)
        if self.attack.report is not None:
            self.reports[self.honest :] = self.attack.report
        if count not in self._matrices:
            self._matrices[count] = Matrix(self._gradients[:count], self.gradient, self.job.team.pool)
        return self._matrices[count]

    def average(self, then: Sequel | None = None) -> None:
        """Set `gradient` to the shards' mean, weighted by their sizes. `then` is as for `Matrix.weighted_sum`."""
        self._matrices[len(self.sizes)].weighted_sum(self._last.shares, then, self._last.factored)

    def mean_report(self) -> np.ndarray:
        """The batch's loss, accuracy and new buffers: the shards', weighted by their sizes."""
        self._last.merge()
        if self.job.network.buffers.size:  # rounding must not move a value that all shards agree on
            np.copyto(self._last.report, self.reports[0], where=(self.reports == self.reports[0]).all(axis=0))
        return self._last.report

    def finite_report(self) -> np.ndarray:
        """The same from the finite entries alone; NaN where there are none."""
        weights = np.isfinite(self.reports) * np.array(self.sizes, np.float64)[:, None]
        with np.errstate(invalid="ignore"):
            return np.nansum(weights * self.reports, axis=0) / weights.sum(axis=0)

    def median_report(self) -> np.ndarray:
        """The same as medians, which a minority of shards cannot move outside the others' range."""
        ordered = np.sort(self.reports, axis=0)  # NaN goes last
        return ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(axis=0, dtype=np.float64)

    def exact_buffers(self, median: bool = False) -> np.ndarray:
        """The new values of the buffers that are not in the reports."""
        return self.job.network.exact.merged(self._exact[: len(self.sizes)], self.sizes, median)

    def _cut(self, size: int) -> Cut:
        """Batches have a size or two at a time, so only the latest cuts are kept."""
        if size not in self._cuts:
            cut = Cut(size, self._reports[: size // self.job.network.least_shard])
            if self._only_summed and len(set(cut.sizes)) == 1:  # the factors of all shards must be alike
                shard = self.job.feed.take(np.arange(cut.sizes[0]), 0, 0)
                cut.as_factors, cut.factored = True, self.job.network.factors(*shard)
            self._cuts = dict(list(self._cuts.items())[-1:]) | {size: cut}
        return self._cuts[size]

    def _take(self, index: int, step: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """A shard's inputs, its targets and its position."""
        first, stop = self._cut(len(rows)).bounds[index : index + 2]
        inputs, targets = self.job.feed.take(rows[first:stop], step, first)
        if index >= self.honest and self.attack.corrupt:
            inputs, targets = self.attack.corrupt(inputs, targets, self.job.classes)
        return inputs, targets, {"key": stream(self.job.config.seed, "dropout", step), "first_row": first}

    def _compute_one(self, worker: int, index: int, step: int, rows: np.ndarray) -> None:
        (inputs, targets, position), report = self._take(index, step, rows), self._reports[index]
        loss, correct = self.job.network.gradient(
            *(worker, inputs, targets, self._gradients[index], report[BUFFERS]),
            exact_row=self._exact[index],
            cotangent=self._outputs_of(index, len(inputs)) if self.coupled else None,
            factored=self._cut(len(rows)).as_factors,
            **position,
        )
        report[LOSS], report[ACCURACY] = loss, correct / len(inputs)

    def _outputs_of(self, index: int, size: int) -> np.ndarray:
        assert self.coupled
        return self._outputs[index, : size * self.coupled.shape[0]]

    def _output_one(self, worker: int, index: int, step: int, rows: np.ndarray) -> None:
        inputs, _, position = self._take(index, step, rows)
        self._outputs_of(index, len(inputs))[...] = self.job.network.training_outputs(worker, inputs, **position)

    def _compute_coupled(self, cut: Cut, step: int, rows: np.ndarray) -> None:
        job, count = self.job, len(cut.sizes)
        job.team.run(self._first_round, count, step, rows)
        outputs = [self._outputs_of(index, size) for index, size in enumerate(cut.sizes)]
        examples = job.feed.examples(step)
        targets = examples.targets[rows if examples.rows is None else examples.rows[rows]]
        for index in range(self.honest, count) if self.attack.corrupt else ():
            targets[slice(*cut.bounds[index : index + 2])] = self._take(index, step, rows)[1]
        loss, direct = to_cotangents(job.network, outputs, targets, stream(job.config.seed, "loss", step))
        job.team.run(self._task, count, step, rows)
        self._reports[:count, LOSS] = loss
        if direct is not None:
            self._gradients[:count] += direct

    def _compute_natively(self, items: range, step: int, rows: np.ndarray) -> bool:
        """The same for many shards, with no Python between them, unless the model, an attack or a profile needs it."""
        job, cut, examples = self.job, self._cut(len(rows)), self.job.feed.examples(step)
        if self.attack.corrupt or any(job.network.timers):
            return False
        if cut.batch is None or cut.batch.examples is not examples:
            cut.batch = Batch(examples, len(rows))
            cut.jobs = self._bind(cut, cut.batch, items)
        if cut.jobs is None:
            return False
        cut.batch.load(rows, job.feed.key(step))
        cut.positions[:, 0] = stream(job.config.seed, "dropout", step)
        job.team.pool.run(cut.jobs, "computing shards")
        job.network.raise_faults()
        return True

    def _bind(self, cut: Cut, batch: Batch, items: range) -> Jobs | None:
        network, jobs = self.job.network, []
        for index in items:
            first, stop = cut.bounds[index : index + 2]
            given = batch.inputs[first:stop], batch.targets[first:stop], cut.positions[index]
            results = self._gradients[index], self._reports[index], self._exact[index]
            calls = network.bind_gradient(*given, *results, cut.as_factors)
            if calls is None:
                return None
            jobs.append([*batch.calls(first, stop), *calls])
        return Jobs(self.job.team.pool, jobs, network.arena_addresses)


def to_cotangents(
    network: Network, outputs: list[np.ndarray], targets: np.ndarray, key: int, **vectors: np.ndarray
) -> tuple[float, np.ndarray | None]:
    """Overwrite the shards' outputs with cotangents, whose gradients have the whole batch's as their weighted mean.

    Return the loss, and what each gradient lacks if the loss also reads parameters by itself.
    """
    loss, cotangent, direct = network.eager.whole_loss(np.concatenate(outputs), targets, key, **vectors)
    parts = np.split(cotangent, np.cumsum([len(part) for part in outputs[:-1]], dtype=int))
    for own, part in zip(outputs, parts, strict=True):
        own[...] = part * (len(cotangent) / len(part))
    return loss, direct
