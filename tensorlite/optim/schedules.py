"""The learning rate as a function of the step alone, so that a resumed run needs nothing but its horizon.

A shape takes the base rate, the step and the horizon, both counted from the end of the warm-up.
"""

import math
from collections.abc import Callable

from tensorlite import portable
from tensorlite.choices import choose
from tensorlite.errors import UsageError

PAST_THE_END = 0.1  # a schedule that has run down to nothing goes on at this share of the base rate


def fixed(base: float, step: float, horizon: int) -> float:
    return base


def cosine(base: float, step: float, horizon: int, *, steps: int | None = None, end: float = 0.0) -> float:
    """Half a cosine from the base rate down to `end`."""
    return _ease(base, end, step / horizon)


def one_cycle(
    base: float,
    step: float,
    horizon: int,
    *,
    steps: int | None = None,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> float:
    """Up to the base rate and down to almost nothing, as PyTorch's OneCycleLR with the momentum left alone."""
    start, peak = base / div_factor, pct_start * horizon - 1
    if step < peak:
        return _ease(start, base, step / peak)
    return _ease(base, start / final_div_factor, (step - peak) / (horizon - 1 - peak))


def triangular(base: float, step: float, horizon: int, *, steps: int | None = None, pct_start: float = 0.05) -> float:
    """Straight up to the base rate and straight down to nothing. Neither the first step nor the last is wasted at 0."""
    peak = pct_start * horizon
    return base * min((step + 1) / peak, (horizon - step) / (horizon - peak), 1)


def exponential(base: float, step: float, horizon: int, *, rate: float = 0.96, steps: int = 10_000) -> float:
    """The base rate times `rate` once every `steps`, smoothly."""
    return base * portable.power(rate, step / steps)


def polynomial(
    base: float, step: float, horizon: int, *, steps: int = 10_000, end: float = 1e-4, power: float = 1.0
) -> float:
    """From the base rate to `end` in `steps`."""
    return (base - end) * portable.power(1 - min(step, steps) / steps, power) + end


def _ease(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + portable.cos(math.pi * min(fraction, 1))) / 2


SHAPES: dict[str, Callable[..., float]] = {
    "fixed": fixed,
    "cosine": cosine,
    "one-cycle": one_cycle,
    "triangular": triangular,
    "exponential": exponential,
    "polynomial": polynomial,
}


class Schedule:
    """The shape that `text` names, as in `exponential:rate=0.9`, after a linear warm-up.

    `horizon` is the planned number of steps, the warm-up included, or None for a run without an end. Cosine,
    one-cycle and triangular span it, unless they are given `steps`. `notify` is told once when it has run out.
    """

    def __init__(
        self, text: str, horizon: int | None = None, warmup: int = 0, notify: Callable[[str], None] | None = None
    ) -> None:
        self._shape, self._options = choose("schedule", text, SHAPES)
        self._warmup, self._notify = warmup, notify
        _check(self._options, warmup)
        settings = (self._shape.__kwdefaults__ or {}) | self._options
        self._span = settings.get("steps", 0)
        if self._span is None:
            if horizon is None:
                cure = f"give the run a number of epochs or steps, or write {text.partition(':')[0]}:steps=N"
                raise UsageError(f"the schedule {text} needs to know when training ends; {cure}")
            self._span = max(horizon - warmup, 1)
        self._ends = self._shape not in (fixed, exponential)
        self._end_rate = settings.get("end", 0.0)

    def rate(self, base: float, step: float) -> float:
        """The rate at `step`, counted from 0."""
        if step < self._warmup:
            return self._shape(base, 0, self._span, **self._options) * min((step + 1) / self._warmup, 1)
        if not self._ends or step - self._warmup < self._span:
            return self._shape(base, step - self._warmup, self._span, **self._options)
        rate = self._end_rate or base * PAST_THE_END
        if self._notify:
            self._notify(f"The schedule ended at step {self._warmup + self._span:,}; going on at a rate of {rate:g}.")
            self._notify = None
        return rate


def _check(options: dict[str, float], warmup: int) -> None:
    if warmup < 0:
        raise UsageError(f"the warm-up must be 0 or more steps, not {warmup}")
    for name, value in options.items():
        if value < 0 or (value == 0 and name != "end"):
            raise UsageError(f"the schedule's {name} must be above 0, not {value:g}")
    if options.get("pct_start", 0) >= 1 or options.get("rate", 0) > 1:
        name = "pct_start must be below 1" if "pct_start" in options else "rate must be at most 1"
        raise UsageError(f"the schedule's {name}: it is a fraction")
