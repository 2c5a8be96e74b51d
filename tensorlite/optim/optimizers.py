"""PyTorch's optimizer classes, over tensors of either precision, on the formulas that the trainer uses."""

from __future__ import annotations

import copy
import math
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

WHOLE_OPTIMIZER = ("schedule", "warmup", "l1", "l2", "clip_norm")
# Keys of a group that change no number: labels, and PyTorch's choices of implementation.
INERT = ("name", "param_names", "initial_lr", "foreach", "fused", "capturable")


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
        position, fused = 0, self._fused() if mode.kernels and sum(w.size for w, _ in moving) >= LARGE else None
        for group, rate in zip(self.param_groups, self.rates(), strict=True):
            rule = self._rule_of(group)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    gradient = -parameter.grad.data if group.get("maximize") else parameter.grad.data
                    state = self._state.setdefault(position, {"step": 0})
                    state["step"] += 1
                    scalars = rule.scalars(rate, state["step"], factors)
                    if fused and fused.add(state, rule, scalars, parameter.data, gradient):
                        versions.note(parameter.data)
                    else:
                        versions.assign(parameter, _advance(state, rule, scalars, parameter.data, gradient))
                position += 1
        if fused:
            fused.run()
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

    def _fused(self) -> Any:
        from tensorlite.optim.fused import updates_of  # late, so that small models need no Numba

        return updates_of(self)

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


def _advance(
    state: dict[str, Any], rule: rules.Rule, scalars: list[float], weights: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Move one parameter's running values on by a step, and return its new weights."""
    running = [state.get(name, rule.initial(name)) if name else None for name in rule.slots()]
    weights, *running = rule.form().update(weights, gradient, running, scalars, penalised=scalars[:3] != [1, 0, 0])
    state.update(zip(filter(None, rule.slots()), running, strict=True))
    return weights


class SGD(Optimizer):
    """Options: momentum=0, dampening=0, weight_decay=0, nesterov=False."""

    rule = rules.Sgd

    def __init__(self, params: Iterable[Any], lr: float = 0.001, momentum: float = 0.0, **options: Any) -> None:
        super().__init__(params, lr, momentum=momentum, **options)


class Adam(Optimizer):
    """Options: lr=0.001, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False."""

    rule = rules.Adam


class AdamW(Optimizer):
    """Options: lr=0.001, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01, amsgrad=False."""

    rule = rules.AdamW


class Muon(Optimizer):
    """For the weights of hidden layers; a convolution's are taken as a matrix with a row for each filter.

    Options: lr=0.001, weight_decay=0.1, momentum=0.95, nesterov=True, ns_coefficients, eps=1e-7, ns_steps=5,
    adjust_lr_fn=None.
    """

    rule = rules.Muon

    def __init__(self, params: Iterable[Any], lr: float = 0.001, weight_decay: float = 0.1, **options: Any) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, **options)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        super().add_param_group(param_group)
        if flat := [p.shape for p in self.param_groups[-1]["params"] if p.ndim < 2]:
            self.param_groups.pop()
            raise UsageError(f"Muon takes matrices, but a parameter has shape {flat[0]}; give such ones to AdamW")


class Adagrad(Optimizer):
    """Options: lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10."""

    rule = rules.Adagrad


class Adadelta(Optimizer):
    """Options: lr=1, rho=0.9, eps=1e-6, weight_decay=0."""

    rule = rules.Adadelta


class RMSprop(Optimizer):
    """Options: lr=0.01, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False,
    initial_accumulator_value=0.
    """

    rule = rules.RmsProp
