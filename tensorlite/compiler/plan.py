"""A Plan: a template fused into steps, scheduled, and given a place for every buffer, so that it runs fast."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlite.compiler.placing import Layout, Part, Ports
from tensorlite.compiler.selecting import fuse
from tensorlite.compiler.steps import FAULT, Stored, aligned, laid_out, size_of, view
from tensorlite.cpu.runtime.arena import HEAD, TAIL, Buffer, allocate
from tensorlite.cpu.runtime.kernels import ARENA, Call, Kernel, Place, Program, address_of
from tensorlite.errors import ShapeError
from tensorlite.graph.template import Template
from tensorlite.recompute.budgets import BudgetError
from tensorlite.recompute.orders import Graph, Order
from tensorlite.recompute.policies import Scheduler

Runnable = Program | Callable[[Sequence[np.ndarray]], None]  # the second takes the memories, with the arena last
Timer = Callable[[str, int, float, float], None]  # takes an op's name, its multiply-adds, its start and its end


class Plan:
    """It holds no memory of its own but constants, so threads share a plan, each bringing an arena."""

    def __init__(
        self, template: Template, ports: Ports, recompute: str | None = None, budget: int | None = None,
        two_phase: bool = False,
    ) -> None:  # fmt: skip
        self.template, self.ports, self.two_phase = template, ports, two_phase
        seeds = [template.outputs[i] for i in ports.cotangents]
        self.specs = [template.specs[value] for value in range(len(template.specs))]
        homes = {template.inputs[i]: place for i, place in ports.gradients.items()}
        self.steps = fuse(template, self.specs, homes, seeds, ports.factored)
        self.factors = {homes[step.inputs[1]]: step.factors for step in self.steps if step.factors}
        self.graph = Graph(
            [step.task() for step in self.steps],
            {value: aligned(size_of(spec)) for value, spec in enumerate(self.specs)},
            template.inputs,
            template.outputs,
            tuple(seeds),
            frozenset([*template.inputs, *template.constants]),
        )
        self._constants = [laid_out(constant) for constant in template.constants.values()]
        self.orders, self._layout = self._schedule(recompute, budget)
        self.arena_bytes = self._layout.arena_bytes
        self._programs: list[list[Runnable]] = []

    def lay_out(self, orders: Sequence[Order]) -> Layout:
        """Give every buffer of a schedule its place. Nothing is compiled or allocated."""
        return Layout(self.template, self.ports, self.specs, self.steps, orders, 1 + self.two_phase)

    def _schedule(self, recompute: str | None, budget: int | None) -> tuple[list[Order], Layout]:
        """Packing can need more than the simulated peak, so tighten the scheduler's allowance until the arena fits."""
        scheduler, allowance = Scheduler(self.graph, self.two_phase), budget and budget - HEAD - TAIL
        while True:
            orders, peak, _ = scheduler.schedule(recompute, allowance)
            layout = self.lay_out(orders)
            if budget is None or layout.arena_bytes <= budget:
                return orders, layout
            if peak > (allowance or 0):  # this is the policy's leanest schedule, whatever the budget
                raise BudgetError(budget, layout.arena_bytes, recompute or "auto")
            allowance = peak - (layout.arena_bytes - budget)

    def new_arena(self) -> np.ndarray:
        return allocate(self.arena_bytes)

    def run(
        self, memories: Sequence[np.ndarray], arena: np.ndarray, phase: int = 0, timer: Timer | None = None
    ) -> None:
        """Run the plan, or one of its two phases. Kernels check no bounds: the memories must be as the ports say."""
        memories = [*memories, *self._constants, arena]
        addresses = [address_of(memory) for memory in memories]

        def run_all(runnables: list[Runnable]) -> None:
            for runnable in runnables:
                runnable(*addresses, arena=addresses[-1]) if isinstance(runnable, Program) else runnable(memories)

        if timer is None:
            run_all(self.compile()[phase])
        else:
            for part, runnables in self._timed_programs[phase]:
                start = time.perf_counter()
                run_all(runnables)
                timer(part.name, part.multiply_adds, start, time.perf_counter())
        raise_fault(arena)

    def bind(self, memories: Sequence[np.ndarray]) -> Call | None:
        """`run` as one call on a worker's arena, or None if some op needs Python. `raise_fault` must follow it."""
        match self.compile():
            case [[Program() as program]]:
                return program.bind(*memories, *self._constants)
        return None

    def compile(self) -> list[list[Runnable]]:
        """Compile or load the kernels, and return for each phase the fewest calls that run it."""
        self._programs = self._programs or [self._bind(parts) for parts in self._layout.phases]
        return self._programs

    @cached_property
    def _timed_programs(self) -> list[list[tuple[Part, list[Runnable]]]]:
        return [[(part, self._bind([part])) for part in parts] for parts in self._layout.phases]

    def _bind(self, parts: list[Part]) -> list[Runnable]:
        def resolve(argument: Any, part: Part) -> Any:
            if isinstance(argument, Stored):
                return Stored(resolve(argument.place, part), argument.spec)
            if not isinstance(argument, Place):
                return argument
            home = ARENA if argument == FAULT else part.homes[argument.memory]
            return Place((ARENA if isinstance(home, Buffer) else home).memory, home.offset + argument.offset)

        calls: Iterator[tuple[Any, list[Any]]] = (
            (function, [resolve(argument, part) for argument in arguments])
            for part in parts
            for function, arguments in part.instructions
        )
        runnables: list[Runnable] = []
        for native, group in itertools.groupby(calls, lambda call: isinstance(call[0], Kernel)):
            if native:
                runnables.append(Program(function.bind(*arguments) for function, arguments in group))
            else:
                runnables += itertools.starmap(_in_numpy, group)
        return runnables


def raise_fault(arena: np.ndarray) -> None:
    if arena[0]:
        arena[0] = 0
        raise ShapeError("cross_entropy got a label outside 0 to classes − 1; give the model an output for each class")


def _in_numpy(function: Callable[..., None], arguments: list[Stored]) -> Runnable:
    def run(memories: Sequence[np.ndarray]) -> None:
        with np.errstate(all="ignore"):  # as silent about overflow as the kernels are
            function(*(view(memories[place.memory], place.offset, spec) for place, spec in arguments))

    return run
