"""A Plan: a template fused into steps, scheduled, and given a place for every buffer, so that it runs fast."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlite.errors import ShapeError
from tensorlite.graph.arena import HEAD, TAIL, Buffer, allocate
from tensorlite.graph.budgets import BudgetError
from tensorlite.graph.fusion import fuse
from tensorlite.graph.layout import Layout, Part, Ports
from tensorlite.graph.orders import Graph, Order
from tensorlite.graph.policies import Scheduler
from tensorlite.graph.steps import FAULT, Stored, aligned, laid_out, size_of, view
from tensorlite.graph.template import Template
from tensorlite.kernels.compiler import Kernel, Place, Program, address_of

Runnable = Callable[[Sequence[np.ndarray], Sequence[int]], None]  # takes the memories and their addresses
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
        self.steps = fuse(template, self.specs, [template.inputs[i] for i in ports.gradients], seeds)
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
        memories = [*memories, arena, *self._constants]
        addresses = [address_of(memory) for memory in memories]
        if timer is None:
            for runnable in self.compile()[phase]:
                runnable(memories, addresses)
        else:
            for part, runnables in self._timed_programs[phase]:
                start = time.perf_counter()
                for runnable in runnables:
                    runnable(memories, addresses)
                timer(part.name, part.multiply_adds, start, time.perf_counter())
        if arena[0]:
            arena[0] = 0
            raise ShapeError(
                "cross_entropy got a label outside 0 to classes − 1; give the model an output for each class"
            )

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
            home = Place(self.ports.memories) if argument == FAULT else part.homes[argument.memory]
            return Place(
                self.ports.memories if isinstance(home, Buffer) else home.memory, home.offset + argument.offset
            )

        calls: Iterator[tuple[Any, list[Any]]] = (
            (function, [resolve(argument, part) for argument in arguments])
            for part in parts
            for function, arguments in part.instructions
        )
        runnables: list[Runnable] = []
        for native, group in itertools.groupby(calls, lambda call: isinstance(call[0], Kernel)):
            if native:
                runnables.append(_natively(Program(function.bind(*arguments) for function, arguments in group)))
            else:
                runnables += itertools.starmap(_in_numpy, group)
        return runnables


def _natively(program: Program) -> Runnable:
    return lambda memories, addresses: program(*addresses)


def _in_numpy(function: Callable[..., None], arguments: list[Stored]) -> Runnable:
    def run(memories: Sequence[np.ndarray], addresses: Sequence[int]) -> None:
        with np.errstate(all="ignore"):  # as silent about overflow as the kernels are
            function(*(view(memories[place.memory], place.offset, spec) for place, spec in arguments))

    return run
