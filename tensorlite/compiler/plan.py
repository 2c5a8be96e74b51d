"""A Plan: a template selected into steps, scheduled, merged, placed in an arena and bound as one table of calls."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensorlite.compiler.aliasing import without_copies
from tensorlite.compiler.blocking import Block, blocks, turns_for
from tensorlite.compiler.hoisting import hoist
from tensorlite.compiler.merging import Row, merge, without_dead
from tensorlite.compiler.packing import packed
from tensorlite.compiler.placing import Placing, Ports
from tensorlite.compiler.selecting import Options, Selection
from tensorlite.compiler.steps import size_of
from tensorlite.cpu.codegen import binding
from tensorlite.cpu.runtime import helpers
from tensorlite.cpu.runtime.arena import Buffer, aligned, allocate, pack
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.runtime.kernels import ARENA, Call, Place, Program
from tensorlite.graph.template import Template
from tensorlite.loops import Loop
from tensorlite.recompute.budgets import BudgetError
from tensorlite.recompute.orders import Graph, Order
from tensorlite.recompute.policies import Scheduler

Timer = Callable[[str, int, float, float], None]  # takes an op's name, its multiply-adds, its start and its end


class Layout(NamedTuple):
    rows: list[Row]
    arena_bytes: int
    hoisted_bytes: int


class SlowOp(NamedTuple):
    """An op that runs in NumPy, and holds the GIL while it does."""

    name: str
    line: str  # where the model uses it
    reason: str  # what has no kernel

    def __str__(self) -> str:
        return f"{self.name}{self.line and f' at {self.line}'} (no kernel for {self.reason})"


def describe_slow(ops: Sequence[SlowOp]) -> str:
    if not ops:
        return "Every op runs on a kernel."
    return (
        f"{'One op runs' if len(ops) == 1 else 'These ops run'} in NumPy, which is slower: {'; '.join(map(str, ops))}."
    )


class Plan:
    """It holds no memory of its own but constants, so threads share a plan, each bringing an arena."""

    def __init__(
        self, template: Template, ports: Ports, recompute: str | None = None, budget: int | None = None,
        two_phase: bool = False, options: Options | None = None,
    ) -> None:  # fmt: skip
        self.template, self.ports, self.two_phase = template, ports, two_phase
        seeds = [template.outputs[i] for i in ports.cotangents]
        homes = {template.inputs[i]: place for i, place in ports.gradients.items()}
        options = (options or Options())._replace(lean=bool(budget or recompute not in (None, "none")))
        self._selection = selection = Selection(template, homes, seeds, options)
        self.steps, self.specs = selection.steps, selection.specs
        self.factors = {homes[step.inputs[1]]: step.body.factors for step in self.steps if step.body.factors}
        slow = (SlowOp(node.op.name, template.lines.get(node.output, ""), why) for node, why in selection.in_numpy)
        self.slow_ops = list(dict.fromkeys(slow))
        self.graph = Graph(
            [step.task(self.specs) for step in self.steps],
            {value: aligned(size_of(spec)) for value, spec in enumerate(self.specs)},
            template.inputs,
            template.outputs,
            tuple(seeds),
            frozenset([*template.inputs, *template.constants]),
        )
        first = self.specs[template.inputs[0]].shape if template.inputs else ()
        self._turns = turns_for(first[0] if first else 1)
        self.orders, (self.rows, self.arena_bytes, self.hoisted_bytes) = self._schedule(recompute, budget)
        self._programs: dict[Any, Program] = {}

    def lay_out(self, orders: Sequence[Order]) -> Layout:
        """The instructions of a schedule, with a place for every buffer. Nothing is compiled or allocated."""
        rows = optimised(Placing(self._selection, self.ports, orders, 1 + self.two_phase).rows)
        hoisted_bytes = hoist(rows, self.ports.steady, self.ports.memories)
        buffers: dict[Buffer, None] = {}
        # The buffers of a block all live at once, which takes more memory than a lean plan may spend.
        for now, block in enumerate(blocks(rows, 1 if self._selection.options.lean else self._turns, placed=False)):
            used = set().union(*(row.reads | row.writes for row in block.rows))
            for buffer in sorted(used, key=lambda buffer: buffer.serial):
                if buffer.home is None:
                    buffer.first, buffer.last = buffer.first if buffer in buffers else now, now
                    buffers[buffer] = None
        return Layout(rows, pack(list(buffers)), hoisted_bytes)

    def _schedule(self, recompute: str | None, budget: int | None) -> tuple[list[Order], Layout]:
        lay_out = cache(self.lay_out)
        scheduler = Scheduler(self.graph, self.two_phase, lambda orders: lay_out(tuple(orders)).arena_bytes)
        orders = scheduler.schedule(recompute, budget).orders
        layout = lay_out(tuple(orders))
        if budget is not None and layout.arena_bytes > budget:  # so this is the policy's leanest schedule
            raise BudgetError(budget, layout.arena_bytes, recompute or "auto")
        return orders, layout

    def new_arena(self) -> np.ndarray:
        return allocate(self.arena_bytes)

    def run(self, memories: Sequence[np.ndarray], arena: np.ndarray, phase: int = 0) -> None:
        """Run the plan, or one of its two phases. Kernels check no bounds: the memories must be as the ports say."""
        helpers.run(self.program(phase), memories, arena)

    def program(self, phase: int = 0, timer: Timer | None = None) -> Program:
        """A phase's table of calls. With a `timer`, rows between the ops tell it their times."""
        if (phase, timer) not in self._programs:
            rows, turns = [row for row in self.rows if row.phase == phase], self._turns
            calls = _timed(rows, timer) if timer else [_bind_block(block, turns) for block in blocks(rows, turns)]
            self._programs[phase, timer] = Program(calls)
        return self._programs[phase, timer]

    def compile(self) -> None:
        """Compile or load the kernels."""
        for phase in {row.phase for row in self.rows}:
            self.program(phase)


