"""Cutting a batch into shards, and having the team compute a gradient and a report for each."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Spec
from tensorlite.cpu.runtime.arena import floats
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.runtime.kernels import Call, Program
from tensorlite.cpu.runtime.pool import Jobs
from tensorlite.cpu.tuned.rows import weighted_sum
from tensorlite.errors import UsageError
from tensorlite.parallel import cutting
from tensorlite.parallel.network import LOSS, Network, Pass
from tensorlite.random import stream
from tensorlite.robust.attacks import Attack
from tensorlite.robust.matrix import Factored, Matrix, Sequel
from tensorlite.training.steps.feeding import Batch
from tensorlite.training.steps.strategy import Job

PROBE_ROWS = 8  # on which a model that cannot be captured is tried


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
        self.jobs: dict[Any, dict[str, Jobs]] = {}


class Shards:
    """After `compute`, `sizes` and `reports` describe the batch's shards; a short batch may have fewer.

    The last `attackers` of a full batch's shards train and report as `attack` says. If the rows are `only_summed`, by
    `average`, they may hold factors.

    A batch is cut only where its graph shows that this changes nothing, unless the shards are `independent` workers.
    For those, if the loss is no mean over samples, a first round collects the shards' outputs. The loss is
    differentiated on all of them, and each shard then goes back from its part of that gradient.
    """

    sees_whole_batch = True  # if not, each shard has a loss of its own

    def __init__(self, job: Job, attack: Attack | None = None, attackers: int = 0, *, only_summed: bool) -> None:
        config, network = job.config, job.network
        self.job, self.attack = job, attack or Attack()
        self.count, self.honest = config.shard_count, config.shard_count - attackers
        self.independent = config.independent_shards or bool(job.aggregator or job.attack)
        self.examples = job.feed.take(np.linspace(0, job.train_count - 1, PROBE_ROWS, dtype=np.int64), 0, 0)
        if config.batch_size < (least := self.count * network.least_shard):
            reason = ", as batch norm needs 2 samples in a shard" if least > self.count else ""
            raise UsageError(
                f"a batch of {config.batch_size} cannot be cut in {self.count}{reason}; "
                f"give --batch-size {least} or more{', or fewer --shards' * (self.count > 1)}"
            )
        network.hold()
        first_size = max(min(config.batch_size, job.train_count), network.least_shard)
        if not self.independent and self.count > 1:
            self.count = self.honest = cutting.worthwhile(network.eager, *self.examples, self.count, config.batch_size)
        self._gradients = floats(self.count, network.parameters.size)
        alone = only_summed and self.count == 1
        self.gradient = self._gradients[0] if alone else floats(network.parameters.size)  # what the matrices reduce to
        self._reports = np.zeros((self.count, network.report_width), np.float32)
        self._matrices: dict[int, Matrix] = {}
        self._cuts: dict[int, Cut] = {}
        self._exact = np.zeros((self.count, network.exact.vector.size), np.uint8)
        self.coupled = None  # the outputs of one sample, if the loss must see the whole batch
        if self.count > 1 and self.independent and self.sees_whole_batch:
            self.coupled = cutting.coupled_outputs(network.eager, *self.examples, job.notify)
        self._only_summed = only_summed and not attackers and not self.coupled
        self._room, self._generation = 0, network.generation
        self._register(config.batch_size)
        network.guard.watch(*self._traced(first_size))
        if not config.genetic:
            network.share_budget(self.count_for(first_size))

    def why_whole(self, size: int) -> str | None:
        """Why a batch of this size is not cut, if it would otherwise be."""
        if self.independent or (count := min(self.job.config.shard_count, size // self.job.network.least_shard)) < 2:
            return None
        return self.job.network.finding(cutting.why_whole, *self.examples, max(2, size // count), max(3, size))

    def count_for(self, size: int) -> int:
        """The shards in a batch of this size."""
        return 1 if self.why_whole(size) else min(self.count, size // self.job.network.least_shard)

    def begin_step(self, size: int, step: int) -> None:
        """Trace a model again that is not known to stay as it is."""
        if not self.job.network.guard.settled:
            self.job.network.begin_step(step, *self._traced(size))

    def _traced(self, size: int) -> list[Spec]:
        """What the model's Python is called with in a step: the batch, or an independent worker's part of it."""
        size = size // self.count_for(size) if self.independent else size
        return [cutting.spec_for(x, size) for x in self.examples[: 1 if self.coupled else 2]]

    def _register(self, batch_size: int) -> None:
        """Make the tasks known, with room for the outputs of batches up to this size."""
        network, team = self.job.network, self.job.team
        shared = [network.parameters, network.buffers, network.exact.vector]
        results = [self._gradients, self._reports, self._exact]
        if not self.coupled:
            self._task = team.register(partial(self._run, "loss"), shared, results)
            return
        self._room = batch_size + network.least_shard
        rows, (shape, dtype) = max(-(-self._room // self.count), 2 * network.least_shard), self.coupled
        self._outputs = np.zeros((self.count, rows * shape[0], *shape[1:]), dtype)  # and then their cotangents
        self._cuts.clear()
        self._first_round = team.register(partial(self._run, "outputs"), shared, [self._outputs])
        self._task = team.register(partial(self._run, "cotangent"), [self._outputs], results)

    def prepare(self, batch_size: int) -> None:
        network, size = (
            self.job.network,
            max(-(-batch_size // self.count_for(batch_size)), self.job.network.least_shard),
        )
        network.prepare(*self._some_shard(size), self._cut(batch_size).as_factors, bool(self.coupled))
        if self.coupled and batch_size > self._room:
            self._register(batch_size)

    def compute(self, rows: np.ndarray, step: int) -> Matrix:
        """The shards' gradients at the network's parameters. The network is left as it is."""
        self.begin_step(len(rows), step)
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
        if count == 1 and self._only_summed and math.isnan(self.reports[0, LOSS]):
            self.average()
            if not self.gradient.any():  # 0 / 0, as no label counts
                self.reports[0, LOSS] = 0
        return self._matrices[count]

    def average(self, then: Sequel | None = None) -> None:
        """Set `gradient` to the shards' mean, weighted by their sizes. `then` is as for `Matrix.weighted_sum`."""
        self._matrices[len(self.sizes)].weighted_sum(self._last.shares, then, self._last.factored)

    def mean_report(self) -> np.ndarray:
        """The batch's report: the shards', weighted by their sizes."""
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
        network = self.job.network
        if network.workers < self.job.team.pool.size and self.count_for(size) > network.workers:
            network.share_budget(self.count_for(size))  # a batch that stayed whole is now cut
        if self._generation != network.generation:
            self._cuts, self._generation = {}, network.generation
        if size not in self._cuts:
            cut = Cut(size, self._reports[: self.count_for(size)])
            if self._only_summed and len(set(cut.sizes)) == 1 < len(cut.sizes):  # all shards' factors must be alike
                cut.as_factors, cut.factored = True, self.job.network.factors(*self._some_shard(cut.sizes[0]))
            self._cuts = dict(list(self._cuts.items())[-1:]) | {size: cut}
        return self._cuts[size]

    def _some_shard(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        return self.job.feed.take(np.arange(size) % self.job.train_count, 0, 0)

    def _outputs_of(self, index: int, size: int) -> np.ndarray:
        assert self.coupled
        return self._outputs[index, : size * self.coupled.shape[0]]

    def _compute_coupled(self, cut: Cut, step: int, rows: np.ndarray) -> None:
        job, count = self.job, len(cut.sizes)
        job.team.run(self._first_round, count, step, rows)
        outputs = [self._outputs_of(index, size) for index, size in enumerate(cut.sizes)]
        examples = job.feed.examples(step)
        targets = examples.targets[rows if examples.rows is None else examples.rows[rows]]
        if examples.transform:
            spans = itertools.pairwise(cut.bounds)
            targets = np.concatenate([job.feed.take(rows[first:stop], step, first)[1] for first, stop in spans])
        for index in range(self.honest, count) if self.attack.corrupt else ():
            first, stop = cut.bounds[index : index + 2]
            self._corrupt(job.feed.take(rows[first:stop], step, first)[0], targets[first:stop])
        loss, direct = to_cotangents(job.network, outputs, targets, stream(job.config.seed, "loss", step))
        job.team.run(self._task, count, step, rows)
        self._reports[:count, LOSS] = loss
        add_direct(job.network, direct, self._gradients[:count], self._reports[:count])

    def _run(self, kind: Pass, items: range, step: int, rows: np.ndarray) -> None:
        """Each shard is one table of calls, from its stored pixels to its gradient, which any worker may take."""
        self.begin_step(len(rows), step)  # on the other ranks
        job, cut, examples = self.job, self._cut(len(rows)), self.job.feed.examples(step)
        if cut.batch is None or cut.batch.examples is not examples:
            cut.batch, cut.jobs = Batch(examples, len(rows)), {}
        if (key := (kind, job.network.timer)) not in cut.jobs:
            tables = [self._bind(kind, cut, cut.batch, index) for index in items]
            shard = cut.batch.inputs[: cut.sizes[0]], cut.batch.targets[: cut.sizes[0]]
            once = job.network.bind_beforehand(*shard) if cut.as_factors else []
            rounds = {"preparing weights": [once], "computing shards": tables} if once else {"computing shards": tables}
            cut.jobs[key] = {
                name: Jobs(job.team.pool, own, job.network.arena_addresses) for name, own in rounds.items()
            }
        if kind != "cotangent":  # that goes on with the batch of the round before
            cut.batch.load(rows, job.feed.key(step))
            cut.positions[:, 0] = stream(job.config.seed, "dropout", step)
        self._run_jobs(cut.jobs[key])

    def _run_jobs(self, rounds: dict[str, Jobs]) -> None:
        for name, jobs in rounds.items():
            self.job.team.pool.run(jobs, name)
        self.job.network.raise_faults()

    def _feeding(self, cut: Cut, batch: Batch, index: int) -> list[Call]:
        first, stop = cut.bounds[index : index + 2]
        calls = batch.calls(first, stop)
        if index >= self.honest and self.attack.corrupt:
            calls.append(Callback(partial(self._corrupt, batch.inputs[first:stop], batch.targets[first:stop])).bind())
        return calls

    def _bind(self, kind: Pass, cut: Cut, batch: Batch, index: int) -> list[Call]:
        network, (first, stop) = self.job.network, cut.bounds[index : index + 2]
        inputs, targets, position = batch.inputs[first:stop], batch.targets[first:stop], cut.positions[index]
        feeding = self._feeding(cut, batch, index)
        if kind == "outputs":
            return feeding + network.bind_outputs(inputs, position, self._outputs_of(index, stop - first))
        given = inputs, targets, position, self._gradients[index], self._reports[index], self._exact[index]
        if kind == "cotangent":
            return network.bind_gradient(*given, cotangent=self._outputs_of(index, stop - first))
        return feeding + network.bind_gradient(*given, factored=cut.as_factors)

    def _corrupt(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        assert self.attack.corrupt
        inputs[...], targets[...] = self.attack.corrupt(inputs, targets, self.job.classes)


def to_cotangents(
    network: Network, outputs: list[np.ndarray], targets: np.ndarray, key: int, **vectors: np.ndarray
) -> tuple[float, dict[Tensor, np.ndarray]]:
    """Overwrite the shards' outputs with cotangents, whose gradients have the whole batch's as their weighted mean.

    Return the loss, and what each gradient lacks if the loss also reads parameters by itself.
    """
    loss, cotangent, direct = network.eager.whole_loss(np.concatenate(outputs), targets, key, **vectors)
    parts = np.split(cotangent, np.cumsum([len(part) for part in outputs[:-1]], dtype=int))
    for own, part in zip(outputs, parts, strict=True):
        own[...] = part * (len(cotangent) / len(part))
    return loss, direct


def add_direct(network: Network, direct: dict[Tensor, np.ndarray], gradients: np.ndarray, reports: np.ndarray) -> None:
    """Add to each shard's rows the gradients of the parameters that the loss reads by itself."""
    flat = network.eager.parameters
    for at, tensor in enumerate(flat.tensors.values(), network.reached.start):
        for gradient, report in zip(gradients, reports, strict=True) if tensor in direct else ():
            flat.view(gradient, tensor)[...] += direct[tensor]
            report[at] = 1
