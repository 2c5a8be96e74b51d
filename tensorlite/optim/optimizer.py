"""The base of PyTorch's optimizer classes, over tensors of either precision, on the formulas that the trainer uses."""

from __future__ import annotations

import copy
import difflib
import functools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.lazy import LARGE
from tensorlite.autograd.modes import enable_grad, mode
from tensorlite.autograd.pins import writable
from tensorlite.autograd.planning_credit import credit
from tensorlite.autograd.storage import current, note_write
from tensorlite.autograd.tensor import values_of, wrap
from tensorlite.errors import StateError, UsageError
from tensorlite.optim import rules
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.schedules import Schedule
from tensorlite.optim.update import Table, Update

WHOLE_OPTIMIZER = ("schedule", "warmup", "l1", "l2", "clip_norm")
DECOUPLED = "decoupled_weight_decay"  # PyTorch saves it with Adam and AdamW, which here are two classes
# PyTorch's choices of implementation, which change no number.
INERT = ("foreach", "fused", "capturable", "differentiable")

required = object()  # the default of an option that each group must give, in subclasses written for PyTorch
_tables: weakref.WeakKeyDictionary[Optimizer, Table] = weakref.WeakKeyDictionary()  # so that an optimizer pickles


class Optimizer:
    """Updates `params`, which are tensors or groups such as {"params": tensors, "lr": 0.1}, from their `.grad`.

    `options` are the rule's constants under PyTorch's names, and `maximize`. Beyond PyTorch, `schedule` and `warmup`
    scale each group's `lr` by the step, and `l1`, `l2` and `clip_norm` act on the gradient of all parameters together.

    A subclass without a `rule` is as in PyTorch: it passes `params` and a dict of defaults, and defines `step`.
    """

    rule: ClassVar[type[rules.Rule] | None] = None
    positional: ClassVar[tuple[str, ...]] = ()  # the options that PyTorch takes by position, after `lr`

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Mapping[str, Any]],
        lr: Any = None,
        *given: Any,
        schedule: str = "fixed",
        warmup: int = 0,
        l1: float = 0.0,
        l2: float = 0.0,
        clip_norm: float | None = None,
        **options: Any,
    ) -> None:
        self._configure(schedule=schedule, warmup=warmup, l1=l1, l2=l2, clip_norm=clip_norm)
        if len(given) > len(self.positional):
            raise TypeError(
                f"{type(self).__name__} takes by position only {', '.join(('params', 'lr', *self.positional))}"
            )
        if self.rule is None:
            self.defaults = dict(options.get("defaults", lr) or {})
        else:
            for name in options.keys() - {*_options(self.rule), *INERT, DECOUPLED}:
                raise _no_option(self, name)
            options |= zip(self.positional, given, strict=False)
            self.defaults = {"lr": self.rule.default_rate if lr is None else lr, **asdict(self.rule()), **options}
            if "beta1" in self.defaults:
                self.defaults.setdefault("betas", (self.defaults["beta1"], self.defaults["beta2"]))
                del self.defaults["beta1"], self.defaults["beta2"]
        self.param_groups: list[dict[str, Any]] = []
        self.steps = 0
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        listed: list[Any] = _listed(params)
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        given = param_group["params"]
        group = {**self.defaults, **param_group, "params": [given] if isinstance(given, Tensor) else list(given)}
        if group["params"] and all(isinstance(pair, tuple) for pair in group["params"]):  # named_parameters()
            group["param_names"], group["params"] = map(list, zip(*group["params"], strict=True))
        if self.rule:
            self._rule_of(group)
        everything = self._parameters() + group["params"]
        if len(set(map(id, everything))) < len(everything) or not all(isinstance(p, Tensor) for p in everything):
            raise UsageError("an optimizer takes tensors, each of them once; pass model.parameters()")
        if not all(p.is_leaf or p.retains_grad for p in group["params"]):
            raise UsageError(
                "an optimizer cannot train a tensor that was computed from others, since it gets no .grad; "
                "compute it first, and then call .detach().requires_grad_()"
            )
        for parameter in group["params"]:
            parameter.compiled = True
        credit.renew()
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.zero_()

    def rates(self) -> list[float]:
        """Each group's rate for the next step, after the schedule."""
        return [self._schedule.rate(float(group["lr"]), self.steps) for group in self.param_groups]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update, in place, every parameter that has a gradient. Returns what `closure` does, called first."""
        if self.rule is None:
            raise NotImplementedError(f"{type(self).__name__} must define step()")
        with enable_grad():
            loss = closure() if closure else None
        moving = [(writable(current(p)), values_of(p.grad)) for p in self._parameters() if p.grad is not None]
        factors = self._penalties.factors([w for w, _ in moving], [g for _, g in moving])
        arrays, large = iter(moving), mode.kernels and (credit.used or sum(w.size for w, _ in moving) >= LARGE)
        on_kernels = []
        for group, rate in zip(self.param_groups, self.rates(), strict=True):
            rule, steps = self._rule_of(group), dict[int, tuple[Update, list[float]]]()
            slots = [(name, rule.initial(name)) for name in rule.slots() if name]
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                (weights, gradient), state = next(arrays), self.state[parameter]
                gradient = -gradient if group.get("maximize") else gradient
                count = state["step"] = int(state.get("step", 0)) + 1
                if count not in steps:
                    scalars = rule.scalars(rate, count, factors)
                    steps[count] = Update.of(rule, penalised=scalars[:3] != [1, 0, 0]), scalars
                (update, scalars), running = steps[count], [_slot(state, name, weights, first) for name, first in slots]
                if large and _suits_kernel(weights, gradient):
                    on_kernels.append((update, scalars, gradient, weights, running))
                else:
                    for array, new in zip(
                        (weights, *running), update(scalars, gradient, weights, *running), strict=True
                    ):
                        array[...] = new
                note_write(parameter)
        if on_kernels:
            _tables.setdefault(self, Table()).run(on_kernels)
        self.steps += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that an exact resume needs, settings included, laid out as PyTorch's."""
        positions = {p: position for position, p in enumerate(self._parameters())}
        groups = [group | {"params": [positions[p] for p in group["params"]]} for group in self.param_groups]
        state = {positions[p] if isinstance(p, Tensor) else p: own for p, own in self.state.items()}
        own = {"optimizer": type(self).__name__, "steps": self.steps, "settings": self._settings}
        return copy.deepcopy({"state": state, "param_groups": groups, **own})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """It may be PyTorch's."""
        saved, parameters = copy.deepcopy(dict(state_dict)), dict(enumerate(self._parameters()))
        kind = (
            saved.get("optimizer", type(self).__name__) if saved.keys() >= {"state", "param_groups"} else "no optimizer"
        )
        if kind != type(self).__name__:
            raise StateError(f"this is the state of {kind}; load it into its own kind")
        found, wanted = ([len(g["params"]) for g in groups] for groups in (saved["param_groups"], self.param_groups))
        if found != wanted:
            raise StateError(f"the saved groups have {found} parameters but this optimizer's have {wanted}")
        for group in saved["param_groups"] if self.rule else ():
            self._rule_of(group)
        for position, state in saved["state"].items() if self.rule else ():
            for name in state.keys() - {"step"}:
                if state[name] is not None and (shape := np.shape(state[name])) != (own := parameters[position].shape):
                    raise StateError(f"the saved {name} of parameter {position} has shape {shape}, not {own}")
        self._configure(**saved.get("settings", self._settings))
        self.state = defaultdict(dict, {parameters.get(key, key): own for key, own in saved["state"].items()})
        self.steps = saved.get("steps", 0)
        for group, settings in zip(self.param_groups, saved["param_groups"], strict=True):
            group.update(settings, params=group["params"])

    def __repr__(self) -> str:
        groups = [{name: value for name, value in group.items() if name != "params"} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"

    def _configure(self, schedule: str, warmup: int, **penalties: Any) -> None:
        self._schedule, self._penalties = Schedule(schedule, warmup=warmup), Penalties(**penalties)
        self._settings = {"schedule": schedule, "warmup": warmup, **penalties}

    def _parameters(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _rule_of(self, group: Mapping[str, Any]) -> rules.Rule:
        """Made anew for each step, because users change a group's entries as they train."""
        assert self.rule
        known = _options(self.rule)
        for name in group:
            if name in WHOLE_OPTIMIZER:
                raise UsageError(f"{name} acts on all parameters together; give it to the optimizer, not to a group")
            if (
                name not in known
                and _looks_like_option(name)
                and (name, group[name]) != (DECOUPLED, self.rule.decoupled)
            ):
                raise _no_option(self, name)
        if not 0 <= group["lr"] < math.inf:
            raise UsageError(f"the learning rate must be finite and 0 or more, not {group['lr']}")
        betas = dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
        return self.rule(**{name: value for name, value in (betas | dict(group)).items() if hasattr(self.rule, name)})


@functools.cache
def _options(rule: type[rules.Rule]) -> list[str]:
    return ["lr", *asdict(rule()), *(["betas"] if hasattr(rule, "beta1") else []), "maximize"]


@functools.cache
def _looks_like_option(name: str) -> bool:
    """A group may carry anything of the user's, but a misspelt option, or another optimizer's, would do nothing."""
    every = {option for rule in rules.RULES.values() for option in _options(rule)}
    return name == DECOUPLED or bool(difflib.get_close_matches(name, [*every, "learning_rate"], cutoff=0.85))


def _no_option(optimizer: Optimizer, name: str) -> UsageError:
    return UsageError(
        f"{type(optimizer).__name__} has no option {name!r}; choose from {', '.join(_options(optimizer.rule))}"
    )


def _slot(state: dict[str, Any], name: str, weights: np.ndarray, initial: float) -> np.ndarray:
    """A running value's array, laid out as the weights are."""
    if not isinstance(own := state.get(name), Tensor) or own.dtype != weights.dtype:
        own = state[name] = wrap(np.full_like(weights, initial if own is None else values_of(own)))
    if own.storage is not None:
        note_write(own)
    return writable(current(own))


def _listed(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, Tensor) or not (listed := list(params)):
        raise UsageError("an optimizer needs a list of one or more tensors; pass model.parameters()")
    return listed


def _suits_kernel(weights: np.ndarray, gradient: np.ndarray) -> bool:
    alike = weights.dtype == gradient.dtype == np.float32 and weights.shape == gradient.shape
    return alike and weights.size > 0 and weights.flags.writeable
