"""What a caller from Python brings in place of what the settings name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.nn import Module
from tensorlite.optim.rules import Rule
from tensorlite.store.metrics import Metrics
from tensorlite.store.series import own_name
from tensorlite.training.config import Config
from tensorlite.training.listeners.recording import Scorer
from tensorlite.training.run import Run
from tensorlite.training.scoring import Loss
from tensorlite.training.start.fingerprints import fingerprints, name_of
from tensorlite.training.start.resuming import Start, method


@dataclass(frozen=True)
class UserParts:
    model: Module | None = None
    data: Any = None
    loss: Loss | None = None
    aggregator: Callable[..., np.ndarray] | None = None
    attack: Callable[..., np.ndarray] | None = None
    labels: dict[str, str] | None = None  # for the run's row in the database
    listener: Callable[[Metrics, Scorer], Callable[[Run], None]] | None = None  # makes one, which comes before saving
    optimizer: Any = None
    schedule: Callable[[int], float] | None = None
    augment: Callable[..., Any] | None = None
    metrics: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    callbacks: Sequence[Callable[[Any], object]] = ()
    writers: Any = None  # each training sample's client

    def __post_init__(self) -> None:
        if hasattr(self.schedule, "step"):
            raise UsageError("schedule= takes a function of the step; call a scheduler's step() from a callback")
        if not isinstance(self.metrics, Mapping):
            raise UsageError('metrics= takes a dict of functions, as in metrics={"error": error}')
        functions = [("schedule", self.schedule), ("augment", self.augment)]
        functions += [("a callback", each) for each in self.callbacks]
        functions += [(f"the metric {own_name(name, 'test')}", each) for name, each in self.metrics.items()]
        for role, function in functions:
            if function is not None and not callable(function):
                raise UsageError(f"{role} must be a function, not {function!r:.60}")

    def code(self, model: Module) -> dict[str, Any]:
        """The fingerprints. Callbacks go by their names, since what they hold is meant to change."""
        roles = ("loss", "aggregator", "attack", "optimizer", "schedule", "augment")
        code = fingerprints(model=model, **{role: getattr(self, role) for role in roles})
        named = {"callbacks": ", ".join(map(name_of, self.callbacks)), "metrics": ", ".join(self.metrics)}
        return code | {role: {"name": name} for role, name in named.items() if name}


def settle_optimizer(given: Any, model: Module, config: Config, start: Start) -> tuple[Any, Config]:
    """A Rule, an object that has `step` or None; and the settings, with its rate."""
    if given is None:
        return None, config
    if isinstance(given, type) and issubclass(given, Rule):
        given = given()
    elif isinstance(given, type):
        given = given(list(model.parameters()), **({"lr": config.lr} if "lr" in config.typed else {}))
    elif callable(given):
        given = given(list(model.parameters()))
    if isinstance(given, Rule):
        goes_on = start.earlier and method(start.earlier) == method(config)
        return given, config if goes_on or "lr" in config.typed else replace(config, lr=given.default_rate)
    groups = getattr(given, "param_groups", None)
    if not hasattr(given, "step") or not groups or not all({"params", "lr"} <= group.keys() for group in groups):
        raise UsageError(
            f"the optimizer must be a name, a Rule, or have step() and param_groups with lr, unlike {given!r:.60}"
        )
    if not {id(p) for group in groups for p in group["params"]} <= set(map(id, model.parameters())):
        raise UsageError("the optimizer holds tensors that are not this model's; make it from model.parameters()")
    return given, replace(config, lr=groups[0]["lr"] or config.lr)
