"""What an update rule is. The built-in ones are in `algorithms`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorlite.choices import choose
from tensorlite.errors import UsageError

Slots = Sequence[str | None]
PenaltyFactors = tuple[float, float, float]  # as `Penalties.factors` gives them

FRACTIONS = {"momentum", "dampening", "beta1", "beta2", "rho", "alpha"}
RULES: dict[str, type["Rule"]] = {}


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """Its fields are its options. With `class Lion(Rule, name="lion")` it is `--optimizer lion` too.

    `formula(gradient, *running values, constants)` gives the change of the weight and the new running values. It is
    plain NumPy, which runs on small arrays and is lowered to a kernel for the rest. Whatever changes from step to step
    must come from `constants`, since a kernel keeps any other number.
    """

    weight_decay: float = 0.0

    default_rate: ClassVar[float] = 0.01
    decoupled: ClassVar[bool] = False  # whether decay shrinks the weights directly, rather than joining the gradient

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            RULES[name] = cls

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
        """What the formula needs for update number `count`, from 1: equally many numbers each time."""

    @staticmethod
    @abstractmethod
    def formula(*given: Any, **named: Any) -> tuple[Any, ...]: ...

    def form(self) -> "type[Rule]":
        """The class whose `formula` this rule follows. A kernel is made for each."""
        return type(self)

    def decay(self, rate: float) -> tuple[float, float]:
        """The multiple of a weight that joins its gradient, and the factor that the weight shrinks by."""
        return (0.0, 1 - rate * self.weight_decay) if self.decoupled else (self.weight_decay, 1.0)

    def scalars(self, rate: float, count: int, penalties: PenaltyFactors) -> list[float]:
        """What an `Update` takes: the penalties' three factors, the shrinking of the weights, and the constants."""
        (scale, l1, pull), (decay, shrink) = penalties, self.decay(rate)
        return [*map(float, (scale, l1, pull + decay, shrink, *self.constants(rate, count)))]


def make_rule(text: str, **flags: float | None) -> Rule:
    """The rule that `text` names, as in `adam:beta1=0.8`.

    `flags` (momentum, weight_decay) fill in the options that the rule has and `text` leaves out. None is no value.
    """
    rule, options = choose("optimizer", text, RULES)
    given = {name: value for name, value in flags.items() if value is not None and hasattr(rule, name)}
    return rule(**given | options)