def optimised(rows: list[Row]) -> list[Row]:
    """The same results, to the bit, with fewer passes over memory."""
    return without_dead(merge(packed(without_copies(without_dead(rows)))))


def _home(buffer: Buffer) -> Place | np.ndarray:
    return ARENA._replace(offset=buffer.offset) if buffer.home is None else buffer.home


def bind_row(row: Row) -> Call:
    if isinstance(instruction := row.instruction, Loop):
        return binding.bind(instruction, _home)
    given = (binding.pointer(_home(a.memory), a.offset) if isinstance(a, Place) else a for a in instruction.arguments)
    call = instruction.function.bind(*given)
    return call._replace(owners=(call.owners, instruction), sharing=instruction.sharing or call.sharing)


def _bind_block(block: Block, turns: int) -> Call:
    if len(block.rows) == 1:
        return bind_row(block.rows[0])
    buffers = list(block.reach)
    program = Program(binding.bind(loop, lambda buffer: Place(buffers.index(buffer))) for loop in block.loops)
    starts = (binding.pointer(_home(buffer), 0) for buffer in buffers)
    call = program.bind_turns(turns, (reach.stride for reach in block.reach.values()), *starts)
    return call._replace(owners=(call.owners, buffers))


def _timed(rows: list[Row], timer: Timer) -> list[Call]:
    """A thread's rows run one after another, so each op starts when the last one's time was told."""
    clock = threading.local()

    def tell(name: str, multiply_adds: int) -> None:
        if name:
            timer(name, multiply_adds, clock.start, time.perf_counter())
        clock.start = time.perf_counter()

    calls = [Callback(partial(tell, "", 0)).bind()]
    for name, group in itertools.groupby(rows, lambda row: _label(row.names)):
        own = list(group)
        calls += [*map(bind_row, own), Callback(partial(tell, name, sum(row.multiply_adds for row in own))).bind()]
    return calls


def _label(names: Sequence[str]) -> str:
    """What a profile calls a row, into which several steps may have been merged."""
    first, *others = dict.fromkeys(names or ["copying and adding"])
    return first if not others else f"{first.removesuffix(' backward')}{',' if len(others) == 1 else ' …'} {others[-1]}"
