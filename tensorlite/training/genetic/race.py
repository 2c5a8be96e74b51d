"""Genetic SGD: candidates train on the same batch from the same state at different rates, and the fittest goes on."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tensorlite.cpu.runtime.kernels import Program
from tensorlite.errors import DivergedError, UsageError
from tensorlite.optim.algorithms import SgdRule
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import Slots
from tensorlite.optim.update import Update
from tensorlite.parallel import cutting
from tensorlite.parallel.network import ACCURACY, LOSS
from tensorlite.random import stream
from tensorlite.training.genetic.rate_search import RateSearch, trusted_rate
from tensorlite.training.steps.batch_growth import SampleTest, grown_batch_size
from tensorlite.training.steps.shards import Shards, add_direct, to_cotangents
from tensorlite.training.steps.strategy import Job, StepResult

MOST_FAILURES = 8  # races in a row without a winner, at which the run has diverged
SEEN, BATCH = 0, 1  # places in `_counts`: the samples that went into updates so far, and the rows in this batch


class _Step(SgdRule):
    """With a dampening of μ: v ← μv + (1 − μ)g, the first v being g; w ← (1 − λ)w − rate·v."""

    def slots(self) -> Slots:
        return ("velocity",)

    def decay(self, rate: float) -> tuple[float, float]:
        return 0.0, 1 - self.weight_decay


class Genetic:
    """A candidate is a row of each of `_ends` (weights, velocity, buffers, exact buffers), `_gradients`, `_reports` and
    `_fitness`.

    If each makes a single update, the team computes their common gradient in shards, and only the fitness comes back
    from other ranks. Otherwise each candidate computes its own gradients, on one worker.
    """

    def __init__(self, job: Job) -> None:
        self.job, config, network = job, job.config, job.network
        if (most := config.batch_size // network.least_shard) < config.inner_steps:
            raise UsageError(f"a batch of {config.batch_size} is enough for at most --inner-steps {most} of this model")
        self._tests_shards = config.adaptive_batch and config.batch_test == "shards"
        self.search, self.shards = RateSearch(config), Shards(job, only_summed=not self._tests_shards)
        self._sample_test = SampleTest(self.shards) if config.adaptive_batch and not self._tests_shards else None
        self.least_batch, self.gradient = network.least_shard, self.shards.gradient
        self.velocity, self.failures = np.zeros_like(network.parameters), 0
        self._single = config.inner_steps == config.passes == 1
        self._penalties = Penalties(config.l1, config.l2, config.clip_norm)
        self._start = (network.parameters, self.velocity, network.buffers, network.exact.vector)
        self._ends = [np.zeros((config.candidates, flat.size), flat.dtype) for flat in self._start]
        self._exact = network.exact.vector.copy()  # after the common gradient's pass
        self._gradients = np.zeros((0 if self._single else config.candidates, self.gradient.size), np.float32)
        self._reports = np.zeros((config.candidates, network.report_width), np.float32)
        self._rates, self._fitness = np.zeros(config.candidates), np.zeros(config.candidates)
        self._counts = np.zeros(2, np.int64)
        shared = [self.velocity, self.gradient, self._reports, self._exact] if self._single else list(self._start)
        results = [] if self._single else [*self._ends, self._gradients, self._reports]
        self._race = job.team.register(self._run_race, [*shared, self._rates, self._counts], [*results, self._fitness])

    def prepare(self, batch_size: int) -> None:
        if self._sample_test:  # first, as the last to be prepared sets the rows that an evaluation takes
            self._sample_test.prepare()
        self.shards.prepare(batch_size)

    def step(self, rows: np.ndarray, step: int) -> StepResult:
        job, config, wanted = self.job, self.job.config, len(rows)
        self.shards.begin_step(len(rows), step)
        if self._single or self._tests_shards or not self._counts[SEEN]:
            wanted = self._share_gradient(rows, step)
        if not self._counts[SEEN] and np.isfinite(self._reports[0, LOSS]):
            self.search.first_loss = float(self._reports[0, LOSS])
        self._rates[:], self._counts[BATCH] = self.search.draw(step), len(rows)
        judges = self.search.judging_rows(rows, step, job.train_count)
        job.team.run(self._race, config.candidates, step, np.concatenate([rows, judges]))
        if self.search.ruinous(self._fitness):
            self._fitness.fill(math.inf)
        trusted = trusted_rate(job.network.parameters, self.velocity if self._counts[SEEN] else self.gradient)
        winner = self.search.judge(self._rates, self._fitness, step, trusted)
        self.failures = self.failures + 1 if winner is None else 0
        if self.failures >= MOST_FAILURES:
            cure = "check the data and the model, or start from a lower --lr"
            raise DivergedError(f"no candidate was fit in the {self.failures} races up to step {step + 1}; {cure}")
        table = [
            {"candidate": index, "rate": rate, "fitness": fitness, "won": int(index == winner)}
            for index, (rate, fitness) in enumerate(zip(self._rates.tolist(), self._fitness.tolist(), strict=True))
        ]
        loss, accuracy = self._reports[winner or 0, [LOSS, ACCURACY]].tolist()
        rate = 0.0 if winner is None else self._decayed(winner, self._counts[SEEN])
        if winner is not None:
            self._adopt(winner)
            if self._sample_test:
                wanted = self._sample_test.grown_batch_size(rows, step)
        return StepResult(loss, accuracy, rate, {"candidates": table}, wanted if wanted > len(rows) else None)

    def state(self) -> dict[str, np.ndarray]:
        return self._velocities() | {
            "genetic/search": np.array([self.job.config.lr, self.search.centre, self.search.first_loss]),
            "genetic/counts": np.array([self._counts[SEEN], self.failures], np.int64),
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        if not all(name in state and state[name].shape == own.shape for name, own in self.state().items()):
            return
        for name, view in self._velocities().items():
            view[...] = state[name]
        self._counts[SEEN], failures = state["genetic/counts"].tolist()
        first_rate, centre, self.search.first_loss = state["genetic/search"].tolist()
        if first_rate == self.job.config.lr:  # another --lr starts the search again from there
            self.search.centre, self.failures = centre, failures

    def _velocities(self) -> dict[str, np.ndarray]:
        views = self.job.network.parameter_views(self.velocity)
        return {f"genetic/velocity/{name}": view for name, view in views.items()}

    def _share_gradient(self, rows: np.ndarray, step: int) -> int:
        """Compute the whole batch's gradient and report. Return the batch size that its shards call for."""
        config, shards, matrix = self.job.config, self.shards, self.shards.compute(rows, step)
        shards.average()
        self._reports[:], self._exact[:] = shards.mean_report(), shards.exact_buffers()
        if not self._tests_shards:
            return len(rows)
        return grown_batch_size(matrix.rows, shards.sizes, config.batch_theta, config.max_batch_size)

    def _run_race(self, candidates: range, step: int, rows: np.ndarray) -> None:
        self.shards.begin_step(int(self._counts[BATCH]), step)  # on the other ranks
        self.job.team.pool.map(lambda worker, one: self._compete(worker, one, step, rows), candidates, "racing")

    def _compete(self, worker: int, candidate: int, step: int, rows: np.ndarray) -> None:
        job, batch_size = self.job, int(self._counts[BATCH])
        batch, judges = rows[:batch_size], rows[batch_size:]
        with np.errstate(all="ignore"):  # a candidate may overflow; it then loses
            self._fitness[candidate] = math.nan
            finite = self._step_once(candidate) if self._single else self._train(worker, candidate, step, batch)
            if finite and not self.search.by_pass:
                inputs, targets = (
                    job.feed.take(judges, step, batch_size) if judges.size else job.feed.take(batch, step, 0)
                )
                self._fitness[candidate] = self._loss(worker, inputs, targets, self._vectors(candidate))

    def _loss(self, worker: int, inputs: np.ndarray, targets: np.ndarray, vectors: dict[str, np.ndarray]) -> float:
        network = self.job.network
        if network.finding(cutting.scores_at_once, inputs, targets):
            return network.eager.loss_of(network.forward(worker, inputs, **vectors), targets, **vectors)
        return float(network.eager.evaluate(inputs, targets, **vectors)[1].item())

    def _vectors(self, candidate: int) -> dict[str, np.ndarray]:
        weights, _, buffers, exact = (end[candidate] for end in self._ends)
        return {"parameters": weights, "buffers": buffers, "exact": exact}

    def _step_once(self, candidate: int) -> bool:
        self._restart(candidate)
        self._ends[3][candidate] = self._exact
        return self._update(candidate, self.gradient, self._reports[candidate], self._counts[SEEN])

    def _train(self, worker: int, candidate: int, step: int, rows: np.ndarray) -> bool:
        """All of a candidate's inner steps. It reports the mean loss and accuracy of its first pass.

        If it stays finite, its fitness is the mean loss of its last pass, until it is scored otherwise.
        """
        config, seen = self.job.config, int(self._counts[SEEN])
        pieces = _cut(len(rows), min(config.inner_steps, len(rows) // self.least_batch))
        self._restart(candidate)
        self._reports[candidate], losses = 0, []
        for inner, piece in enumerate(pieces * config.passes):
            report, size = self._own_gradient(worker, candidate, step, inner, rows, piece), piece[1] - piece[0]
            if inner < len(pieces):
                self._reports[candidate] += report * (size / len(rows))
            if not self._update(candidate, self._gradients[candidate], report, seen):
                return False
            seen += size
            losses.append(float(report[LOSS]) * size)
        self._fitness[candidate] = sum(losses[-len(pieces) :]) / len(rows)
        return True

    def _own_gradient(
        self, worker: int, candidate: int, step: int, inner: int, rows: np.ndarray, piece: tuple[int, int]
    ) -> np.ndarray:
        """Fill the candidate's gradient from shards no larger than an ordinary step's, and return their mean report."""
        job, (offset, end), gradient = self.job, piece, self._gradients[candidate]
        count = min(math.ceil((end - offset) * self.shards.count / len(rows)), (end - offset) // self.least_batch)
        count = 1 if self.shards.why_whole(len(rows)) else count
        network, vectors, bounds = job.network, self._vectors(candidate), _cut(end - offset, count)
        key, part = stream(job.config.seed, "dropout", step, inner), np.empty_like(gradient)
        starts, sizes = [offset + first for first, _ in bounds], [stop - first for first, stop in bounds]
        shards = [job.feed.take(rows[at : at + n], step, at, inner) for at, n in zip(starts, sizes, strict=True)]
        reports = np.zeros((count, self._reports.shape[1]), np.float32)
        exact = np.zeros((count, self._exact.size), np.uint8)
        cotangents, loss, direct = [], 0.0, dict[Any, np.ndarray]()
        if self.shards.coupled:
            for (inputs, _), first in zip(shards, starts, strict=True):
                (count_each, *shape), dtype = self.shards.coupled
                cotangents.append(outputs := np.empty((len(inputs) * count_each, *shape), dtype))
                network.run(worker, network.bind_outputs(inputs, np.array([key, first], np.int64), outputs, **vectors))
            targets = np.concatenate([targets for _, targets in shards])
            loss_key = stream(job.config.seed, "loss", step, inner)
            loss, direct = to_cotangents(network, cotangents, targets, loss_key, **vectors)
        gradient[:] = 0
        add_direct(network, direct, gradient[None], reports[:1])
        for index, (report, size) in enumerate(zip(reports, sizes, strict=True)):
            given: dict[str, Any] = {"key": key, "first_row": starts[index], "exact_row": exact[index], **vectors}
            cotangent = cotangents[index] if cotangents else None
            report += network.gradient(worker, *shards[index], part, cotangent=cotangent, **given)
            report[LOSS] += loss
            gradient += np.multiply(part, size / (end - offset), out=part)
        vectors["exact"][:] = network.exact.merged(exact, sizes)
        return np.average(reports, axis=0, weights=np.array(sizes, np.float64)).astype(np.float32)

    def _restart(self, candidate: int) -> None:
        for start, end in zip(self._start, self._ends, strict=True):
            end[candidate] = start

    def _update(self, candidate: int, gradient: np.ndarray, report: np.ndarray, seen: int) -> bool:
        """Return whether all of it is finite."""
        config, network, check = self.job.config, self.job.network, np.zeros((), np.float32)
        weights, velocity, buffers, _ = (end[candidate] for end in self._ends)
        rule = _Step(momentum=config.momentum, dampening=config.momentum, weight_decay=config.weight_decay or 0)
        factors = self._penalties.factors([weights], [gradient])
        scalars = np.array(rule.scalars(self._decayed(candidate, seen), 1 + seen, factors), np.float32)
        positions = network.idle(report)
        idle = [view for flat in (weights, velocity) for view in network.eager.parameters.at(flat, positions)]
        before = [view.copy() for view in idle]
        update = Update.of(rule, penalised=any(vars(self._penalties).values()))
        Program([update.bind(scalars, gradient, weights, [velocity], check=check)])()
        for view, values in zip(idle, before, strict=True):
            view[...] = values
        buffers[:] = report[network.new_buffers]
        return not check and bool(np.isfinite(buffers).all())

    def _decayed(self, candidate: int, seen: int) -> float:
        return float(self._rates[candidate] / (1 + self.job.config.rate_decay * seen))

    def _adopt(self, winner: int) -> None:
        if not self._single:
            self.gradient[:] = self._gradients[winner]
        elif self.job.team.ranks > 1:  # one update costs less than sending every candidate's state
            self._step_once(winner)
        for start, end in zip(self._start, self._ends, strict=True):
            start[:] = end[winner]
        self._counts[SEEN] += self._counts[BATCH] * self.job.config.passes


def _cut(total: int, parts: int) -> list[tuple[int, int]]:
    """The (first, stop) of `parts` runs whose lengths differ by at most 1."""
    return list(pairwise(index * total // parts for index in range(parts + 1)))
