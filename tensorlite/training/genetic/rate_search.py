"""How genetic SGD draws the rates of a race, and moves their centre after it."""

from collections.abc import Callable

import numpy as np

from tensorlite import portable
from tensorlite.choices import choose
from tensorlite.cpu.lengths import norm
from tensorlite.errors import UsageError
from tensorlite.random import generator
from tensorlite.training.config import Config

RETREAT = 10  # the centre is divided by this after a race without a winner
RUIN = 3  # a race whose best fitness is this many times the run's first loss may have no winner
FADING_STEPS = 200  # the tolerance is halved by then, and goes on falling as 1/step
TRUSTED_RATE, TRUSTED_MOVE = 1.0, 0.004  # see `trusted_rate`
LOWEST_RATE, HIGHEST_RATE = 1e-30, 1e30  # the centre stays where float32 can follow it

# From a quantile in (0, 1) to a rate's distance from the centre, as a power of the width.
DISTRIBUTIONS: dict[str, Callable[[float], float]] = {
    "log-uniform": lambda quantile: 2 * quantile - 1,
    "log-normal": lambda quantile: portable.normal_quantile(min(max(quantile, 1e-9), 1 - 1e-9)),
}


def same(batch_size: int) -> int:
    return 0


def other(batch_size: int, *, samples: int | None = None) -> int:
    """Half a batch by default: a forward pass for each candidate is most of what a race costs."""
    if samples is not None and samples < 1:
        raise UsageError(f"the fitness needs 1 or more samples, not {samples}")
    return samples or (batch_size + 1) // 2


def during_pass(batch_size: int) -> int:
    return 0


# Each gives the number of other rows to score.
FITNESS: dict[str, Callable[..., int]] = {"other": other, "same": same, "pass": during_pass}


class RateSearch:
    def __init__(self, config: Config) -> None:
        self.config, self.centre, self.first_loss = config, config.lr, 0.0
        self._offset, _ = choose("rate distribution", config.rate_distribution, DISTRIBUTIONS)
        self._scored, self._options = choose("fitness", config.fitness, FITNESS)
        self._scored(config.batch_size, **self._options)
        self.by_pass = self._scored is during_pass  # then the fitness needs no forward pass of its own
        if self.by_pass and config.inner_steps == config.passes == 1:
            raise UsageError(
                "--fitness pass records each loss before its update, so with a single update all candidates tie; "
                "give --inner-steps 2 or more, or --fitness other"
            )

    def draw(self, step: int) -> np.ndarray:
        """The centre, then one rate from each equally likely slice of the distribution, to try both sides."""
        others = self.config.candidates - 1
        quantiles = (np.arange(others) + generator(self.config.seed, "rates", step).random(others)) / others
        return self.centre * np.array(
            [1, *(portable.power(self.config.rate_width, self._offset(q)) for q in quantiles.tolist())]
        )

    def judging_rows(self, rows: np.ndarray, step: int, train_count: int) -> np.ndarray:
        """Training rows outside the batch. None at all means: score on the batch, which may be all there is."""
        wanted = self._scored(len(rows), **self._options)
        draws = generator(self.config.seed, "fitness", step)
        drawn = draws.choice(train_count, min(wanted + len(rows), train_count), replace=False)
        return drawn[~np.isin(drawn, rows)][:wanted]

    def ruinous(self, fitness: np.ndarray) -> bool:
        """Whether even the best candidate has wrecked the model. If hard rows were the cause, all would score alike."""
        best = np.fmin.reduce(fitness)
        return bool(best > RUIN * self.first_loss > 0 and not fitness.max() < 1.5 * best)

    def judge(self, rates: np.ndarray, fitness: np.ndarray, step: int, trusted: float) -> int | None:
        """Return the winner, which has the lowest finite fitness, and move the centre.

        Among the rates that tie with the winner, the centre follows the one nearest `trusted`. Following the winner
        would be a random walk while the loss is level, and would sink later, as small rates look best after one step.
        The tolerance fades, because the high rates that speed up the start leave the final weights noisy.
        """
        finite = np.flatnonzero(np.isfinite(fitness))
        if not finite.size:
            self.centre = max(self.centre / RETREAT, LOWEST_RATE)
            return None
        winner = int(finite[fitness[finite].argmin()])
        tolerance = self.config.rate_tolerance / (1 + step / FADING_STEPS)
        tied = finite[fitness[finite] - fitness[winner] < tolerance * abs(fitness[winner])]
        leader = min(rates[[winner, *tied]].tolist(), key=lambda rate: abs(portable.log(rate / trusted)))
        blend = self.config.rate_blend
        centre = portable.power(self.centre, blend) * portable.power(leader, 1 - blend)
        self.centre = min(max(centre, LOWEST_RATE), HIGHEST_RATE)
        return winner


def trusted_rate(weights: np.ndarray, velocity: np.ndarray) -> float:
    """How high ties may lead. A new model's loss is level at any rate, up to the one that wrecks it.

    It is a customary top rate, or more where gradients are so small that it would hardly move the weights.
    """
    with np.errstate(all="ignore"):
        rate = TRUSTED_MOVE * np.divide(norm([weights]), norm([velocity]))
    return float(np.clip(np.nan_to_num(rate), TRUSTED_RATE, HIGHEST_RATE))
