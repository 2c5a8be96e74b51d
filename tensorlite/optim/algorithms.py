"""The optimizers, with PyTorch's formulas: each as a rule, and as a class for a loop of one's own.

A class takes its rule's fields as keywords, with `betas` for the two of Adam.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlite import portable
from tensorlite.errors import UsageError
from tensorlite.optim.optimizer import Optimizer
from tensorlite.optim.orthogonal import ADJUSTMENTS, COEFFICIENTS, orthogonalised
from tensorlite.optim.rules import Rule, Slots

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Muon", "RMSprop"]


@dataclass(frozen=True, kw_only=True)
class SgdRule(Rule, name="sgd"):
    """v ← μv + (1 − dampening)g, the first v being g; the step is along v, or along g + μv with `nesterov`."""

    momentum: float = 0.9
    dampening: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.dampening or not self.momentum):
            raise UsageError("nesterov needs a momentum above 0 and a dampening of 0")

    def slots(self) -> Slots:
        return ("momentum_buffer" if self.momentum else None,)

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        fresh = 1 - self.dampening if self.momentum and count > 1 else 1.0
        return (self.momentum, fresh, rate, rate * self.momentum) if self.nesterov else (self.momentum, fresh, 0, rate)

    @staticmethod
    def formula(gradient: Any, velocity: Any, constants: Any) -> tuple[Any, ...]:
        momentum, fresh, gradient_rate, velocity_rate = constants
        velocity = momentum * velocity + fresh * gradient
        return gradient_rate * gradient + velocity_rate * velocity, velocity


class SGD(Optimizer):
    rule = SgdRule
    positional = "dampening", "weight_decay", "nesterov"

    def __init__(
        self, params: Iterable[Any], lr: float = 0.001, momentum: float = 0.0, *given: Any, **options: Any
    ) -> None:
        super().__init__(params, lr, *given, momentum=momentum, **options)


@dataclass(frozen=True, kw_only=True)
class AdamRule(Rule, name="adam"):
    """The running mean of g over the root of the running mean of g², both corrected for having started at 0."""

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    amsgrad: bool = False

    default_rate = 0.001

    def slots(self) -> Slots:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if self.amsgrad else None

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        correction = math.sqrt(1 - portable.power(self.beta2, count))
        step_size = rate * correction / (1 - portable.power(self.beta1, count))
        return self.beta1, 1 - self.beta1, self.beta2, 1 - self.beta2, step_size, self.eps * correction

    @staticmethod
    def formula(gradient: Any, mean: Any, square: Any, largest: Any, constants: Any) -> tuple[Any, ...]:
        keep_mean, fresh_mean, keep_square, fresh_square, step_size, eps = constants
        mean = keep_mean * mean + fresh_mean * gradient
        square = keep_square * square + fresh_square * gradient * gradient
        largest = np.maximum(largest, square)
        return step_size * mean / (np.sqrt(largest) + eps), mean, square, largest


class Adam(Optimizer):
    rule = AdamRule
    positional = "betas", "eps", "weight_decay", "amsgrad"


@dataclass(frozen=True, kw_only=True)
class AdamWRule(AdamRule, name="adamw"):
    """AdamRule, with w ← (1 − rate·decay)w in place of a decay that passes through the running means."""

    weight_decay: float = 0.01

    decoupled = True


class AdamW(Optimizer):
    rule = AdamWRule
    positional = Adam.positional


@dataclass(frozen=True, kw_only=True)
class MuonRule(Rule):
    """The running mean of g, orthogonalised (Jordan et al., 2024). A parameter's first axis makes the matrix's rows."""

    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_steps: int = 5
    ns_coefficients: tuple[float, ...] = COEFFICIENTS
    eps: float = 1e-7
    adjust_lr_fn: str | None = None

    default_rate = 0.001
    decoupled = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.adjust_lr_fn or "original") not in ADJUSTMENTS:
            raise UsageError(f"Muon's adjust_lr_fn must be {' or '.join(ADJUSTMENTS)}, not {self.adjust_lr_fn!r}")
        if self.ns_steps not in range(100):
            raise UsageError(f"Muon's ns_steps must be a whole number below 100, not {self.ns_steps}")
        if np.shape(self.ns_coefficients) != (3,):
            raise UsageError(f"Muon's ns_coefficients must be three numbers, not {self.ns_coefficients}")

    def slots(self) -> Slots:
        return ("momentum_buffer",)

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        ahead = self.momentum if self.nesterov else 1.0
        return self.momentum, 1 - self.momentum, ahead, 1 - ahead, rate, self.eps

    def form(self) -> type[Rule]:
        return _muon_form(int(self.ns_steps), tuple(map(float, self.ns_coefficients)), self.adjust_lr_fn)

    @classmethod
    def formula(cls, gradient: Any, mean: Any, constants: Any) -> tuple[Any, ...]:
        keep, fresh, of_mean, of_gradient, rate, eps = constants
        mean = keep * mean + fresh * gradient
        matrix = (of_mean * mean + of_gradient * gradient).reshape(gradient.shape[0], -1)
        size = rate * ADJUSTMENTS[cls.adjust_lr_fn or "original"](*matrix.shape)
        direction = orthogonalised(matrix, cls.ns_steps, cls.ns_coefficients, eps)
        return size * direction.reshape(gradient.shape), mean


@functools.cache
def _muon_form(ns_steps: int, ns_coefficients: tuple[float, ...], adjust_lr_fn: str | None) -> type[Rule]:
    """These options shape the formula, so they become the defaults of a class."""
    return type(
        "MuonRule",
        (MuonRule,),
        {"ns_steps": ns_steps, "ns_coefficients": ns_coefficients, "adjust_lr_fn": adjust_lr_fn},
    )


@dataclass(frozen=True, kw_only=True)
class MuonWithAdam(MuonRule, name="muon"):
    """For a whole model: Muon on its hidden matrices, and AdamW at `adam_share` of the rate on the rest."""

    weight_decay: float = 0.02
    ns_coefficients: tuple[float, ...] = field(default=COEFFICIENTS, init=False)
    adam_share: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.999

    default_rate = 0.02


class Muon(Optimizer):
    """For the weights of hidden layers; a convolution's are taken as a matrix with a row for each filter."""

    rule = MuonRule

    def __init__(self, params: Iterable[Any], lr: float = 0.001, weight_decay: float = 0.1, **options: Any) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, **options)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        super().add_param_group(param_group)
        if flat := [p.shape for p in self.param_groups[-1]["params"] if p.ndim < 2]:
            self.param_groups.pop()
            raise UsageError(f"Muon takes matrices, but a parameter has shape {flat[0]}; give such ones to AdamW")


