"""From a schedule to instructions on buffers: one for each copy of a value, each gradient and each scratch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.axes import Shape
from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.selecting import Selection
from tensorlite.compiler.steps import Step, size_of
from tensorlite.compiler.tracing.code import Code, ConstantArray, Instruction, MemoryName, renamed, writes
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.graph.template import Template
from tensorlite.loops import Loop, Store, constant, dense_strides, load
from tensorlite.recompute.orders import Backward, Forward, Order


class Ports(NamedTuple):
    """What a caller exchanges with a plan besides the inputs, by position among the template's inputs or outputs."""

    wanted: tuple[int, ...] = ()  # the inputs that get a gradient
    seeds: tuple[int, ...] = ()  # the outputs that are given a cotangent
    outputs: bool = True  # whether it takes the outputs
    steady: tuple[int, ...] = ()  # the inputs that `hoisting` may work on beforehand

    def places(self, template: Template) -> list[list[Place]]:
        """A memory for each input, each output, each cotangent, each gradient, and for all that is hoisted."""
        counts = len(template.inputs), len(template.outputs) * self.outputs, len(self.seeds), len(self.wanted), 1
        numbers = itertools.count()
        return [[Place(next(numbers)) for _ in range(count)] for count in counts]


class Placing:
    """Follows a schedule, and writes its `rows`."""

    def __init__(self, selection: Selection, ports: Ports, orders: Sequence[Order], phases: int) -> None:
        self.specs, self.orders, self.steps = selection.specs, selection.orders, selection.steps
        inputs, outputs, cotangents, gradients, _ = ports.places(selection.template)
        template, self.outer_order = selection.template, selection.options.outer_order
        self.rows: list[Row] = []
        self.phase = 0
        self.values = {value: self.buffer(value, home) for value, home in zip(template.inputs, inputs, strict=True)}
        self.values |= {
            value: self.buffer(value, np.asarray(array.transpose(self.outer_order(self.specs[value])), order="C"))
            for value, array in template.constants.items()
        }
        self.ports = {
            template.inputs[i]: self.buffer(template.inputs[i], home)
            for i, home in zip(ports.wanted, gradients, strict=True)
        }
        self.gradients: dict[int, Allocation] = {}
        self.turns: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (op, input) yet to be summed, the next last
        self.arrived: dict[tuple[int, int], Allocation] = {}
        for op, step in enumerate(self.steps):
            for i in step.body.differentiated:
                self.turns[step.inputs[i]].append((op, i))

        undelivered = list(zip(template.outputs, outputs, strict=ports.outputs))
        seeds = [(template.outputs[i], place) for i, place in zip(ports.seeds, cotangents, strict=True)]
        for order in [None, *orders]:
            if isinstance(order, Forward):
                self.forward(self.steps[order.op])
            elif isinstance(order, Backward):
                seeds = self.seed(seeds)
                self.backward(order.op)
            for value, place in undelivered:
                if value in self.values:
                    self.move(value, self.values[value], self.buffer(value, place), outside="target")
            undelivered = [(value, place) for value, place in undelivered if value not in self.values]
            self.phase = min(phases - 1, not undelivered)
        self.seed(seeds)
        for value in self.ports.keys() - self.gradients.keys():  # an input that no differentiated output depends on
            self.move(value, None, self.ports[value])

    def buffer(self, value: int, home: Any = None) -> Allocation:
        return Allocation(size_of(self.specs[value]), home=home)

    def move(
        self, value: int, source: Allocation | None, target: Allocation, add: bool = False, outside: str = ""
    ) -> None:
        """Copy or add a value, or clear it. The side that is `outside` lies as the caller has it."""
        (shape, dtype), code = self.specs[value], Code([], "")

        def strides(side: str) -> Shape:
            return dense_strides(shape, self.outer_order(self.specs[value]) if side == outside else self.orders[value])

        old, new = load(target, dtype, strides("target")), load(source, dtype, strides("source"))
        code.store(shape, old, constant(0, dtype) if source is None else old + new if add else new)
        self.rows += [Row(one, self.phase, ()) for one in code.instructions]

    def emit(
        self, step: Step, name: str, instructions: list[Instruction], work: int, homes: dict[Any, Allocation]
    ) -> None:
        homes |= {MemoryName("x", i): self.values[value] for i, value in enumerate(step.inputs)}
        homes |= {MemoryName("y", j): self.values[value] for j, value in enumerate(step.outputs)}

        def home(memory: MemoryName | ConstantArray) -> Allocation:
            if isinstance(memory, ConstantArray):
                return homes.setdefault(memory, Allocation(memory.array.nbytes, home=memory.array))
            if memory not in homes:
                homes[memory] = Allocation(step.body.scratch[memory.number])
            return homes[memory]

        for position, one in enumerate(instructions):
            self.rows.append(Row(renamed(one, home), self.phase, (name,), 0 if position else work))

    def forward(self, step: Step) -> None:
        self.values |= {value: self.buffer(value) for value in step.outputs}
        self.emit(step, step.name, step.body.forward.instructions, step.body.forward.multiply_adds, {})

    def seed(self, seeds: list[tuple[int, Place]]) -> list[tuple[int, Place]]:
        """Start the gradients of the outputs from the caller's cotangents. Returns the seeds that are left: none."""
        for value, place in seeds:
            add = value in self.gradients
            target = self.gradients.setdefault(value, self.ports.get(value) or self.buffer(value))
            self.move(value, self.buffer(value, place), target, add, outside="source")
        return []

    def backward(self, op: int) -> None:
        """Contributions to a gradient are summed in descending order of consumer, so one that comes early waits."""
        step = self.steps[op]
        body, instructions = step.body, step.body.backward.instructions
        homes: dict[Any, Allocation] = {MemoryName("dy"): self.gradients[step.outputs[0]]}
        for i in body.differentiated:
            value, name = step.inputs[i], MemoryName("dx", i)
            is_next, total = self.turns[value][-1] == (op, i), self.gradients.get(value)
            if is_next and total and (adding := _adding(instructions, name, total.size)):
                instructions, homes[name] = adding, total
            else:
                homes[name] = self.ports[value] if is_next and not total and value in self.ports else self.buffer(value)
            self.arrived[op, i] = homes[name]
        work = body.forward.multiply_adds * len({0, 1} & {*body.differentiated})
        self.emit(step, f"{step.name} backward", instructions, work, homes)
        for value in step.inputs:
            while self.turns[value] and self.turns[value][-1] in self.arrived:
                contribution = self.arrived.pop(self.turns[value].pop())
                if self.gradients.setdefault(value, contribution) is not contribution:
                    self.move(value, contribution, self.gradients[value], add=True)


def _adding(instructions: list[Instruction], name: MemoryName, size: int) -> list[Instruction] | None:
    """The same instructions, adding to a gradient in place of writing it, if that saves a pass and changes no bit.

    That is so for a short product, and for a slice. Without it, a recurrent network would clear and add an array of
    its whole length at every time step.
    """
    found = [at for at, one in enumerate(instructions) if name in writes(one)]
    own = [one for at in found if isinstance(one := instructions[at], Loop) and len(one.stores) == 1]
    if not own or len(own) != len(found):
        return None
    first, (target, value, how, _) = own[0], own[-1].stores[0]
    if len(own) == 1 and how == "product" and first.block == math.prod(first.shape[axis] for axis in first.pinned()):
        store = Store(target, value, how, "add")
    elif len(own) == 2 and how == "set" and first.stores[0].value is constant(0, target.dtype):
        store = Store(target, target + value)
        if math.prod(first.shape) * target.dtype.itemsize != size:
            return None
    else:
        return None
    replaced = {found[-1]: [own[-1]._replace(stores=(store,))]}
    return [new for at, one in enumerate(instructions) for new in replaced.get(at, [] if at in found else [one])]
