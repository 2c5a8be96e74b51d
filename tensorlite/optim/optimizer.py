"""The base of PyTorch's optimizer classes, over tensors of either precision, on the formulas that the trainer uses."""

from __future__ import annotations

import copy
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from tensorlite.autograd import Tensor, versions
from tensorlite.autograd.engine import LARGE
from tensorlite.autograd.modes import mode
from tensorlite.errors import StateError, UsageError
from tensorlite.optim import rules
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.schedules import Schedule
from tensorlite.optim.update import Table, Update

WHOLE_OPTIMIZER = ("schedule", "warmup", "l1", "l2", "clip_norm")
# Keys of a group that change no number: labels, and PyTorch's choices of implementation.
INERT = ("name", "param_names", "initial_lr", "foreach", "fused", "capturable")

_tables: weakref.WeakKeyDictionary[Optimizer, Table] = weakref.WeakKeyDictionary()  # so that an optimizer pickles


class Optimizer:
    """Updates `params`, which are tensors or groups such as {"params": tensors, "lr": 0.1}, from their `.grad`.

    `options` are the rule's constants under PyTorch's names, and `maximize`. Beyond PyTorch, `schedule` and `warmup`
    scale each group's `lr` by the step, and `l1`, `l2` and `clip_norm` act on the gradient of all parameters together.
    """

    rule: ClassVar[type[rules.Rule]]

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Mapping[str, Any]],
        lr: float | None = None,
        *,
        schedule: str = "fixed",
        warmup: int = 0,
        l1: float = 0.0,
        l2: float = 0.0,
        clip_norm: float | None = None,
        **options: Any,
    ) -> None:
        self._configure(schedule=schedule, warmup=warmup, l1=l1, l2=l2, clip_norm=clip_norm)
        self.defaults = {"lr": self.rule.default_rate if lr is None else lr, **asdict(self.rule()), **options}
        if "beta1" in self.defaults:
            self.defaults.setdefault("betas", (self.defaults["beta1"], self.defaults["beta2"]))
            del self.defaults["beta1"], self.defaults["beta2"]
        self._known = ["lr", *asdict(self.rule()), *(["betas"] if hasattr(self.rule, "beta1") else []), "maximize"]
        self.param_groups: list[dict[str, Any]] = []
        self.steps = 0
        self._state: dict[int, dict[str, Any]] = {}  # by a parameter's position among all of them
        listed: list[Any] = _listed(params)
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        given = param_group["params"]
        group = {**self.defaults, **param_group, "params": [given] if hasattr(given, "grad") else _listed(given)}
        self._rule_of(group)
        everything = self._parameters() + group["params"]
        if len(set(map(id, everything))) < len(everything) or not all(hasattr(p, "grad") for p in everything):
            raise UsageError("an optimizer takes tensors, each of them once; pass model.parameters()")
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.zero_()

    def rates(self) -> list[float]:
        """Each group's rate for the next step, after the schedule."""
        return [self._schedule.rate(group["lr"], self.steps) for group in self.param_groups]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update, in place, every parameter that has a gradient. Returns what `closure` does, called first."""
        loss = closure() if closure else None
        moving = [(p.data, p.grad.data) for p in self._parameters() if p.grad is not None]
        factors = self._penalties.factors([w for w, _ in moving], [g for _, g in moving])
        positions, large = itertools.count(), mode.kernels and sum(w.size for w, _ in moving) >= LARGE
        on_kernels = []
        for group, rate in zip(self.param_groups, self.rates(), strict=True):
            rule = self._rule_of(group)
            names = [name for name in rule.slots() if name]
            for parameter, position in zip(group["params"], positions, strict=False):
                if parameter.grad is None:
                    continue
                weights, gradient = (
                    parameter.data,
                    -parameter.grad.data if group.get("maximize") else parameter.grad.data,
                )
                state = self._state.setdefault(position, {"step": 0})
                state["step"] += 1
                scalars = rule.scalars(rate, state["step"], factors)
                update = Update.of(rule, penalised=scalars[:3] != [1, 0, 0])
                if large and _suits_kernel(weights, gradient):
                    for name in names:
                        if name not in state or state[name].dtype != np.float32:
                            state[name] = np.full_like(weights, state.get(name, rule.initial(name)), subok=False)
                    on_kernels.append((update, scalars, gradient, weights, [state[name] for name in names]))
                else:
                    running = (state.get(name, rule.initial(name)) for name in names)
                    weights[...], *moved = update(scalars, gradient, weights, *running)
                    state.update(zip(names, moved, strict=True))
                versions.note(weights)
        if on_kernels:
            _tables.setdefault(self, Table()).run(on_kernels)
        self.steps += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that an exact resume needs, settings included, laid out as PyTorch's."""
        positions = iter(range(len(self._parameters())))
        groups = [group | {"params": [next(positions) for _ in group["params"]]} for group in self.param_groups]
        own = {"optimizer": type(self).__name__, "steps": self.steps, "settings": self._settings}
        return copy.deepcopy({"state": self._state, "param_groups": groups, **own})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved, parameters = copy.deepcopy(dict(state_dict)), self._parameters()
        if saved.get("optimizer") != type(self).__name__:
            raise StateError(
                f"this is the state of {saved.get('optimizer', 'no optimizer')}; load it into its own kind"
            )
        found, wanted = ([len(g["params"]) for g in groups] for groups in (saved["param_groups"], self.param_groups))
        if found != wanted:
            raise StateError(f"the saved groups have {found} parameters but this optimizer's have {wanted}")
        for position, state in saved["state"].items():
            for name in state.keys() - {"step"}:
                if (shape := np.shape(state[name])) != (own := parameters[position].data.shape):
                    raise StateError(f"the saved {name} of parameter {position} has shape {shape}, not {own}")
        self._configure(**saved["settings"])
        self._state, self.steps = saved["state"], saved["steps"]
        for group, settings in zip(self.param_groups, saved["param_groups"], strict=True):
            group.update(settings, params=group["params"])

    def _configure(self, schedule: str, warmup: int, **penalties: Any) -> None:
        self._schedule, self._penalties = Schedule(schedule, warmup=warmup), Penalties(**penalties)
        self._settings = {"schedule": schedule, "warmup": warmup, **penalties}

    def _parameters(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _rule_of(self, group: Mapping[str, Any]) -> rules.Rule:
        """Made anew for each step, because users change a group's entries as they train."""
        for name in group:
            if name in WHOLE_OPTIMIZER:
                raise UsageError(f"{name} acts on all parameters together; give it to the optimizer, not to a group")
            if name not in self._known and name != "params" and name not in INERT:
                raise UsageError(f"{type(self).__name__} has no option {name!r}; choose from {', '.join(self._known)}")
        if not 0 <= group["lr"] < math.inf:
            raise UsageError(f"the learning rate must be finite and 0 or more, not {group['lr']}")
        betas = dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
        return self.rule(**{name: value for name, value in (betas | dict(group)).items() if hasattr(self.rule, name)})


def _listed(params: Iterable[Any]) -> list[Any]:
    if hasattr(params, "grad") or not (listed := list(params)):
        raise UsageError("an optimizer needs a list of one or more tensors; pass model.parameters()")
    return listed


def _suits_kernel(weights: np.ndarray, gradient: np.ndarray) -> bool:
    alike = weights.dtype == gradient.dtype == np.float32 and weights.shape == gradient.shape
    return alike and weights.size > 0 and weights.flags.writeable
