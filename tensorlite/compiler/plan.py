"""A Plan: a template selected into steps, scheduled, merged, placed in an arena and bound as one table of calls."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tensorlite.compiler.executable import Executable
from tensorlite.compiler.passes.blocking import Block, blocks, contract
from tensorlite.compiler.passes.hoisting import hoist
from tensorlite.compiler.passes.pipeline import optimised
from tensorlite.compiler.passes.placing import Placing, Ports
from tensorlite.compiler.selecting import PlanOptions, Selection
from tensorlite.compiler.steps import size_of
from tensorlite.cpu.runtime.arena import Allocation, aligned, pack
from tensorlite.graph.template import Template
from tensorlite.recompute.budgets import BudgetError
from tensorlite.recompute.orders import Graph, Order
from tensorlite.recompute.policies import Scheduler


class Placement(NamedTuple):
    blocks: list[Block]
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


class Plan(Executable):
    """A `Frame` has the memories for one call of it. `factors` are those of the inputs' gradients, by position."""

    def __init__(
        self, template: Template, ports: Ports, recompute: str | None = None, budget: int | None = None,
        two_phase: bool = False, options: PlanOptions | None = None,
    ) -> None:  # fmt: skip
        self.template, self.ports, self.two_phase = template, ports, two_phase
        seeds, wanted = [template.outputs[i] for i in ports.seeds], {template.inputs[i]: i for i in ports.wanted}
        self.options = options = (options or PlanOptions())._replace(
            lean=budget is not None or recompute not in (None, "none")
        )
        self._selection = selection = Selection(template, wanted, seeds, options)
        self.steps, self.specs = selection.steps, selection.specs
        self.factors = {wanted[step.inputs[1]]: step.body.factors for step in self.steps if step.body.factors}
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
        self.orders, (placed, arena_bytes, self.hoisted_bytes) = self._schedule(recompute, budget)
        if options.lean:
            placed = list(blocks([row for block in placed for row in block.rows], placed=True))
        super().__init__(placed, arena_bytes)

    def lay_out(self, orders: Sequence[Order]) -> Placement:
        """The instructions of a schedule, with a place for every buffer. Nothing is compiled or allocated."""
        rows = optimised(Placing(self._selection, self.ports, orders, 1 + self.two_phase).rows, self.options.lean)
        hoisted_bytes = hoist(rows, self.ports.steady, self.ports.places(self.template)[-1][0].memory)
        buffers: dict[Allocation, None] = {}
        # The buffers of a block all live at once, which takes more memory than a lean plan may spend.
        contract(own := [Block([row]) for row in rows] if self.options.lean else list(blocks(rows)))
        for now, block in enumerate(own):
            for buffer in sorted(block.buffers(), key=lambda buffer: buffer.serial):
                if buffer.home is None:
                    buffer.first, buffer.last = buffer.first if buffer in buffers else now, now
                    buffers[buffer] = None
        return Placement(own, pack(list(buffers)), hoisted_bytes)

    def _schedule(self, recompute: str | None, budget: int | None) -> tuple[list[Order], Placement]:
        lay_out = cache(self.lay_out)
        scheduler = Scheduler(self.graph, self.two_phase, lambda orders: lay_out(tuple(orders)).arena_bytes)
        orders = scheduler.schedule(recompute, budget).orders
        layout = lay_out(tuple(orders))
        if budget is not None and layout.arena_bytes > budget:  # so this is the policy's leanest schedule
            raise BudgetError(budget, layout.arena_bytes, recompute or "auto")
        return orders, layout
