"""`tl.compile`: a function that runs on plans, for loops written by hand."""

import functools
import itertools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.engine import NUMBERS, Fresh, Spec, as_tensor, mode
from tensorlite.autograd.tensor import Operand
from tensorlite.compiler.heavy import lying
from tensorlite.compiler.placing import Ports
from tensorlite.compiler.plan import Plan, SlowOp, describe_slow
from tensorlite.compiler.selecting import Options, varying
from tensorlite.compiler.steps import count, size_of, view
from tensorlite.cpu.runtime import helpers
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.errors import UsageError
from tensorlite.graph import context
from tensorlite.graph.capture import DrawError, Trace, spec_of, trace
from tensorlite.graph.surroundings import Surroundings
from tensorlite.recompute.budgets import parse_size
from tensorlite.recompute.policies import parse_policy

__all__ = ["compile"]

RESTLESS = 8  # captures that went out of date, at which the user is told


class _Captured(NamedTuple):
    traced: Trace | None  # None: it draws random numbers, and runs eagerly
    surroundings: Surroundings
    plans: dict[tuple[bool, ...], "_Planned"]


def compile(
    function: Callable[..., Any], *, recompute: str | None = None, memory_budget: str | int | None = None
) -> Callable[..., Any]:
    """A function that gives what `function` gives, and the same first derivatives, at the trainer's speed.

    `function` takes tensors or arrays, returns a tensor or a tuple of them, and may use models' parameters, buffers
    and dropout. It is captured once for each combination of shapes, dtypes, keywords and train or eval modes, and again
    when a layer, a tensor or a setting that it names is replaced. `memory_budget` bounds the arena of one call.
    """
    policy = recompute and parse_policy(recompute)
    budget = None if memory_budget is None else parse_size(memory_budget)
    captures: dict[Any, list[_Captured]] = {}
    reported: set[SlowOp] = set()
    outdated = itertools.count(1)

    def captured(examples: list[Any], keywords: dict[str, Any]) -> _Captured:
        kinds = [(spec_of(x), isinstance(x, Tensor)) for x in examples]
        known = captures.setdefault((*kinds, *((name, type(v), v) for name, v in keywords.items())), [])
        if entry := next((entry for entry in known if not entry.traced or _still_holds(entry.traced)), None):
            if not entry.surroundings.changed():
                return entry
            known[:] = [other for other in known if other is not entry]
            if entry.traced and next(outdated) == RESTLESS:
                warnings.warn(
                    "this compiled function keeps being captured anew, which is slow, because a value that it reads "
                    "keeps changing; pass that value as an argument",
                    stacklevel=3,
                )
        bound = functools.partial(function, **keywords)
        try:
            traced = trace(bound, *examples)
        except DrawError as error:
            if budget or policy not in (None, "none"):
                raise
            warnings.warn(f"this compiled function runs eagerly, which is slower: {error}", stacklevel=3)
            traced = None
        known.append(entry := _Captured(traced, Surroundings(bound), {}))
        return entry

    @functools.wraps(function, updated=())
    def compiled(*operands: Operand, **keywords: Any) -> Any:
        if mode.tracer:  # inside another capture, it is part of that graph
            return function(*operands, **keywords)
        if any(isinstance(value, Tensor | np.ndarray | list | dict) for value in keywords.values()):
            raise UsageError("a compiled function takes tensors by position, and only constants by keyword")
        arguments = [as_tensor(operand) for operand in operands]
        examples = [given if isinstance(given, NUMBERS) else x for given, x in zip(operands, arguments, strict=True)]
        traced, _, plans = captured(examples, keywords)
        if not traced:
            return function(*examples, **keywords)
        shard = context.current.get()
        inputs = [*arguments, shard.key if shard else _key(traced), *map(context.latest, traced.free)]
        wanted = tuple(mode.grad_enabled and x.requires_grad for x in inputs)
        if wanted not in plans or plans[wanted].own_ops.changed():
            plans[wanted] = _Planned(traced, wanted, policy, budget, plans[wanted].age + 1 if wanted in plans else 0)
            if unreported := [op for op in plans[wanted].plan.slow_ops if op not in reported]:
                reported.update(unreported)
                warnings.warn(describe_slow(unreported), stacklevel=2)
        outputs = _Call(plans[wanted], inputs).outputs()
        results = outputs[: len(outputs) - len(traced.updated)]
        for buffer, value in zip(traced.updated, outputs[len(results) :], strict=True):
            context.update_buffer(buffer, value)
        return tuple(results) if traced.returns_tuple else results[0]

    return compiled


def _still_holds(traced: Trace) -> bool:
    specs = [traced.template.specs[value] for value in traced.template.inputs[::-1]]
    same_tensors = all(spec_of(x) == spec for x, spec in zip(reversed(traced.free), specs, strict=False))
    return same_tensors and all(module.training == training for module, training in traced.modes)


def _key(traced: Trace) -> Tensor:
    """A fresh random key; but a function that draws nothing leaves the generator alone."""
    key = traced.template.inputs[-1 - len(traced.free)]
    draws = any(key in node.inputs for node in traced.template.nodes)
    return context.next_draw()[0] if draws else Tensor(np.zeros(*context.KEY))


