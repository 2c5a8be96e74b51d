"""The ordinary step: each shard of the batch gives a gradient, a rule combines them, and the optimizer follows."""

import math
from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from tensorlite.cpu.runtime.kernels import Call
from tensorlite.errors import DivergedError, ShapeError, UsageError
from tensorlite.nn.ensemble import members_in
from tensorlite.optim.algorithms import SgdRule
from tensorlite.optim.flat_optimizer import flat_optimizer
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import Rule, make_rule
from tensorlite.optim.schedules import Schedule
from tensorlite.parallel.network import ACCURACY, LOSS
from tensorlite.random import generator
from tensorlite.robust import aggregation
from tensorlite.robust.advice import known_failures
from tensorlite.robust.attacks import Attack, choose_attack
from tensorlite.robust.matrix import Matrix
from tensorlite.robust.searching import Search
from tensorlite.training.config import Config
from tensorlite.training.scoring import as_number
from tensorlite.training.steps.batch_growth import grown_batch_size
from tensorlite.training.steps.shards import Shards
from tensorlite.training.steps.strategy import Job, StepResult
from tensorlite.training.steps.user_optimizer import UserOptimizer


class DataParallel:
    def __init__(self, job: Job) -> None:
        self.job, config, network = job, job.config, job.network
        self.aggregator = aggregation.Aggregator(
            job.aggregator or config.aggregator, config.faulty, config.mixing, config.bucketing, config.arc
        )
        _check(config, self.aggregator)
        self.least_batch = self.aggregator.least_rows * network.least_shard
        self._plain = self.aggregator.rule is aggregation.average and not self.aggregator.stages
        only_summed = self._plain and not config.worker_momentum and not config.adaptive_batch
        self.shards = self._make_shards(*_choose_attack(job), only_summed=only_summed)
        self.gradient = self.shards.gradient
        penalties, rule, self.own = Penalties(config.l1, config.l2, config.clip_norm), job.optimizer, None
        decay = config.weight_decay
        if config.local_steps:  # the clients apply these, in each of their steps
            penalties, decay = Penalties(clip_norm=config.clip_norm), decay and 0.0
        if rule is None:
            rule = make_rule(config.optimizer, momentum=config.momentum, weight_decay=decay)
        elif not isinstance(rule, Rule):
            self.own, rule = (
                UserOptimizer(rule, network.eager.parameters, penalties),
                SgdRule(momentum=0),
            )  # which keeps nothing
        views, members = network.parameter_views, members_in(network.eager.parameters.tensors)
        self.optimizer = flat_optimizer(network.parameters, rule, penalties, views, job.team.pool, members)
        self._updates = cache(lambda binding: partial(self._update_calls))  # what is bound is found again by these
        self.schedule = Schedule("fixed" if job.schedule else config.schedule, job.horizon, config.warmup, job.notify)
        self.momenta = np.zeros((config.shard_count if config.worker_momentum else 0, self.gradient.size), np.float32)
        self.extra_samples = np.zeros(1, np.int64)  # seen so far beyond what batches of the first size would hold
        averages = {aggregation.average: self.shards.mean_report, aggregation.average_nan: self.shards.finite_report}
        self._report = averages.get(self.aggregator.rule, self.shards.median_report)
        self._search = Search(self.aggregator) if self.shards.attack.line else None
        for warning in known_failures(self.aggregator, config.worker_momentum, rule):
            job.notify(warning)

    def _make_shards(self, attack: Attack, attackers: int, *, only_summed: bool) -> Shards:
        return Shards(self.job, attack, attackers, only_summed=only_summed)

    def prepare(self, batch_size: int) -> None:
        self.shards.prepare(batch_size)

    def step(self, rows: np.ndarray, step: int) -> StepResult:
        config, network, matrix = self.job.config, self.job.network, self.shards.compute(rows, step)
        report = self._report()
        idle = network.idle(report)
        if not math.isfinite(report[LOSS]):
            raise self._divergence("loss", step)
        if network.buffers.size and not np.isfinite(report[network.new_buffers]).all():
            raise self._divergence("batch-norm statistics", step)
        if config.worker_momentum:
            matrix.blend_momenta(self.momenta, config.worker_momentum)
        self._forge(matrix, step)
        rate = self._rate(step)
        chosen = self._reduce(matrix, step) if self.own else self._update(matrix, rate, step, idle)
        if not (self.own.update(self.gradient, rate, idle) if self.own else self.optimizer.finish()):
            raise self._divergence("update", step)
        network.buffers[:] = report[network.new_buffers]
        if (exact := network.exact.vector).size:
            exact[:] = self.shards.exact_buffers(median=self._report == self.shards.median_report)
        result = StepResult(float(report[LOSS]), float(report[ACCURACY]), rate)
        if chosen is not None:
            result.rows["rejections"] = [{"shard": index} for index in range(matrix.count) if index not in chosen]
        if config.adaptive_batch:
            result.next_batch_size = self._grown_size(matrix)
            if not config.steps:  # the schedule spans epochs, through which a grown batch goes faster
                self.extra_samples += max(0, len(rows) - config.batch_size)
        return result

    def state(self) -> dict[str, np.ndarray]:
        views = {name: view for group in self._saved_groups() for name, view in group.items()}
        missed = {name: count for name, count in self._missed().items() if count}
        return views | missed | {"optimizer/count": np.array([self.optimizer.count], np.int64)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        for index, group in enumerate(self._saved_groups()):
            if all(name in state and state[name].shape == view.shape for name, view in group.items()):
                for name, view in group.items():
                    view[...] = state[name]
                if index == 0 and "optimizer/count" in state:
                    self.optimizer.count = int(state["optimizer/count"].item())
                    for name, count in self._missed().items():
                        count[:] = state.get(name, 0)

    def _missed(self) -> dict[str, np.ndarray]:
        """Views of how many updates each parameter has had no gradient in."""
        names = self.job.network.eager.parameters.tensors
        return {f"optimizer/missed/{name}": self.optimizer.missed[at : at + 1] for at, name in enumerate(names)}

    def _saved_groups(self) -> list[dict[str, np.ndarray]]:
        """Views of the running values by name, the optimizer's first, in groups restored whole or not at all."""
        groups = [
            {f"optimizer/{slot}": flat for slot, flat in self.optimizer.state.items()},
            {f"worker_momentum/{index}": flat for index, flat in enumerate(self.momenta)},
            {"aggregator/centre": self.gradient} if self.aggregator.rule is aggregation.centered_clipping else {},
        ]
        views = self.job.network.parameter_views
        return [
            {f"{prefix}/{name}": view for prefix, flat in group.items() for name, view in views(flat).items()}
            for group in groups
        ] + [{"schedule/extra_samples": self.extra_samples}]

    def _forge(self, matrix: Matrix, step: int) -> None:
        attack, seed = self.shards.attack, self.job.config.seed
        honest, own = np.split(matrix.rows, [self.shards.honest])
        with np.errstate(all="ignore"):
            if len(own) and attack.line and self._search:
                mean, direction = attack.line(honest)
                own[:] = mean + self._search.strength(matrix, len(honest), direction, seed, step) * direction
            elif len(own) and attack.forge:
                forged = attack.forge(honest, own, generator(seed, "attack", step))
                if np.shape(forged) not in ((), own.shape, own.shape[1:], (1, own.shape[1])):
                    raise ShapeError(f"the attack must give {own.shape[1:]} or {own.shape}, not {np.shape(forged)}")
                own[:] = forged

    def _update(self, matrix: Matrix, rate: float, step: int, idle: list[int]) -> list[int] | None:
        """Reduce the rows and apply the optimizer. Return the rows that the rule chose, if it chooses."""
        if self._plain and not self.optimizer.reads_whole_gradient:  # one pass does both
            self.optimizer.begin(rate, self.gradient, idle)
            self.shards.average(then=self._updates(self.optimizer.binding))
            return None
        chosen = self._reduce(matrix, step)
        self.optimizer.begin(rate, self.gradient, idle)
        matrix.spread(("update", self.optimizer.binding), lambda c: self._update_calls(*matrix.chunks[c]))
        return chosen

    def _reduce(self, matrix: Matrix, step: int) -> list[int] | None:
        if not self._plain:
            return self.aggregator(matrix, self.job.config.seed, step)
        self.shards.average()
        return None

    def _rate(self, step: int) -> float:
        config, function = self.job.config, self.job.schedule
        base = self.own.rate if self.own else config.rate
        if function and not 0 <= (base := as_number(function(step), "the rate")) < math.inf:
            raise UsageError(f"the rate must be finite and 0 or more, but your schedule gives {base} for step {step}")
        return self.schedule.rate(base, step + int(self.extra_samples[0]) / config.batch_size)

    def _update_calls(self, start: int, stop: int) -> list[Call]:
        return self.optimizer.calls(self.gradient, start, stop)

    def _grown_size(self, matrix: Matrix) -> int | None:
        config, rows, sizes = self.job.config, matrix.rows, self.shards.sizes
        if config.faulty and not self._plain:  # a faulty row must not pass for noise
            trusted = np.argsort(matrix.distances_to_out(), kind="stable")[: max(2, len(rows) - config.faulty)]
            rows, sizes = rows[trusted], [sizes[index] for index in trusted]
        wanted = grown_batch_size(rows, sizes, config.batch_theta, config.max_batch_size)
        return wanted if wanted > sum(self.shards.sizes) else None

    def _divergence(self, what: str, step: int) -> DivergedError:
        cure = "try a lower learning rate"
        if self.shards.honest < self.shards.count:
            cure = f"{self.aggregator.name} with --faulty {self.aggregator.faulty} did not withstand the attack"
        return DivergedError(f"the {what} stopped being finite at step {step + 1}; {cure}")


def _check(config: Config, aggregator: aggregation.Aggregator) -> None:
    shards, needed = config.shard_count, aggregator.least_rows
    if shards < needed:
        raise UsageError(
            f"{aggregator.name} with --faulty {config.faulty} needs at least {needed} shards, not {shards}; "
            f"give --shards {needed} with a batch to match, such as --batch-size {16 * needed}"
        )


def _choose_attack(job: Job) -> tuple[Attack, int]:
    """The attack, and the number of attackers."""
    config, own_attack, shards = job.config, job.attack, job.config.shard_count
    if own_attack:
        attack = Attack(forge=lambda honest, own, generator: own_attack(honest))
    elif config.attack:
        attack = choose_attack(config.attack, config.attack_strength)
    else:
        return Attack(), 0
    if (attackers := config.attacker_count) >= shards:
        raise UsageError(f"--attackers {attackers} leaves no honest shard; give --shards {attackers + 1} or more")
    if attackers:
        who = f"Shard {shards - 1} is" if attackers == 1 else f"Shards {shards - attackers} to {shards - 1} are"
        job.notify(f"{who} made faulty on purpose ({config.attack or 'your own attack'}).")
    return attack, attackers
