"""The update rules, with PyTorch's formulas and defaults. A rule's fields are the options behind its name.

A `formula` maps a gradient and up to three running values to the change of the weight and the new running values.
It is plain NumPy: `optim` runs it on arrays, and the trainer and genetic SGD have it lowered to a kernel. Whatever
changes from step to step must come from `constants`, since a kernel keeps any other number.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tensorlite import portable
from tensorlite.choices import choose
from tensorlite.errors import UsageError
from tensorlite.optim.orthogonal import ADJUSTMENTS, COEFFICIENTS, orthogonalised

Slots = tuple[str | None, str | None, str | None]
SCALARS = 10  # the three factors of the penalties, the shrinking of the weights, then the formula's constants
FRACTIONS = {"momentum", "dampening", "beta1", "beta2", "rho", "alpha"}


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    weight_decay: float = 0.0

    default_rate: ClassVar[float] = 0.01
    decoupled: ClassVar[bool] = False  # whether decay shrinks the weights directly, rather than joining the gradient

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            limit, wanted = (1, "at least 0 and below 1") if name in FRACTIONS else (math.inf, "finite and 0 or more")
            if not isinstance(value, str | Sequence | None) and not 0 <= value < limit:
                raise UsageError(f"the optimizer's {name} must be {wanted}, not {value}")

    @abstractmethod
    def slots(self) -> Slots:
        """The names of the running values. One that is not kept is None, and reaches the formula as 0."""

    def initial(self, slot: str) -> float:
        return 0.0

    @abstractmethod
    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        """What the formula needs for update number `count`, from 1: at most six numbers."""

    @staticmethod
    @abstractmethod
    def formula(gradient: Any, first: Any, second: Any, third: Any, constants: Any, /) -> tuple[Any, Any, Any, Any]: ...

    def form(self) -> "type[Rule]":
        """The class whose `formula` this rule follows. A kernel is made for each."""
        return type(self)

    def decay(self, rate: float) -> tuple[float, float]:
        """The multiple of a weight that joins its gradient, and the factor that the weight shrinks by."""
        return (0.0, 1 - rate * self.weight_decay) if self.decoupled else (self.weight_decay, 1.0)

    def scalars(self, rate: float, count: int, penalties: tuple[float, float, float]) -> list[float]:
        """What `update` takes, from what `Penalties.factors` gives."""
        (scale, l1, pull), (decay, shrink) = penalties, self.decay(rate)
        return [*map(float, (scale, l1, pull + decay, shrink, *self.constants(rate, count)))]

    @classmethod
    def update(cls, weights: Any, gradient: Any, running: Sequence[Any], scalars: Any, penalised: bool) -> list[Any]:
        """The new weights, and the new running values that are kept; the others are given as None.

        Denormals are flushed, as they would slow every later step. The CPU's flush mode is set thread by thread.
        """
        scale, l1, pull, shrink, *constants = scalars
        if penalised:
            gradient = scale * gradient + l1 * np.sign(weights) + pull * weights
        first, second, third = (0.0 if values is None else values for values in running)
        change, *moved = cls.formula(gradient, first, second, third, constants)
        results = [
            shrink * weights - change,
            *(new for new, old in zip(moved, running, strict=True) if old is not None),
        ]
        return [np.where(abs(result) < np.finfo(result.dtype).smallest_normal, 0, result) for result in results]


@dataclass(frozen=True, kw_only=True)
class Sgd(Rule):
    """v ← μv + (1 − dampening)g, the first v being g; the step is along v, or along g + μv with `nesterov`."""

    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.dampening or not self.momentum):
            raise UsageError("nesterov needs a momentum above 0 and a dampening of 0")

    def slots(self) -> Slots:
        return "momentum_buffer" if self.momentum else None, None, None

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        fresh = 1 - self.dampening if self.momentum and count > 1 else 1.0
        return (self.momentum, fresh, rate, rate * self.momentum) if self.nesterov else (self.momentum, fresh, 0, rate)

    @staticmethod
    def formula(gradient: Any, velocity: Any, second: Any, third: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        momentum, fresh, gradient_rate, velocity_rate = constants[:4]
        velocity = momentum * velocity + fresh * gradient
        return gradient_rate * gradient + velocity_rate * velocity, velocity, second, third


@dataclass(frozen=True, kw_only=True)
class Adam(Rule):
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
    def formula(gradient: Any, mean: Any, square: Any, largest: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        keep_mean, fresh_mean, keep_square, fresh_square, step_size, eps = constants[:6]
        mean = keep_mean * mean + fresh_mean * gradient
        square = keep_square * square + fresh_square * gradient * gradient
        largest = np.maximum(largest, square)
        return step_size * mean / (np.sqrt(largest) + eps), mean, square, largest


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam, with w ← (1 − rate·decay)w in place of a decay that passes through the running means."""

    weight_decay: float = 0.01

    decoupled = True