class _Planned:
    """A two-phase plan. Its memories are the inputs, the outputs, the gradients and the cotangents, one each."""

    def __init__(self, traced: Trace, wanted: Sequence[bool], policy: str | None, budget: int | None, age: int) -> None:
        """`age` counts the earlier plans that went out of date, as a value changed that a user's op reads."""
        template, places = traced.template, map(Place, itertools.count())
        varies = varying(template.nodes, template.specs, itertools.compress(template.inputs, wanted))
        self.results = [template.specs[value] for value in template.outputs]
        self.gradients = {i: template.specs[value] for i, value in enumerate(template.inputs) if wanted[i]}
        self.seeds = [i for i, value in enumerate(template.outputs) if value in varies]
        ports = Ports(
            inputs=[next(places) for _ in template.inputs],
            outputs=[next(places) for _ in template.outputs],
            gradients={i: next(places) for i in self.gradients},
            cotangents={i: next(places) for i in self.seeds},
            memories=next(places).memory,
        )
        first_free = len(template.inputs) - len(traced.free)
        trains_alone = any(wanted) and not any(wanted[:first_free])  # parameters' gradients do not depend on a tie
        options = Options(exact=not trains_alone, interpreted=age >= RESTLESS)
        self.plan = Plan(template, ports, policy, budget, two_phase=True, options=options)
        forwards = {node.op.forward for node in template.nodes if not node.op.built_in and age < RESTLESS}
        self.age, self.own_ops = age, Surroundings(*forwards, arrays=True)
        self.updated = {i for i, x in enumerate(traced.free, first_free) if x in set(traced.updated)}
        self.idle_arenas: list[np.ndarray] = []


def _empty(spec: Spec) -> np.ndarray:
    return helpers.empty(size_of(spec))


def _refuse(*given: Any) -> Tensor:
    raise UsageError("a compiled function has first derivatives only; differentiate the plain function twice instead")


class _Call:
    """One call. It holds an arena from its forward until its backward, or until its results are dropped."""

    def __init__(self, planned: _Planned, inputs: list[Tensor]) -> None:
        self.planned, self.inputs = planned, inputs
        self.memories = [lying(x.data) for x in inputs] + [_empty(spec) for spec in planned.results]
        for i in planned.updated:  # the backward needs a buffer as it was before the call
            self.memories[i] = self.memories[i].copy("K")
        self.last: tuple[Tensor | None, dict[int, np.ndarray]] = None, {}  # a cotangent, and the gradients for it
        self._forward()

    def _forward(self) -> None:
        plan, idle = self.planned.plan, self.planned.idle_arenas
        try:
            self.arena = idle.pop()
        except IndexError:
            self.arena = plan.new_arena()
        self.release = weakref.finalize(self, idle.append, self.arena)
        unused = [self.arena] * (plan.ports.memories - len(self.memories))
        plan.run([*self.memories, *unused], self.arena, phase=0)

    def outputs(self) -> list[Tensor]:
        """An op has one result, so the differentiable outputs leave ours end to end, and are cut apart after it."""
        planned, memories = self.planned, self.memories[len(self.inputs) :]
        outputs = [Tensor(view(memory, 0, spec)) for memory, spec in zip(memories, planned.results, strict=True)]
        if not planned.seeds:
            self.release()
            return outputs
        values = np.concatenate([outputs[i].data.ravel() for i in planned.seeds])
        rules = [
            functools.partial(self._gradient, i) if i in planned.gradients else None for i in range(len(self.inputs))
        ]
        joined = Op("compiled", lambda *arrays: values, *rules)(*self.inputs)
        for i, part in self._parts():
            outputs[i] = joined[part].reshape(outputs[i].shape).astype(outputs[i].dtype)
        return outputs

    def _parts(self) -> list[tuple[int, slice]]:
        ends = [0, *itertools.accumulate(count(self.planned.results[i]) for i in self.planned.seeds)]
        return [(i, slice(*bounds)) for i, bounds in zip(self.planned.seeds, itertools.pairwise(ends), strict=True)]

    def _gradient(self, position: int, g: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        """The rule of every input: the first that is asked about a cotangent runs the backward for all."""
        if self.last[0] is not g:
            for i, x in enumerate(inputs):
                if i not in self.planned.updated:
                    _ = x.data  # refused if it was overwritten since the forward
            self.last = g, self._backward(g.data)
        gradient = self.last[1][position]
        if not (mode.grad_enabled or mode.recordings):
            return Fresh(gradient)
        return Op("compiled_gradient", lambda *arrays: gradient, _refuse, _refuse)(g, y)

    def _backward(self, joined: np.ndarray) -> dict[int, np.ndarray]:
        if not self.release.alive:  # an earlier backward has used up the arena
            self._forward()
        specs, wanted = self.planned.results, self.planned.gradients
        cotangents = [lying(joined[part].reshape(specs[i].shape).astype(specs[i].dtype)) for i, part in self._parts()]
        gradients = {i: _empty(spec) for i, spec in wanted.items()}
        self.planned.plan.run([*self.memories, *gradients.values(), *cotangents], self.arena, phase=1)
        self.release()
        return {i: view(memory, 0, wanted[i]) for i, memory in gradients.items()}