@dataclass(frozen=True, kw_only=True)
class AdagradRule(Rule, name="adagrad"):
    """g over the root of the sum of every g² so far."""

    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def slots(self) -> Slots:
        return ("sum",)

    def initial(self, slot: str) -> float:
        return self.initial_accumulator_value

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        return rate / (1 + (count - 1) * self.lr_decay), self.eps

    @staticmethod
    def formula(gradient: Any, total: Any, constants: Any) -> tuple[Any, ...]:
        rate, eps = constants
        total = total + gradient * gradient
        return rate * gradient / (np.sqrt(total) + eps), total


class Adagrad(Optimizer):
    rule = AdagradRule
    positional = "lr_decay", "weight_decay", "initial_accumulator_value", "eps"


@dataclass(frozen=True, kw_only=True)
class AdadeltaRule(Rule, name="adadelta"):
    """g times the root mean square of the recent steps, over that of the recent gradients."""

    rho: float = 0.9
    eps: float = 1e-6

    default_rate = 1.0

    def slots(self) -> Slots:
        return "square_avg", "acc_delta"

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        return rate, self.rho, 1 - self.rho, self.eps

    @staticmethod
    def formula(gradient: Any, square: Any, moved: Any, constants: Any) -> tuple[Any, ...]:
        rate, keep, fresh, eps = constants
        square = keep * square + fresh * gradient * gradient
        delta = np.sqrt(moved + eps) / np.sqrt(square + eps) * gradient
        return rate * delta, square, keep * moved + fresh * delta * delta


class Adadelta(Optimizer):
    rule = AdadeltaRule
    positional = "rho", "eps", "weight_decay"


@dataclass(frozen=True, kw_only=True)
class RmsPropRule(Rule, name="rmsprop"):
    """g over the root of the running mean of g², or of its running variance if `centered`; then momentum."""

    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    centered: bool = False
    initial_accumulator_value: float = 0.0

    def slots(self) -> Slots:
        return "square_avg", "grad_avg" if self.centered else None, "momentum_buffer" if self.momentum else None

    def initial(self, slot: str) -> float:
        return self.initial_accumulator_value if slot == "square_avg" else 0.0

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        return rate, self.alpha, 1 - self.alpha, 1 - self.alpha if self.centered else 0.0, self.momentum, self.eps

    @staticmethod
    def formula(gradient: Any, square: Any, mean: Any, velocity: Any, constants: Any) -> tuple[Any, ...]:
        rate, keep, fresh, fresh_mean, momentum, eps = constants
        square = keep * square + fresh * gradient * gradient
        mean = keep * mean + fresh_mean * gradient
        velocity = momentum * velocity + gradient / (np.sqrt(square - mean * mean) + eps)
        return rate * velocity, square, mean, velocity


class RMSprop(Optimizer):
    rule = RmsPropRule
    positional = "alpha", "eps", "weight_decay", "momentum", "centered"