@dataclass(frozen=True, kw_only=True)
class Adagrad(Rule):
    """g over the root of the sum of every g² so far."""

    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def slots(self) -> Slots:
        return "sum", None, None

    def initial(self, slot: str) -> float:
        return self.initial_accumulator_value

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        return rate / (1 + (count - 1) * self.lr_decay), self.eps

    @staticmethod
    def formula(gradient: Any, total: Any, second: Any, third: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        rate, eps = constants[:2]
        total = total + gradient * gradient
        return rate * gradient / (np.sqrt(total) + eps), total, second, third


@dataclass(frozen=True, kw_only=True)
class Adadelta(Rule):
    """g times the root mean square of the recent steps, over that of the recent gradients."""

    rho: float = 0.9
    eps: float = 1e-6

    default_rate = 1.0

    def slots(self) -> Slots:
        return "square_avg", "acc_delta", None

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        return rate, self.rho, 1 - self.rho, self.eps

    @staticmethod
    def formula(gradient: Any, square: Any, moved: Any, third: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        rate, keep, fresh, eps = constants[:4]
        square = keep * square + fresh * gradient * gradient
        delta = np.sqrt(moved + eps) / np.sqrt(square + eps) * gradient
        return rate * delta, square, keep * moved + fresh * delta * delta, third


@dataclass(frozen=True, kw_only=True)
class RmsProp(Rule):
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
    def formula(gradient: Any, square: Any, mean: Any, velocity: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        rate, keep, fresh, fresh_mean, momentum, eps = constants[:6]
        square = keep * square + fresh * gradient * gradient
        mean = keep * mean + fresh_mean * gradient
        velocity = momentum * velocity + gradient / (np.sqrt(square - mean * mean) + eps)
        return rate * velocity, square, mean, velocity


@dataclass(frozen=True, kw_only=True)
class Muon(Rule):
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
        return "momentum_buffer", None, None

    def constants(self, rate: float, count: int) -> tuple[float, ...]:
        ahead = self.momentum if self.nesterov else 1.0
        return self.momentum, 1 - self.momentum, ahead, 1 - ahead, rate, self.eps

    def form(self) -> type[Rule]:
        return _muon_form(int(self.ns_steps), tuple(map(float, self.ns_coefficients)), self.adjust_lr_fn)

    @classmethod
    def formula(cls, gradient: Any, mean: Any, second: Any, third: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
        keep, fresh, of_mean, of_gradient, rate, eps = constants[:6]
        mean = keep * mean + fresh * gradient
        matrix = (of_mean * mean + of_gradient * gradient).reshape(gradient.shape[0], -1)
        size = rate * ADJUSTMENTS[cls.adjust_lr_fn or "original"](*matrix.shape)
        direction = orthogonalised(matrix, cls.ns_steps, cls.ns_coefficients, eps)
        return size * direction.reshape(gradient.shape), mean, second, third


@functools.cache
def _muon_form(ns_steps: int, ns_coefficients: tuple[float, ...], adjust_lr_fn: str | None) -> type[Rule]:
    """These options shape the formula, so they become the defaults of a class."""
    return type(
        "Muon", (Muon,), {"ns_steps": ns_steps, "ns_coefficients": ns_coefficients, "adjust_lr_fn": adjust_lr_fn}
    )


@dataclass(frozen=True, kw_only=True)
class MuonWithAdam(Muon):
    """For a whole model: Muon on its hidden matrices, and AdamW at `adam_share` of the rate on the rest."""

    weight_decay: float = 0.02
    ns_coefficients: tuple[float, ...] = field(default=COEFFICIENTS, init=False)
    adam_share: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.999

    default_rate = 0.02


RULES: dict[str, type[Rule]] = {
    "sgd": Sgd,
    "adam": Adam,
    "adamw": AdamW,
    "muon": MuonWithAdam,
    "adagrad": Adagrad,
    "adadelta": Adadelta,
    "rmsprop": RmsProp,
}


def make_rule(text: str, **flags: float | None) -> Rule:
    """The rule that `text` names, as in `adam:beta1=0.8`.

    `flags` (momentum, weight_decay) fill in the options that the rule has and `text` leaves out. None is no value.
    """
    rule, options = choose("optimizer", text, RULES)
    given = {name: value for name, value in flags.items() if value is not None and hasattr(rule, name)}
    return rule(**given | options)
