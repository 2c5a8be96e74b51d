"""Shards that are clients: each has its own data, and may take several steps on it before it reports."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.compiler.functions import Generated, copy
from tensorlite.cpu.runtime.arena import floats
from tensorlite.cpu.runtime.kernels import Call
from tensorlite.cpu.runtime.pool import Jobs
from tensorlite.parallel.network import Pass
from tensorlite.random import generator, stream
from tensorlite.robust.attacks import Attack
from tensorlite.robust.matrix import Matrix
from tensorlite.training.steps.feeding import Batch
from tensorlite.training.steps.shards import Cut, Shards
from tensorlite.training.steps.strategy import Job

LEAST_SHUFFLED = 256  # rows at a time, so that a tiny client does not need a generator for each of its many passes

# For the gradient g at a client's weights w, in a round that began at s: the new w, and at the end s − w.
_first_step = Generated(lambda s, g, rate: [s - rate * g])
_only_step = Generated(lambda g, rate: [rate * g])
_plain_step = Generated(lambda s, w, g, rate, pull: [w - rate * g])
_pulled_step = Generated(lambda s, w, g, rate, pull: [w - rate * (g + pull * (w - s))])
_last_step = Generated(lambda s, w, g, rate, pull: [(s - w) + rate * (g + pull * (w - s))])
_mean = Generated(lambda rows: [rows.mean(axis=0)])
_larger = Generated(lambda a, b: [np.maximum(a, b)])
_pull = Generated(lambda w, strengths: [strengths[0] + strengths[2] / np.maximum(np.sqrt((w * w).sum()), 1e-30)])
_penalised = Generated(lambda g, w, pull, l1, reached: [g + reached * (pull * w + l1 * np.sign(w))])


class Clients(Shards):
    """`draw` chooses a round's clients, one for each shard, and their rows. Shards count by their clients' sizes.

    The last clients are faulty, in the same share as the shards, and the attackers' shards are filled from them alone.
    """

    sees_whole_batch = False

    def __init__(self, job: Job, attack: Attack, attackers: int, *, only_summed: bool) -> None:
        super().__init__(job, attack, attackers, only_summed=only_summed)
        assert job.partition
        self.parts, self.steps = job.partition.parts, job.config.local_steps or 1
        self.first_faulty = len(self.parts) - len(self.parts) * attackers // self.count
        self.chosen = np.arange(self.count)
        self._rounds, self._taken = 0, np.zeros(len(self.parts), np.int64)  # the rows that each client has used in them
        self._shuffled: dict[int, tuple[int, np.ndarray]] = {}  # each client's latest stretch, and its number

    def draw(self, step: int) -> np.ndarray:
        """The rows of each local step's batch, end to end. A client goes on where its last round ended."""
        if step < self._rounds:
            self._rounds, self._taken[:] = 0, 0
        sizes = self.steps * np.array(self._cut(self.job.config.batch_size).sizes)
        if len(self.parts) == self.count:
            self._rounds, self._taken[:] = step, step * sizes
        for earlier in range(self._rounds, step):  # after a resume
            self._taken[self._choose(earlier)] += sizes
        self.chosen = self._choose(step)
        rows = map(self._rows, self.chosen.tolist(), self._taken[self.chosen].tolist(), sizes.tolist())
        self._taken[self.chosen] += sizes
        self._rounds = step + 1
        return np.concatenate([own.reshape(self.steps, -1) for own in rows], axis=1).ravel()

    def _choose(self, step: int) -> np.ndarray:
        if (everyone := len(self.parts)) == self.count:
            return np.arange(everyone)
        rng = generator(self.job.config.seed, "clients", step)
        honest = rng.choice(self.first_faulty, self.honest, replace=False)
        faulty = rng.choice(everyone - self.first_faulty, self.count - self.honest, replace=False)
        return np.sort(np.concatenate([honest, self.first_faulty + faulty]))

    def compute(self, rows: np.ndarray, step: int) -> Matrix:
        matrix = super().compute(rows, step)
        self.sizes = [len(self.parts[client]) for client in self.chosen]
        self._last.shares[:] = np.array(self.sizes) / sum(self.sizes)
        return matrix

    def _rows(self, client: int, first: int, count: int) -> np.ndarray:
        """A part of the endless sequence in which a client goes through its data, shuffled anew for each pass."""
        part = self.parts[client]
        passes = -(-LEAST_SHUFFLED // len(part))
        length, pieces = passes * len(part), []
        for stretch in range(first // length, (first + count - 1) // length + 1):
            if self._shuffled.get(client, (-1,))[0] != stretch:
                rng = generator(self.job.config.seed, "client's order", stretch, client)
                self._shuffled[client] = stretch, rng.permuted(np.tile(part, (passes, 1)), axis=1).ravel()
            pieces.append(
                self._shuffled[client][1][max(0, first - stretch * length) : first + count - stretch * length]
            )
        return np.concatenate(pieces)


class LocalSteps(Clients):
    """A shard's row is the round's first weights less those that its client reaches by plain SGD.

    It reports the mean loss and accuracy of its steps, and its last buffers. All of a client's round is one table.
    """

    def __init__(self, job: Job, attack: Attack, attackers: int) -> None:
        super().__init__(job, attack, attackers, only_summed=False)
        self._rate, self._pull = (np.array(x, np.float32) for x in (job.config.client_rate, job.config.proximal))
        self._weights = [floats(self.gradient.size) for _ in range(self.count)]
        self._positions = np.zeros((self.steps, self.count, 2), np.int64)
        self._batches: list[Batch] = []

    def begin_step(self, size: int, step: int) -> None:
        super().begin_step(self.job.config.batch_size, step)

    def _cut(self, size: int) -> Cut:
        return super()._cut(self.job.config.batch_size)

    def _run(self, kind: Pass, items: range, step: int, rows: np.ndarray) -> None:
        self.begin_step(len(rows), step)  # on the other ranks
        job, cut, examples = self.job, self._cut(len(rows)), self.job.feed.examples(step)
        if cut.batch is None or cut.batch.examples is not examples:
            cut.batch, cut.jobs = Batch(examples, cut.bounds[-1]), {}
            self._batches = [Batch(examples, cut.bounds[-1], after=cut.batch) for _ in range(self.steps)]
            self._positions[:] = cut.positions
        if job.network.timer not in cut.jobs:
            tables = [self._bind_round(cut, index) for index in items]
            cut.jobs[job.network.timer] = {"local steps": Jobs(job.team.pool, tables, job.network.arena_addresses)}
        for inner, (batch, own) in enumerate(zip(self._batches, rows.reshape(self.steps, -1), strict=True)):
            batch.load(own, job.feed.key(step, inner))
            self._positions[inner, :, 0] = stream(job.config.seed, "dropout", step, inner)
        self._run_jobs(cut.jobs[job.network.timer])

    def _bind_round(self, cut: Cut, index: int) -> Iterable[Call]:
        network, (first, stop) = self.job.network, cut.bounds[index : index + 2]
        row, report, exact = self._gradients[index], self._reports[index], self._exact[index]
        own = {"buffers": np.empty_like(network.buffers), "exact": np.empty_like(exact)}
        scores, reached = np.zeros((self.steps, 2), np.float32), report[network.reached]
        ever_reached = np.zeros_like(reached)
        vectors: dict[str, Any] = {}  # the first step reads the network's own
        for inner, batch in enumerate(self._batches):
            if inner:
                vectors = {"parameters": self._weights[index], **own}
                pairs = zip((report[network.new_buffers], exact), own.values(), strict=True)
                yield from (copy.bind([new], [kept]) for new, kept in pairs if kept.size)
            yield from self._feeding(cut, batch, index)
            shard = batch.inputs[first:stop], batch.targets[first:stop], self._positions[inner, index]
            yield from network.bind_gradient(*shard, row, report, exact, **vectors)
            yield copy.bind([report[:2]], [scores[inner]])
            yield _larger.bind([reached, ever_reached if inner else reached], [ever_reached])
            yield from self._bind_penalties(vectors.get("parameters", network.parameters), row, reached)
            yield self._bind_update(inner, self._weights[index], row)
        yield _mean.bind([scores], [report[:2]])
        yield copy.bind([ever_reached], [reached])

    def _bind_penalties(self, weights: np.ndarray, row: np.ndarray, reached: np.ndarray) -> Iterable[Call]:
        """Add weight decay and the penalties to the gradient of each parameter that has one."""
        config, flat = self.job.config, self.job.network.eager.parameters
        strengths = np.array([config.weight_decay or 0, config.l1, config.l2], np.float32)
        if not strengths.any():
            return
        pull = np.array(strengths[0])
        if config.l2:
            yield _pull.bind([weights, strengths], [pull])
        for at, (w, g) in enumerate(zip(flat.views(weights).values(), flat.views(row).values(), strict=True)):
            yield _penalised.bind([g, w, pull, strengths[1, ...], reached[at, ...]], [g])

    def _bind_update(self, inner: int, weights: np.ndarray, row: np.ndarray) -> Call:
        """`row` holds the gradient, and after the last step the difference."""
        start, last = self.job.network.parameters, inner == self.steps - 1
        if not inner:
            given = [row, self._rate]
            return _only_step.bind(given, [row]) if last else _first_step.bind([start, *given], [weights])
        update = _last_step if last else _pulled_step if self._pull else _plain_step
        return update.bind([start, weights, row, self._rate, self._pull], [row if last else weights])
