"""PyTorch's schedulers, which set the `lr` of an optimizer's groups each time that they are stepped."""

import bisect
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorlite import portable
from tensorlite.errors import UsageError, lacking_in
from tensorlite.optim import schedules
from tensorlite.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR", "LRScheduler", "LambdaLR",
    "LinearLR", "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


class LRScheduler:
    """A subclass defines `get_lr`, from `last_epoch` and either `base_lrs` or the groups' present rates.

    Given a `last_epoch`, it goes on with the epoch after that one, from the rates of a restored optimizer.
    """

    _is_initial = False  # true while the constructor sets the first rates

    def __init__(self, optimizer: Optimizer, last_epoch: Any = -1) -> None:
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise UsageError(
                f"{type(self).__name__} cannot go on from last_epoch={last_epoch}, since the optimizer's groups have "
                'no "initial_lr"; load the optimizer\'s state first'
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self._is_initial = True
        LRScheduler.step(self)
        del self._is_initial

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        return self._scaled(1)

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            raise UsageError(f"{type(self).__name__} counts by itself; call step() without an argument")
        self.last_epoch += 1
        self._set(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy(
            {name: value for name, value in vars(self).items() if name not in ("optimizer", "lr_lambdas", "schedulers")}
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update(copy.deepcopy(dict(state_dict)))

    def _scaled(self, factor: float) -> list[float]:
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


_LRScheduler = LRScheduler


def _for_each_group(optimizer: Optimizer, value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value] * len(optimizer.param_groups)


class LambdaLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Callable | Sequence[Callable], last_epoch: int = -1) -> None:
        self.lr_lambdas = _for_each_group(optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class StepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1)


class ExponentialLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch and not self._is_initial else 1)


class MultiStepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1):
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class LinearLR(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not 0 < start_factor <= 1:
            raise UsageError(f"the first factor must be above 0 and at most 1, not {start_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters

    def get_lr(self) -> list[float]:
        if not (epoch := self.last_epoch):
            return self._scaled(self.start_factor)
        if self._is_initial or epoch > self.total_iters:
            return self._scaled(1)
        return self._scaled(self._factor(epoch) / self._factor(epoch - 1))


class ConstantLR(LinearLR):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        super().__init__(optimizer, factor, 1.0, total_iters, last_epoch)

    def get_lr(self) -> list[float]:
        if not self.last_epoch:
            return self._scaled(self.start_factor)
        return self._scaled(1 / self.start_factor if self.last_epoch == self.total_iters else 1)


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + portable.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        """From the present rates, so that another scheduler can act on them too."""
        epoch, low, rates = self.last_epoch, self.eta_min, self._scaled(1)
        if self._is_initial or not epoch:
            return rates
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # up from the bottom
            return [rate + (base - low) * self._height(epoch) for rate, base in zip(rates, self.base_lrs, strict=True)]
        return [low + (rate - low) * (self._height(epoch) / self._height(epoch - 1)) for rate in rates]


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1):
        if T_0 < 1 or T_mult < 1:
            raise UsageError(f"T_0 and T_mult must be 1 or more, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        # From `last_epoch` to the place on the curve. PyTorch resumes in the second cycle at the latest.
        self.offset: float = -T_0 * max((last_epoch + 1) // T_0 - 1, 0)
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: Any = None) -> None:
        """`epoch` may be a fraction."""
        if epoch is None:
            self.last_epoch += 1
        else:
            self.last_epoch, self.offset = math.floor(epoch), epoch % 1
        self._set(self.get_lr())

    def get_lr(self) -> list[float]:
        epoch, span = self.last_epoch + self.offset, self.T_0
        while epoch >= span and self.T_mult > 1:
            epoch, span = epoch - span, span * self.T_mult
        return [schedules.cosine(base, epoch % span, span, end=self.eta_min) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Up to `max_lr` and down to almost nothing, while the momentum goes down and up."""

    def __init__(
        self, optimizer: Optimizer, max_lr: Any, total_steps: int | None = None, epochs: int = 0,
        steps_per_epoch: int = 0, pct_start: float = 0.3, anneal_strategy: str = "cos", cycle_momentum: bool = True,
        base_momentum: Any = 0.85, max_momentum: Any = 0.95, div_factor: float = 25.0,
        final_div_factor: float = 1e4, three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.total_steps, self.pct_start, self.linear = (
            total_steps or epochs * steps_per_epoch,
            pct_start,
            anneal_strategy == "linear",
        )
        if self.total_steps < 1 or anneal_strategy not in ("cos", "linear"):
            raise UsageError(
                'OneCycleLR needs total_steps, or epochs and steps_per_epoch; and anneals by "cos" or "linear"'
            )
        self.rates = [
            (top / div_factor, top, top / div_factor / final_div_factor) for top in _for_each_group(optimizer, max_lr)
        ]
        self.momenta = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        self.three_phase = three_phase
        if last_epoch == -1:
            for group, (first, _, _) in zip(optimizer.param_groups, self.rates, strict=True):
                group["initial_lr"] = first
        super().__init__(optimizer, last_epoch)

    def _between(self, start: float, middle: float, end: float) -> float:
        step, peak = self.last_epoch, self.pct_start * self.total_steps - 1
        corners = [(0, start), (peak, middle), *[(2 * peak, start)] * self.three_phase, (self.total_steps - 1, end)]
        phases = list(itertools.pairwise(corners))
        (first, a), (last, b) = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        done = (step - first) / (last - first) if last != first else 1
        return a + (b - a) * (min(done, 1) if self.linear else (1 - portable.cos(math.pi * done)) / 2)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise UsageError(f"OneCycleLR was made for {self.total_steps:,} steps, and is stepped once more")
        if self.momenta:
            by_group = [_for_each_group(self.optimizer, each) for each in self.momenta]
            for group, *momenta in zip(self.optimizer.param_groups, *by_group, strict=True):
                if "betas" in group:
                    group["betas"] = (self._between(*momenta), group["betas"][1])
                else:
                    group["momentum"] = self._between(*momenta)
        return [self._between(*rates) for rates in self.rates]


class SequentialLR(LRScheduler):
    """One scheduler after another. Each starts from its own first rates, at its milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise UsageError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, not {len(milestones)}"
            )
        # PyTorch takes these two, but sets other rates than the schedule says.
        if last_epoch != -1:
            raise UsageError("SequentialLR cannot go on from a last_epoch; resume it with load_state_dict()")
        if any(isinstance(each, SequentialLR) for each in schedulers):
            raise UsageError("a SequentialLR cannot hold another; give all the schedulers in one list")
        self.schedulers, self.milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        phase = bisect.bisect_right(self.milestones, self.last_epoch)
        scheduler = self.schedulers[phase]
        scheduler.last_epoch = self.last_epoch - [0, *self.milestones][phase]
        if not scheduler.last_epoch:
            self._set(scheduler.base_lrs if self.last_epoch else self.base_lrs)
        return scheduler.get_lr()


class ReduceLROnPlateau(LRScheduler):
    """`step(metric)` multiplies the rates by `factor` after more than `patience` steps without improvement."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10, threshold: float = 1e-4,
        threshold_mode: str = "rel", cooldown: int = 0, min_lr: Any = 0.0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs") or factor >= 1:
            raise UsageError('the mode is "min" or "max", the threshold_mode "rel" or "abs", and the factor below 1')
        self.optimizer, self.sign, self.factor, self.patience = optimizer, 1 if mode == "min" else -1, factor, patience
        self.threshold, self.relative, self.cooldown, self.eps = threshold, threshold_mode == "rel", cooldown, eps
        self.min_lrs, self.best = _for_each_group(optimizer, min_lr), self.sign * math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        margin, self.last_epoch = self.sign * self.threshold, self.last_epoch + 1
        if self.sign * float(metrics) < self.sign * (self.best * (1 - margin) if self.relative else self.best - margin):
            self.best, self.num_bad_epochs = float(metrics), 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            lower = map(max, self._scaled(self.factor), self.min_lrs)
            self._set(new if old - new > self.eps else old for old, new in zip(self._scaled(1), lower, strict=True))
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0


if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
